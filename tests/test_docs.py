"""Follows docs/tutorial.md, and checks the manual's links, paths and quoted messages."""

import ast
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import free_port, http, running, served_model, streamdp, wait_for

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "streamdp/privacy/README.md",
    *DOCS.glob("*.md"),
]
FOLDERS = ".ci", "benchmarks", "deploy", "docker", "docs", "examples", "streamdp", "tests"
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
TUTORIAL_FILES = {"python": "get_data.py", "toml": "streamdp.toml"}


def without_chance(text):
    """Noise moves the figures, the model's id, a prediction and the order of its reasons."""
    words = r'(?<="prediction":")\w+|(?<="field":")\w+'
    text = re.sub(rf"[0-9a-f]{{32}}|-?\d+([.,]\d+)*|{words}", "N", text)
    return " ".join(text.split())


def assert_shows(output, shown):
    """Each line of `shown` is in `output`, with `...` for what was trimmed."""
    for line in shown.splitlines():
        pattern = ".*".join(re.escape(without_chance(part)) for part in line.split("..."))
        assert re.search(pattern, without_chance(output)), f"{line}\nis not in\n{output}"


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    blocks = BLOCK.findall((DOCS / "tutorial.md").read_text())
    for language, text in blocks:
        if language != "console":
            (tmp_path / TUTORIAL_FILES[language]).write_text(text)
    session = "".join(text for language, text in blocks if language == "console")
    port, here = free_port(), {"cwd": tmp_path}
    seeded = os.environ | {"STREAMDP_SEED": "1"}

    def serves_the_newest():
        newest = json.loads((tmp_path / "state/model.json").read_text())
        return served_model(port).get("step") == newest["step"]

    with ExitStack() as stack:
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
            match shlex.split(command):
                case ["pip", "install", package]:
                    assert find_spec(package)  # as one of the test tools
                case ["python3", script]:
                    subprocess.run([sys.executable, script], check=True, **here)
                case ["head", _, name]:
                    lines = (tmp_path / name).read_text().splitlines()
                    for line, start in zip(lines, shown.splitlines(), strict=False):
                        assert line.startswith(start.removesuffix("..."))
                case ["streamdp", "serve", *args, "9465"]:
                    stack.enter_context(running("serve", *args, port, **here))
                case ["curl", "-s", "localhost:9465/v1/predict", "-d", body]:
                    wait_for(serves_the_newest)
                    assert_shows(http(port, "/v1/predict", body.encode())[1].decode(), shown)
                case ["streamdp", *args, ">", name]:
                    done = streamdp(*args, **here)
                    assert done.returncode == 0, done.stderr
                    (tmp_path / name).write_text(done.stdout)
                case ["streamdp", *args]:
                    done = streamdp(*args, env=seeded, **here)
                    assert done.returncode == (3 if "error:" in shown else 0), done.stderr
                    assert_shows(done.stderr + done.stdout, shown)
                case _:
                    raise AssertionError(f"this test cannot run {command}")
    assert "Evaluation" in (tmp_path / "card.html").read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, folder, own_page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else own_page
    return target.exists() and (not anchor or anchor in anchors(target))


def project_files():
    files = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.is_file())
    return [ROOT / "pyproject.toml", *(path for path in files if "__pycache__" not in path.parts)]


def found_in(files, pattern):
    """Each match, with the file that holds it."""
    texts = {path: path.read_text(errors="replace") for path in files}
    found = [(path, match) for path in texts for match in re.findall(pattern, texts[path])]
    assert found
    return found


def test_every_link_resolves():
    links = found_in(PAGES, r'(?:\]\(|src=")([^)":]+)[)"]')
    assert [(page, link) for page, link in links if not resolves(link, page.parent, page)] == []


def test_every_page_that_the_code_names_exists():
    named = found_in(project_files(), r"(?<![\w/])docs/[\w/-]+(?:\.md(?:#[\w-]+)?)?")
    assert [(path, link) for path, link in named if not resolves(link, ROOT)] == []


def test_every_path_that_the_manual_names_exists():
    folders = "|".join(map(re.escape, FOLDERS))
    paths = found_in(PAGES, rf"(?<![\w./-])(?:{folders})/[\w./-]*[\w/]")
    assert [(page, path) for page, path in paths if not (ROOT / path).exists()] == []

    # A module may be named by the end of its path.
    files = "".join(f"{path.as_posix()}\n" for path in project_files())
    modules = found_in(PAGES, r"`([\w/]+\.py)`")
    assert [(page, name) for page, name in modules if f"/{name}\n" not in files] == []

    commands = found_in(PAGES, r"python -m benchmarks\.(\w+)")
    assert [(page, name) for page, name in commands if f"/benchmarks/{name}.py" not in files] == []


def test_the_map_of_the_code_has_every_package():
    rows = re.findall(r"^\| (`.*?`) \|", (DOCS / "development.md").read_text(), re.MULTILINE)
    packages = {path.parent.name for path in ROOT.glob("streamdp/*/__init__.py")}
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == packages


def test_every_page_and_image_is_shown():
    linked = {link for _, link in found_in([ROOT / "README.md"], r"docs/(\w+\.md)")}
    assert linked == {page.name for page in DOCS.glob("*.md")}
    shown = {name for _, name in found_in(PAGES, r"images/([\w.-]+)")}
    assert shown == {image.name for image in DOCS.glob("images/*")}


def test_every_listed_refusal_is_in_the_code():
    texts = "\n".join(
        node.value
        for path in (ROOT / "streamdp").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    cells = re.findall(r"^\| (`.*?`) \| \d", (DOCS / "refusals.md").read_text(), re.MULTILINE)
    quoted = re.findall(r"`(.*?)`", " ".join(cells))
    assert quoted
    assert [message for message in quoted if message not in texts] == []
