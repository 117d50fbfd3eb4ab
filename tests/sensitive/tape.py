"""Holds the noisy values fixed across runs, and keeps the exact sums that went into them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdp.privacy.mechanisms import ONE, Votes
from streamdp.privacy.noise import Noise
from streamdp.privacy.plan import Plan, Share
from streamdp.schema.encoding import Encoding
from streamdp.schema.messages import Preconditioner, Stage
from streamdp.sensitive.privatizer import Privatizer


@dataclass(frozen=True)
class NamedShare(Share):
    statistic: str


class Release(NamedTuple):
    """One call of `Noise.add`."""

    statistic: str
    stage: Stage
    shape: str
    scale: int
    exact: np.ndarray
    names: tuple[str, ...] = ()  # in a vote: whose counts `exact` holds
    threshold: int = 0  # in a vote: the largest noisy count that does not pass


class Batch(NamedTuple):
    slots: range  # counted in the order in which batches close
    stage: Stage
    encoding: Encoding
    topic: str | None
    preconditioner: Preconditioner | None


class Tape:
    """Records the noisy values of the first run, and plays them to the next.

    They are real draws, or what `script` makes of each Release: the proof holds for any.
    """

    def __init__(self, patch, script=None):
        self.runs, self.batches = [], []
        self._script, self._noisy = script, []
        self._stage, self._vote = None, ()
        self._name_statistics(patch)
        self._follow_batches(patch)
        self._hold_noise(patch)

    def rewind(self):
        """Call before each run."""
        self.runs.append([])
        self.batches = []

    def _name_statistics(self, patch):
        divide, init = Plan.divide, Noise.__init__

        def named_shares(plan, fractions):
            shares = divide(plan, fractions).items()
            return {name: NamedShare(share.amount, share.pure, name) for name, share in shares}

        def named_noise(noise, share, *args, **options):
            init(noise, share, *args, **options)
            noise.statistic = share.statistic

        patch.setattr(Plan, "divide", named_shares)
        patch.setattr(Noise, "__init__", named_noise)

    def _follow_batches(self, patch):
        room, close, opened_with = Privatizer.room, Privatizer.close, {}

        def noted_room(privatizer, snapshot):
            if not privatizer.pending:
                opened_with[privatizer] = snapshot
            return room(privatizer, snapshot)

        def noted_close(privatizer, newest, **options):
            snapshot = opened_with[privatizer] if privatizer.pending else newest
            self._stage = snapshot.training.stage
            update = close(privatizer, newest, **options)
            start = self.batches[-1].slots.stop if self.batches else 0
            slots = range(start, start + update.records)
            by = snapshot.training.preconditioner
            self.batches.append(Batch(slots, self._stage, snapshot.encoding, update.topic, by))
            return update

        patch.setattr(Privatizer, "room", noted_room)
        patch.setattr(Privatizer, "close", noted_close)

    def _hold_noise(self, patch):
        add, release_votes = Noise.add, Votes.release

        def noted_release(votes):
            self._vote = tuple(name for name, _ in votes._counts), round(votes.threshold * ONE)
            return release_votes(votes)

        def held_add(noise, exact):
            vote, self._vote = self._vote, ()
            release = Release(
                noise.statistic, self._stage, noise.shape, noise.scale, exact.copy(), *vote
            )
            if len(self.runs) == 1:
                self._noisy.append(self._script(release) if self._script else add(noise, exact))
            turn = len(self.runs[-1])
            self.runs[-1].append(release)
            if not vote:
                return self._noisy[turn].copy()
            # A name that the first run never saw comes as near to passing as it can.
            counts = dict(zip(self.runs[0][turn].names, self._noisy[turn], strict=True))
            return np.array([counts.get(n, release.threshold) for n in release.names], np.int64)

        patch.setattr(Votes, "release", noted_release)
        patch.setattr(Noise, "add", held_add)
