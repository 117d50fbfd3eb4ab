"""Which lines are taken for a header, when the user gave few names."""

from contextlib import closing

import pytest

from streamdp.errors import PrivacyError, SettingsError
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.sources.ledger import FileEntry, Framing, Ledger
from tests.formats.helpers import drain, open_file
from tests.support import files_in, streamdp

RELAPSE = {"label": "relapse", "classes": ("relapse", "stable")}
SMOKER = {"label": "smoker"}
WORDS = "Bo,Oslo,stable\nCy,Bern,relapse\n"
NUMBERS = "31,Oslo,stable\n?,Bern,relapse\n40,Oslo,stable\n"


def read(folder, text, settings, more_names=()):
    expected = [settings["label"], *more_names]
    source = open_file(folder, text.encode(), expected=expected, **settings)
    records = [payload for chunk in drain(source) for payload in chunk.payloads]
    return source.decoder().header, len(records)


@pytest.mark.parametrize("repeats", [1, 30])
@pytest.mark.parametrize(
    ("first", "body", "settings"),
    [
        ("Ann,Rome,relapse\n", WORDS, RELAPSE),
        ("Ann,relapse\n", "Bo,stable\n", RELAPSE),
        ("Ann,relapse\n", "", RELAPSE),
        ("?,Rome,relapse\n", NUMBERS, RELAPSE),
        (",Rome,relapse\n", NUMBERS, RELAPSE),
        ("unknown,Oslo,relapse\n", NUMBERS, RELAPSE),
        ("Ann,stable\nunknown,relapse\n", "31,stable\n", RELAPSE),
        ("Ann,smoker,no\n", "Bo,never,yes\n", SMOKER),
        ("Ann,smoker,0,1\n", "Bo,never,7,0\n", SMOKER),
        ("Bo,never,yes\nAnn,smoker,\n", "Bo,never,yes\n", SMOKER),
        ("2020,relapse\nAnn,refused,relapse\n", "Cy,31,stable\n", RELAPSE),
        ("name,2020,relapse\nAnn,refused,relapse,\n", "Cy,31,stable,\n", RELAPSE),
        ("Bo,unknown,zz\nAnn,refused,relapse\n", "Cy,31,zz\n", RELAPSE),
        ("Bo,,stable\nAnn,90+,relapse\n", "Cy,31,stable\n", RELAPSE),
        ("name,habit,smokes\nAnn,smoker,\n", "Bo,never,yes\n", SMOKER),
        ("Rome, Ann,smoker,no\n", "Bo,never,yes\n", SMOKER),
        ("Ann,smoker,no\n" * 25, "Bo,never,yes\n", SMOKER),
        ("Ann,smoker,no\n", "Bo,,yes\n", SMOKER),
        ("Ann,54,a|smoker|b|c|d,1\n", "Bo,31,a|young|b|c|d,0\n", SMOKER),
        ("Ann,54,thin|smoker|tall,1\n", "Bo,31,fit|young|tall,0\n", SMOKER),
        ("name,age,tags,smokes\nBo,31,fit,0\nAnn,,thin|smoker|tall,\n", "Bo,31,fit,0\n", SMOKER),
    ],
)
def test_a_record_is_not_taken_for_a_header(tmp_path, first, body, settings, repeats):
    with pytest.raises(SettingsError, match="--columns") as refusal:
        read(tmp_path, first + body * repeats, settings)
    assert not any(value in str(refusal.value) for value in ("Ann", "Rome", "Oslo"))


@pytest.mark.parametrize("repeats", [1, 30])
@pytest.mark.parametrize("title", ["", "Patients, 2024\n\n"])
@pytest.mark.parametrize(
    ("header", "body", "settings", "more_names"),
    [
        ("age,city,relapse", NUMBERS, RELAPSE, []),
        ("#,age,relapse", "A,31,stable\n", RELAPSE, []),
        ("name,city,relapse", WORDS, RELAPSE, ["name"]),
        ("name,city,relapse", WORDS, RELAPSE | {"columns": ("name", "city", "relapse")}, []),
        ("name,city,outcome", WORDS, RELAPSE | {"label": "outcome"}, []),
        ("No,city,smoker", "A1,Oslo,yes\n", SMOKER, []),
        ("0,1,2,smoker", "5,3,1,0\n", SMOKER, []),
        ("2023,2024,smoker", "5,3,true\n", SMOKER, []),
        ("age,2024,yes,smoker", "5,3,1,maybe\n", SMOKER, ["age"]),
    ],
)
def test_a_header_is_read(tmp_path, header, body, settings, more_names, title, repeats):
    if "columns" in settings:
        title = ""
    found = read(tmp_path, f"{title}{header}\n{body * repeats}", settings, more_names)
    assert found == (tuple(header.split(",")), repeats * body.count("\n"))


@pytest.mark.parametrize(
    ("opening", "body", "columns"),
    [
        ("Who,Who,Outcome\nname,city,smoker\n", "Bo,Oslo,\nCy,Bern,NA\nCy,Bern,?\nDi,Bern,no\n", 3),
        ("Anonymised,yes,\nname,city,smoker\n", "Bo,Oslo,no\n", 3),
        ("Patients, 2024\nname,smoker\n", "Bo,no\n", 2),
        ("name;sales, 2020, net;smoker\n", "Bo;3,5;no\n", 3),
    ],
)
def test_a_header_in_doubt_is_confirmed_by_its_labels(tmp_path, opening, body, columns):
    header, records = read(tmp_path, opening + body * 30, SMOKER)
    assert (header[0], len(header), records) == ("name", columns, 30 * body.count("\n"))


@pytest.mark.parametrize("odd", ["age,city,stable", '""', "{}", "# x", "age,city,relapse"])
def test_one_odd_line_below_a_header_does_not_decide(tmp_path, odd):
    header, _ = read(tmp_path, f"age,city,relapse\n{odd}\n{NUMBERS * 30}", RELAPSE)
    assert header == ("age", "city", "relapse")


@pytest.mark.parametrize(
    ("flags", "text", "status"),
    [
        (
            ["--label", "relapse", "--classes", "relapse,stable"],
            "Ann,Rome,relapse\n" + WORDS * 99,
            2,
        ),
        (["--label", "smoker"], "Ann,smoker,no\n", 1),
    ],
    ids=["above others", "alone"],
)
def test_a_first_record_is_never_published(tmp_path, flags, text, status):
    done = streamdp(
        "run", "--epsilon", 1, *flags, "--state", tmp_path, "--stdout", "all", stdin=text
    )
    assert done.returncode == status and "Ann" not in done.stdout + done.stderr
    assert not any(b"Ann" in data for data, _ in files_in(tmp_path).values())


@pytest.mark.parametrize(
    ("header", "accepted"), [("name,age,smoker", True), (",2020,smoker", False)]
)
def test_with_no_hash_only_a_header_that_passed_before_may_be_named(tmp_path, header, accepted):
    path = tmp_path / "data.csv"
    path.write_text(f"{header}\n" + "Bo,31,no\n" * 5)
    settings = InputSettings(label="smoker", columns=tuple(header.split(",")))
    ledger = Ledger({"": 3}, {"": FileEntry(Framing("auto", None, None, False))})
    with closing(FileSource([str(path)], settings, Wanted(("smoker",)), stored=True)) as source:
        if accepted:
            source.start(ledger, None)
            assert [offset for chunk in drain(source) for offset in chunk.offsets] == [3, 4]
        else:
            with pytest.raises(PrivacyError, match="another setting for columns"):
                source.start(ledger, None)
