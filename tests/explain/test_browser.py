"""The model card, laid out by a real Chromium."""

import html
import json
import os
import re
import subprocess

from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.numbers import NumberField
from tests.explain.models import Page, evaluated, explained, made_up

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
FLAGS += ["--disable-background-networking", "--disable-component-update"]
FLAGS += ["--no-sandbox"] * (os.geteuid() == 0)  # it does not start as root otherwise
PHONE, DESKTOP, PAPER = 375, 1100, 687  # the last is A4 within the card's margins
LONG = "</style><script>alert(1)</script>" + "w" * 120

# The card runs no script, so a page around it does the measuring.
MEASURE = """<script>onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: card}) => ({
    spill: card.documentElement.scrollWidth - card.documentElement.clientWidth,
    scripts: card.scripts.length,
    tile: getComputedStyle(card.querySelector(".tiles div")).backgroundColor,
    charts: [...card.querySelectorAll("svg.plot")].filter(svg => svg.clientHeight > 80).length,
  })))</script>"""


def test_the_card_fits_a_phone_a_desk_and_paper_whatever_its_names(program, tmp_path):
    def chromium(*args):
        command = [program("chromium"), *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", *args]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    encoding = Encoding([NumberField(LONG), ListedField("l", (LONG, "b"))])
    settings = {"input": {"label": LONG}, "features": {"l": [LONG, "b"]}}
    document = made_up(encoding, ["no", LONG], id=LONG, settings=settings)
    card = Page(explained(document), evaluated(document, label=LONG)).source
    printed = card.replace("@media print", "@media all")
    frames = [
        f'<iframe width="{width}" srcdoc="{html.escape(source)}"></iframe>'
        for width, source in [(PHONE, card), (DESKTOP, card), (PAPER, printed)]
    ]
    (tmp_path / "frames.html").write_text(MEASURE + "".join(frames))
    shown = chromium("--dump-dom", (tmp_path / "frames.html").as_uri())
    expected = {"spill": 0, "scripts": 0, "tile": "rgb(245, 247, 250)", "charts": 3}
    assert json.loads(re.search("<body>(.*)</body>", shown)[1]) == [expected] * 3

    (tmp_path / "card.html").write_text(card)
    chromium(f"--print-to-pdf={tmp_path / 'card.pdf'}", (tmp_path / "card.html").as_uri())
    assert 3 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "card.pdf").read_bytes())) <= 10
