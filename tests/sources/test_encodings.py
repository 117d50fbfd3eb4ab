"""Other encodings and escapes, through the command line."""

import pytest

from tests.support import quoted_csv, streamdp, train

FLAGS = ["--epsilon", 6, "--label", "y", "--seed", 1]


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1251", ["Тверь", "Омск"]),
        ("shift_jis", ["東京", "表参道"]),
        ("euc_kr", ["서울", "부산"]),
    ],
)
def test_another_encoding_needs_its_flag_and_the_log_says_so(encoding, towns):
    records = [{"town": towns[i % 2], "y": i % 2} for i in range(600)]
    named = train(*FLAGS, "--encoding", encoding, stdin=quoted_csv(records, encoding))
    assert named["weights"] == train(*FLAGS, stdin=quoted_csv(records))["weights"]
    unnamed = streamdp("run", *FLAGS, stdin=quoted_csv(records, encoding))
    assert unnamed.returncode == 1 and "--encoding" in unnamed.stderr.splitlines()[-1]


@pytest.mark.parametrize("encoding", ["euc_kr", "shift_jis", "gb18030", "utf-8"])
def test_bad_bytes_take_no_other_record_with_them(encoding):
    for bad in b"\xa4\xd4", b"\x81", b"\x81\x30":
        data = b"y,town\n0,a\n1," + bad + b"\n0,b\n"
        assert train(*FLAGS, "--encoding", encoding, stdin=data)["records"] == 3


@pytest.mark.parametrize(("encoding", "cause"), [("klingon", "unknown"), ("utf-7", "convert")])
def test_an_unusable_encoding_is_refused(encoding, cause):
    done = streamdp("run", *FLAGS, "--encoding", encoding, stdin="x,y\n1,0\n")
    assert done.returncode == 2 and cause in done.stderr


def test_backslashes_before_quotes_need_the_setting_that_the_log_names():
    escaped, doubled = (
        "size,y\n" + f'"5{quote}, wide",1\nsmall,0\n' * 300 for quote in ('\\"', '""')
    )
    assert "--escape backslash" in streamdp("run", *FLAGS, stdin=escaped).stderr
    by_line = streamdp("run", *FLAGS, "--no-multiline", stdin=escaped)
    assert "set escape to backslash" in by_line.stderr
    read = train(*FLAGS, "--escape", "backslash", stdin=escaped)
    assert read["weights"] == train(*FLAGS, stdin=doubled)["weights"]
    overlong = escaped + '"' + "\\\\" * 1_100_000 + '",1\n'
    assert "longer than" in streamdp("run", *FLAGS, "--escape", "backslash", stdin=overlong).stderr


def table(numbers):
    rows = "".join(f"{i},{'Zürich' if i % 3 else 'Oslo'},{i % 2}\n" for i in numbers)
    return f"n,town,y\n{rows}".encode("cp1252")


def test_records_from_before_the_encoding_was_named_stay_known(tmp_path):
    flags, named = [*FLAGS, "--state", tmp_path], ["--encoding", "cp1252"]
    streamdp("run", *flags, stdin=table(range(1000)))
    assert train(*flags, *named, "--resume", stdin=table(range(1500)))["records"] == 1500
    again = streamdp("run", *flags, *named, "--append", "again", stdin=table(range(1000)))
    assert again.returncode == 3 and "repeats records" in again.stderr


@pytest.mark.parametrize("padding", [b"", b"x"])
def test_a_long_record_that_is_cut_inside_a_character_stops_nothing(tmp_path, padding):
    flags = [*FLAGS, "--state", tmp_path, "--encoding", "cp1252"]
    train(*flags, stdin=table(range(300)))
    data = table(range(300, 310)) + padding + b"\xe9" * (3 << 20) + b"\n400,Oslo,1\n"
    assert train(*flags, "--append", "more", stdin=data)["records"] == 312


def test_a_header_in_another_encoding_is_not_counted_as_a_record():
    data = "größe,y\n1,0\n".encode("cp1252")
    done = streamdp("run", *FLAGS, "--columns", "größe,y", stdin=data)
    assert done.returncode == 2 and "--encoding" in done.stderr


def test_a_log_that_opens_with_zero_bytes_is_not_taken_for_utf_16():
    assert train(*FLAGS, stdin=bytes(9) + b'{"x": 1, "y": 1}\n' * 50)["records"] >= 49
