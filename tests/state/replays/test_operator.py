"""No record is behind two exposed values, whatever the operator does."""

import pytest

from streamdp.kafka.offsets import resume
from streamdp.sources.file import FileSource
from streamdp.sources.fingerprint import Fingerprint
from streamdp.sources.ledger import topic_of
from streamdp.sources.repeats import RepeatCheck
from streamdp.state import origin
from tests.marks import slow_cases
from tests.state.replays.operations import play
from tests.state.replays.witness import UsedTwice
from tests.support import FULL_SIZE

SEQUENCES = 3000 if FULL_SIZE else 100


@pytest.mark.timeout(3 * SEQUENCES)
@pytest.mark.parametrize("capped", [False, True], ids=["records", "people"])
@pytest.mark.parametrize("numbers", [range(10), *slow_cases([range(10, SEQUENCES)])], ids=str)
def test_nothing_is_used_twice(numbers, capped):
    for number in numbers:
        play(number, capped=capped)


def see_only_todays_topics(patch):
    joined = resume._Groups.joined

    def todays(groups):
        usage = joined(groups)
        uses = frozenset(use for use in usage.uses if topic_of(use.stream) in groups._current)
        return usage._replace(uses=uses)

    patch.setattr(resume._Groups, "joined", todays)
    patch.setattr(resume._Groups, "former", lambda groups: [])


def let_a_file_confirm_anything(patch):
    start = FileSource.start
    patch.setattr(FileSource, "start", lambda file, old, new: start(file, new or old, None))


def trust_any_export(patch):
    patch.setattr(Fingerprint, "add", Fingerprint.take)


def trust_any_name(patch):
    patch.setattr(RepeatCheck, "_judge", lambda *_: None)


def take_over_the_model_alone(patch):
    patch.setattr(origin, "_state_folder", lambda model: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("undo", "capped"),
    [
        pytest.param(see_only_todays_topics, False, id="a worker's sum on another topic"),
        pytest.param(let_a_file_confirm_anything, False, id="unacknowledged offsets, then a file"),
        pytest.param(see_only_todays_topics, True, id="people counted on another topic"),
        pytest.param(trust_any_export, False, id="a reordered export"),
        pytest.param(trust_any_name, False, id="a cumulative export under a new name"),
        pytest.param(take_over_the_model_alone, False, id="a warm start on used records"),
    ],
)
def test_it_finds_a_hole_that_is_opened(undo, capped, monkeypatch):
    undo(monkeypatch)
    with pytest.raises(UsedTwice):
        for number in range(SEQUENCES):
            play(number, capped=capped)
