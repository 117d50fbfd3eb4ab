"""Worst-case neighbours, and the noisy values that lead discovery to where they do their worst."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import pytest

from streamdp.privacy.clipping import GRID
from streamdp.privacy.mechanisms import ONE
from streamdp.schema.fields.base import FIRST_NUMBER_BIN
from streamdp.sensitive import survey
from streamdp.training import discovery, stages
from streamdp.training.sketch import FIRST_EDGES
from tests.harness import Run
from tests.sensitive import drivers
from tests.sensitive.costs import Bill
from tests.sensitive.tape import Tape

FIELDS = ("x0", "x1", "x2")
BALLOT = 4  # how many names a record may vote for
BANDS = 8
FAR = 1e15  # a whole number, so that ±FAR differ in the histogram of codes too
SURVEYED_BATCHES = 16  # a shorter discovery has the same kinds of stage
WATCHED_BATCHES = 8  # so that a window ends within a scene
ZERO_BIN = FIRST_NUMBER_BIN + FIRST_EDGES[1:-1].searchsorted(0)


def record(x, y, prefix="", names=0):
    return dict.fromkeys(FIELDS, x) | {f"{prefix}{i}": 1 for i in range(names)} | {"y": y}


# They share no bin, no vote and no count of names, and their rows point opposite ways.
OPPOSITE = record(FAR, 1, "a", BALLOT), record(-FAR, 1, "b", 2 * BALLOT)
# At zero weights, their gradients are exact opposites.
RELABELLED = record(FAR, 0), record(FAR, 1)
# Their trends are at right angles.
ORTHOGONAL = tuple(record(0, 1) | {"x0": FAR, "x1": x1} for x1 in (FAR, -FAR))
# At zero weights, the first is as usable and as uncertain as a record can be.
REJECTED = record(FAR, 1), record(FAR, "maybe")
# To a model that is sure of class 1, they differ in every quality metric that they can.
SURPRISING = record(FAR, 0, "a", BALLOT), {"y": 1}
# The other records hold the names of OPPOSITE, which so are not lone, and vote for FIELDS.
CROWD = *OPPOSITE, record(FAR, 0), record(-FAR, 0)


def kind_of(batch):
    stage = batch.stage
    if stage.vote_shapes:
        return "shapes"
    if not batch.encoding.names:
        return "names" if stage.vote_names else "unknown"
    if stage.vote_names:
        return "watched names" if stage.settled else "late names"
    if stage.settled:
        return "settled"
    return "survey" if stage.length else "final"


@dataclass(frozen=True)
class Script:
    """Noisy values that lead through every search for names, and find FIELDS in the last."""

    late_votes: bool = False  # every other survey then votes on names, in vain
    watched_votes: bool = False  # the watch calls for a vote, in vain too
    sure: bool = False  # of class 1; otherwise the weights stay at zero
    scaled: bool = False  # the numbers get scales, so the longer surveys find correlations
    refined: bool = False  # those surveys lead to a whitening, and to the pair of x0 and x1
    paused: bool = False  # feedback says that no record is usable

    def __call__(self, release):
        noisy = np.zeros_like(release.exact)
        match release.statistic:
            case "gradient":
                noisy[-1] = -GRID * 2**20 * self.sure  # the intercept's
            case "names":
                noisy[:] = [release.threshold + (name in FIELDS) for name in release.names]
            case "unknown" if self.late_votes or not release.stage.find_mean:
                noisy[0, (BALLOT - 1).bit_length()] = 10 * (release.scale + ONE)
            case "watch unknown" if self.watched_votes:
                noisy[0, (BALLOT - 1).bit_length()] = WATCHED_BATCHES * 64 * ONE
            case "histograms" if self.scaled:
                for counts, edges in zip(noisy, release.stage.edges.values(), strict=False):
                    bins = FIRST_NUMBER_BIN + edges[1:-1].searchsorted([-1, 0, 1])
                    counts[bins] = release.exact[0].sum() // 3
            case "histograms":
                # Nothing is rescaled, so the noisy means centre the rows between those of CROWD.
                noisy[: len(release.stage.edges), ZERO_BIN] = release.exact[0].sum()
            case "pairs" if self.refined:
                noisy[1] = 1000 * release.scale
            case "correlations" if self.refined:
                return release.exact
            case "feedback" if not self.paused:
                return release.exact
            case "mean" | "quality" | "scores":
                return release.exact
        return noisy


@dataclass(frozen=True)
class Scene:
    """Everything about a pair of streams but the records that differ."""

    settings: dict = field(default_factory=dict)
    drive: Callable = drivers.one_process
    script: Script = field(default_factory=Script)
    crowd: tuple = CROWD
    length: int = 1728
    # To save time, a stream may stop this long after the change: past a band and a quality window.
    tail: int | None = 640

    def scripted(self, **choices):
        return replace(self, script=Script(**choices))

    def hand_paced(self):
        """It takes no feedback, and its surveys end."""
        return replace(self, settings=self.settings | {"step_size": 4})

    def starts(self, kind):
        """For each stage of this kind, the first slot of each batch."""
        stages = [batches for batches in self._stages() if kind_of(batches[0]) == kind]
        return [[batch.slots.start for batch in batches] for batches in stages]

    def spend(self, pair, place):
        """With a cap, one person fills it with copies of the record, and has one copy more."""
        copies = self._cap + ("person" in self.settings)
        return self.spend_each(dict.fromkeys(range(place, place + copies), pair))

    def spend_each(self, pairs):
        """`pairs` gives the two records for each slot that differs. Raises if they overspend."""
        length = self._length_for(max(pairs))
        sides = [{slot: pair[side] for slot, pair in pairs.items()} for side in (0, 1)]
        passes = range(self.settings.get("passes", 1))
        slots = [slot + length * p for slot in sorted(pairs)[: self._cap] for p in passes]
        return self.spend_on([self.stream(changes, length) for changes in sides], slots)

    def spend_on(self, streams, slots, periods=1):
        """`slots` are those that differ between the two streams, and should count."""
        tape, (one, other) = self._play(streams)
        bill = Bill(tape, Run(**self._settings).spec, slots, periods)
        bill.check()
        assert one == other, "what is published depends on more than the noisy values"
        return bill

    @property
    def _settings(self):
        return {"epsilon": 16, "delta": 1e-6, "bands": BANDS} | self.settings

    @property
    def _cap(self):
        return self.settings.get("max_per_person", 1)

    def _stages(self):
        if (key := repr(self)) not in _STAGES:
            tape, _ = self._play([self.stream({}, self.length)])
            by_stage = groupby(tape.batches, lambda batch: batch.stage.number)
            _STAGES[key] = [list(batches) for _, batches in by_stage]
        return _STAGES[key]

    def _length_for(self, slot):
        if self.tail is None:
            return self.length
        stage = next(batches for batches in self._stages() if slot < batches[-1].slots.stop)
        return max(slot + self.tail, stage[-1].slots.stop if stage[0].stage.length else 0)

    def stream(self, changes, length):
        records = [changes.get(i, self.crowd[i % len(self.crowd)]) for i in range(length)]
        if event := self.settings.get("event_id"):
            records = [{event: i} | record for i, record in enumerate(records)]
        if person := self.settings.get("person"):
            return [r | {person: -1 if i in changes else i} for i, r in enumerate(records)]
        return records

    def _play(self, streams):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(discovery, "SURVEYED_BATCHES", SURVEYED_BATCHES)
            patch.setattr(stages, "WATCHED_BATCHES", WATCHED_BATCHES)
            patch.setattr(stages, "SLOTS_PER_NOISE", 0)
            patch.setattr(survey, "GOLDEN_RATIO", 0)  # the worst positions round all errors alike
            tape, published = Tape(patch, self.script), []
            for stream in streams:
                tape.rewind()
                published.append(self.drive(stream, self._settings))
        return tape, published


_STAGES = {}

SCENES = {
    "gaussian": Scene(),
    "pure": Scene({"delta": 0, "bands": 1, "header": [*FIELDS, "y"]}, tail=1408),
    "person": Scene({"epsilon": 80, "person": "id", "max_per_person": 3}),
    "passes": Scene({"epsilon": 32, "passes": 2}, length=2176, tail=None),
    "topic": Scene({"epsilon": 20, "topics": ["t"], "topic_epsilon": {"t": 16}}, length=2112),
    "workers": Scene({"updates_topic": "u"}, drivers.workers, length=2304, tail=1280),
    "learn_many": Scene(drive=drivers.learn_many),
}


def worst_place(scene, kind):
    """In discovery, the end of the last such stage: rows are centred, and the band runs on.

    After it, a privatizer keeps discovery's larger noise until that has left its band.
    """
    workers = scene.drive is drivers.workers
    if kind == "final":
        return scene.starts(kind)[0][2 * BANDS if workers else BANDS]
    if kind == "settled":  # the second worker took no part in discovery, and its survey ends first
        return scene.starts(kind)[0][BANDS // 2 if workers else BANDS]
    # The last of the late votes may be followed by a stage that needs more noise.
    return scene.starts(kind)[-2 if kind == "late names" else -1][-1]


def opposite(scene, kind):
    return _at_worst_place(OPPOSITE, scene, kind)


def relabelled(scene, kind):
    return _at_worst_place(RELABELLED, scene, kind, scaled=True)


def orthogonal(scene, kind):
    return _at_worst_place(ORTHOGONAL, scene, kind, scaled=True)


def rejected(scene, kind):
    return _at_worst_place(REJECTED, scene, kind, scaled=True)


def _at_worst_place(pair, scene, kind, **choices):
    if kind == "watched names":  # it follows a whole window
        scene = replace(scene, length=2 * scene.length).scripted(watched_votes=True, **choices)
        return scene.spend(pair, scene.starts(kind)[0][0])
    scene = scene.scripted(late_votes=kind == "late names", **choices)
    return scene.spend(pair, worst_place(scene, kind))


def at_the_end(scene, last_batch):
    """Relabels the last record of a stream that stops `last_batch` records into a settled batch."""
    length = worst_place(scene, "settled") + last_batch
    copies = scene.settings.get("max_per_person", 1)
    slots = range(length - copies, length)
    return replace(scene, length=length, tail=None).spend_each(dict.fromkeys(slots, RELABELLED))


def surprising(scene, kind):
    """Never in the first survey, since a model needs a step to be sure."""
    scene = scene.scripted(late_votes=kind == "late names", sure=True)
    return scene.spend(SURPRISING, scene.starts(kind)[1 if kind == "survey" else 0][0])


def lone(scene, kind):
    """Each changed record fills its ballot with names that no other record holds."""
    scene = scene.scripted(late_votes=kind == "late names", watched_votes=kind == "watched names")
    scene = replace(scene, length=scene.length * (1 + (kind == "watched names")))
    start = scene.starts(kind)[0][0]
    slots = range(start, start + scene.settings.get("max_per_person", 1))
    pairs = {i: tuple(record(FAR, 1, f"{side}{i}.", BALLOT) for side in "cd") for i in slots}
    return scene.spend_each(pairs)
