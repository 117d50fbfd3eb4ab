"""No record is behind two exposed values, whatever the operator does."""

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from streamdp.kafka.offsets import resume
from streamdp.sources.file import FileSource
from streamdp.sources.fingerprint import Fingerprint
from streamdp.sources.ledger import topic_of
from streamdp.sources.repeats import RepeatCheck
from streamdp.state import origin
from tests.state.replays.operations import Operator
from tests.state.replays.witness import UsedTwice
from tests.support import FULL_SIZE

pytestmark = pytest.mark.slow

SEQUENCES = 3000 if FULL_SIZE else 100
SEQUENCES_TO_FIND_A_HOLE = 300


def operate(phases, sequences, *, capped, renames=True, number=1):
    options = settings(
        max_examples=sequences,
        stateful_step_count=20,
        phases=phases,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(
        seed(number)(lambda: Operator(capped=capped, renames=renames)), settings=options
    )


@pytest.mark.timeout(3 * SEQUENCES)
@pytest.mark.parametrize("capped", [False, True], ids=["records", "people"])
def test_nothing_is_used_twice(capped):
    operate([Phase.generate, Phase.shrink], SEQUENCES, capped=capped)


def see_only_todays_topics(patch):
    joined = resume._Groups.joined

    def todays(groups):
        usage = joined(groups)
        uses = frozenset(use for use in usage.uses if topic_of(use.stream) in groups._today)
        return usage._replace(uses=uses)

    patch.setattr(resume._Groups, "joined", todays)
    patch.setattr(resume._Groups, "former", lambda groups: [])


def let_a_file_confirm_anything(patch):
    start = FileSource.start
    patch.setattr(FileSource, "start", lambda file, old, new: start(file, new or old, None))


def trust_any_export(patch):
    patch.setattr(Fingerprint, "_check", lambda fingerprint: None)


def trust_any_name(patch):
    patch.setattr(RepeatCheck, "check", lambda *_: None)


def take_over_the_model_alone(patch):
    patch.setattr(origin, "_state_folder", lambda model: None)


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
    renames = undo in (trust_any_name, take_over_the_model_alone)  # others are found sooner without
    with pytest.raises(UsedTwice):
        operate([Phase.generate], SEQUENCES_TO_FIND_A_HOLE, capped=capped, renames=renames)
