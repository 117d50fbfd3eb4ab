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
