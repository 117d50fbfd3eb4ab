"""Holds the noisy values fixed across runs, and keeps the exact sums that went into them."""

import inspect
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from streamdp.privacy.mechanisms import ONE, Votes
from streamdp.privacy.noise import Noise
from streamdp.schema.queries import Design, Records, Scored
from streamdp.sensitive.design import HeldDesign
from streamdp.sensitive.held import HeldBatch
from streamdp.sensitive.records import HeldRecords
from streamdp.sensitive.scored import HeldScores

VIEWS = {"part", "sample", "dealt", "scored", "design"}  # they release nothing
# Each query of the privacy line, with the class that answers it.
QUERIES = {
    name: answerer
    for protocol, answerer in ((Records, HeldRecords), (Scored, HeldScores), (Design, HeldDesign))
    for name, member in vars(protocol).items()
    if inspect.isfunction(member) and not name.startswith("_") and name not in VIEWS
}
CURVATURE = "curvature"  # the second sum of a `gradient`


class Question(NamedTuple):
    """As the learner put it. Nothing here comes from the budget."""

    name: str
    share: float  # of the part for its purpose
    slots: np.ndarray  # numbered in the order in which they were read


class Release(NamedTuple):
    """One call of `Noise.add`."""

    question: Question
    shape: str
    scale: int
    exact: np.ndarray
    names: tuple[str, ...] = ()  # in a vote: whose counts `exact` holds
    threshold: int = 0  # in a vote: the largest noisy count that does not pass


class Tape:
    """Records the real noisy values of the first run, and plays them to the next."""

    def __init__(self, patch):
        self.runs, self.noisy = [], []
        self._asked, self._vote = [], ()
        self._number_slots(patch)
        for name, answerer in QUERIES.items():
            patch.setattr(answerer, name, self._noted(name, getattr(answerer, name)))
        self._hold_noise(patch)

    def rewind(self):
        """Call before each run."""
        self.runs.append([])
        self.topics, self._slots = [], defaultdict(list)

    def _number_slots(self, patch):
        add = HeldBatch.add

        def numbered(held, chunk, decoder):
            self._slots[held] += range(len(self.topics), len(self.topics) + len(chunk.payloads))
            self.topics += [chunk.topic] * len(chunk.payloads)
            add(held, chunk, decoder)

        patch.setattr(HeldBatch, "add", numbered)

    def _noted(self, name, query):
        signature = inspect.signature(query)

        def noted(answerer, *args, **options):
            given = signature.bind(answerer, *args, **options).arguments
            view = getattr(answerer, "_slots", answerer)
            numbers = self._slots[view.holder]
            slots = np.array([n for run in view.runs for n in numbers[run.start : run.stop]], int)
            self._asked = [Question(name, given.get("share", 1.0), slots)]
            if "last" in given:
                self._asked.append(Question(CURVATURE, given["last"], slots))
            answer = query(answerer, *args, **options)
            assert not self._asked, f"{name} answered without noise"
            return answer

        return noted

    def _hold_noise(self, patch):
        add, release_votes = Noise.add, Votes.release

        def noted_release(votes):
            self._vote = tuple(name for name, _ in votes._counts), round(votes.threshold * ONE)
            return release_votes(votes)

        def held_add(noise, exact):
            assert self._asked, "a sum was released that no query pays for"
            vote, self._vote = self._vote, ()
            release = Release(self._asked.pop(0), noise.shape, noise.scale, exact.copy(), *vote)
            if len(self.runs) == 1:
                self.noisy.append(add(noise, exact))
            turn = len(self.runs[-1])
            self.runs[-1].append(release)
            first = self.runs[0][turn]
            assert _form(release) == _form(first), "a record changed which sums are noised, or how"
            if not vote:
                return self.noisy[turn].copy()
            # A name that the first run never saw comes as near to passing as it can.
            counts = dict(zip(first.names, self.noisy[turn], strict=True))
            return np.array([counts.get(n, release.threshold) for n in release.names], np.int64)

        patch.setattr(Votes, "release", noted_release)
        patch.setattr(Noise, "add", held_add)


def _form(release):
    (name, share, slots), size = release.question, release.threshold or release.exact.shape
    return name, share, slots.tobytes(), release.shape, release.scale, size
