from streamdp.clock import ManualClock
from streamdp.formats import reasons
from streamdp.formats.base import Rejection
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import SUMMARY_SECONDS, RejectionLog


def test_rejections_are_summarised_at_intervals(caplog):
    clock = ManualClock()
    log, chunk = RejectionLog(clock), Chunk("", [b""], [0])
    for _ in range(5):
        clock.sleep(0.6 * SUMMARY_SECONDS)
        log.note(chunk, 0, 1, {0: reasons.NOT_JSON})
    summaries = [text[:6] for text in caplog.messages if "records rejected" in text]
    assert summaries == ["2 of 2", "4 of 4"]


def test_a_missing_value_is_told_once_and_counted_though_its_field_is_secret(caplog):
    log, notice = RejectionLog(), Rejection("ambiguous", "diagnosis", whole=False)
    log.may_name = lambda field: False
    log.note(Chunk("", [b""] * 3, range(3)), 0, 3, {1: notice, 2: notice})
    log.summarise()
    assert [text[:9] for text in caplog.messages] == ["record 2:", "2 records"]
    assert "diagnosis" not in caplog.text and not log.rejected
