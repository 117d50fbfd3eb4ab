"""Worst-case neighbours, and the streams in which they are set."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import pytest

from streamdp.schema.queries import MAGNITUDE_TURN
from tests.sensitive.costs import Bill
from tests.sensitive.questions import BALLOT, BATCH, FAR, FIELDS, ask, spec_of
from tests.sensitive.tape import CURVATURE, Tape

BANDS = 4


def record(x, y, prefix="", names=0):
    return dict.fromkeys(FIELDS, x) | {f"{prefix}{i}.k": 1 for i in range(names)} | {"y": y}


# They share no bin, no vote and no count of names, and their rows point opposite ways.
OPPOSITE = record(FAR, 1, "a", BALLOT), record(-FAR, 1, "b", 2 * BALLOT)
# At zero weights, their errors are exact opposites.
RELABELLED = record(FAR, 0), record(FAR, 1)
# Their trends are at right angles.
ORTHOGONAL = tuple(record(0, 1) | {"x0": FAR, "x1": x1} for x1 in (FAR, -FAR))
# Only one field can be counted, whatever the slot.
ONE_OPPOSITE = tuple(record(0, 1) | {"x0": x0} for x0 in (FAR, -FAR))
HALF_A_TURN = record(1, 1), record(MAGNITUDE_TURN**0.5, 1)
REJECTED = record(FAR, 1), record(FAR, "maybe")
# To a model that is sure of class 1, they differ in every quality metric that they can.
SURPRISING = record(FAR, 0, "a", BALLOT), {"y": 1}
# The other records hold the names of OPPOSITE, which so are not lone.
CROWD = *OPPOSITE, record(FAR, 0), record(-FAR, 0)

# For each query of questions.py: the pair that moves it most, and that move over its sensitivity.
WORST = {
    "class_counts": (RELABELLED, 1),
    "unknown_counts": (OPPOSITE, 1),
    "vote": (OPPOSITE, 1),
    "shapes": (SURPRISING, 1),
    "remainders": (OPPOSITE, 1),
    "histograms": (OPPOSITE, 1),
    "matches": (ONE_OPPOSITE, 1),
    "magnitudes": (HALF_A_TURN, 1),
    "means": (OPPOSITE, 1),
    "products": (ORTHOGONAL, 0.5**0.5),  # ‖u⊗u − v⊗v‖² = 2 − 2(u·v)², and the noise allows for 4
    "misfit": (RELABELLED, 1),
    "overconfidence": (RELABELLED, 1),
    "code_errors": (RELABELLED, 1),
    "pair_errors": (RELABELLED, 1),
    "scores": (RELABELLED, 1),
    "tally": (SURPRISING, 1),
    "gradient": (RELABELLED, 1),
    CURVATURE: (REJECTED, 0.5),  # it is never negative
    "plain_gradient": (RELABELLED, 1),
}


def exactly(part):
    return pytest.approx(part, abs=1e-3)


@dataclass(frozen=True)
class Scene:
    """Everything about a pair of streams but the records that differ."""

    settings: dict = field(default_factory=dict)
    drive: Callable = ask
    crowd: tuple = CROWD
    length: int = 2 * BATCH  # which holds a whole band of plain steps

    def with_settings(self, **settings):
        return replace(self, settings=self.settings | settings)

    def driven(self, **choices):
        return replace(self, drive=partial(self.drive, **choices))

    @property
    def cap(self):
        return self.settings.get("max_per_person", 1)

    def spend(self, pair, place=0):
        """With a cap, one person fills it with copies of the record, and has one copy more."""
        copies = self.cap + ("person" in self.settings)
        return self.spend_each(dict.fromkeys(range(place, place + copies), pair))

    def spend_each(self, pairs, counted=None, periods=1):
        """`pairs` gives the two records for each slot that differs."""
        streams = [self.stream({slot: pair[i] for slot, pair in pairs.items()}) for i in (0, 1)]
        return self.spend_on(streams, counted or sorted(pairs)[: self.cap], periods)

    def spend_on(self, streams, counted, periods=1):
        """Raises if the streams overspend. `counted` are the slots that differ and should count."""
        settings, published = {"epsilon": 1, "delta": 1e-6} | self.settings, []
        with pytest.MonkeyPatch.context() as patch:
            tape = Tape(patch)
            for stream in streams:
                tape.rewind()
                published.append(self.drive(stream, settings))
        passes = range(settings.get("passes", 1))
        changed = [slot + len(streams[0]) * number for slot in counted for number in passes]
        bill = Bill(tape, spec_of(settings), changed, periods)
        assert published[0] == published[1], "what is published depends on more than noisy values"
        bill.published = published[1]
        return bill

    def stream(self, changes):
        records = [changes.get(i, self.crowd[i % len(self.crowd)]) for i in range(self.length)]
        if event := self.settings.get("event_id"):
            records = [{event: i} | record for i, record in enumerate(records)]
        if person := self.settings.get("person"):
            return [r | {person: -1 if i in changes else i} for i, r in enumerate(records)]
        return records


PATHS = {"many steps": Scene(), "plain": Scene({"bands": BANDS}), "pure": Scene({"delta": 0})}
PERSON = {"person": "id", "max_per_person": 3}
BUDGETS = {
    "record": {},
    "person": PERSON,
    "passes": {"passes": 2},
    "topic": {"epsilon": 2, "topics": ["t"], "topic_epsilon": {"t": 1}},
}


def asked_on(path):
    """Only plain steps have a budget for their gradient, and a vote needs δ."""
    return WORST.keys() - {"many steps": {"plain_gradient"}, "pure": {"vote"}}.get(path, set())


def lone(scene):
    """Each changed record fills its ballot with names that no other record holds."""
    pairs = {i: [record(FAR, 1, f"{side}{i}.", BALLOT) for side in "cd"] for i in range(scene.cap)}
    return scene.spend_each(pairs)
