from streamdp.clock import ManualClock
from streamdp.formats import reasons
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
