"""Faults to plant in the real privacy code. Each takes pytest's monkeypatch."""

import itertools
import math

import numpy as np

from streamdp.privacy import clipping, mechanisms, plan
from streamdp.privacy.events import EventIds
from streamdp.privacy.noise import Noise
from streamdp.privacy.people import Cap, CountsInMemory
from streamdp.sensitive.batching import RecordBatcher
from streamdp.sensitive.privatizer import Privatizer


def halved_noise(patch):
    scale = plan.Share.scale
    patch.setattr(plan.Share, "scale", lambda share, sensitivity: scale(share, sensitivity) // 2)


def doubled_clip(patch):
    def clipped_sum(left, right, clip):
        total, clipped = clipping.clipped_sum(left, right, 2 * clip)
        return 2 * total, clipped  # back in the units that the noise was scaled for

    patch.setattr(mechanisms, "clipped_sum", clipped_sum)


def reused_noise(patch, period=1):
    draw = Noise._draw

    def draw_again(noise, count):
        if not hasattr(noise, "loop"):
            noise.loop = itertools.cycle([draw(noise, count) for _ in range(period)])
        return next(noise.loop)

    patch.setattr(Noise, "_draw", draw_again)


def noise_that_comes_round(patch):
    reused_noise(patch, period=2)


def ignored_cap(patch):
    patch.setattr(Cap, "admit", lambda cap, keys, charges: np.ones(len(keys), np.bool_))


def counts_lost_between_batches(patch):
    patch.setattr(CountsInMemory, "increase", lambda counts, charges: None)


def segment_across_a_boundary(patch):
    start_afresh, close = RecordBatcher._start_afresh, Privatizer.close
    patch.setattr(
        RecordBatcher, "_start_afresh", lambda b: hasattr(b, "_by_topic") or start_afresh(b)
    )
    patch.setattr(
        Privatizer, "close", lambda privatizer, snapshot, final: close(privatizer, snapshot)
    )


def lifetime_that_does_not_grow(patch):
    patch.setattr(plan.Plan, "lifetime", lambda self, periods: plan.Loss(self.epsilon, self.delta))


def repeat_that_counts(patch):
    patch.setattr(EventIds, "admit", lambda events, ids, held: np.ones(len(ids), np.bool_))


def ids_lost_between_batches(patch):
    patch.setattr(EventIds, "_keep", lambda events, hashes, end: None)


def noise_for_one_record_only(patch):
    patch.setattr(plan.Plan, "cap", 1)


def wrong_conversion_to_rho(patch):
    largest_rho = plan.largest_rho
    patch.setattr(plan, "largest_rho", lambda epsilon, delta: 4 * largest_rho(epsilon, delta))


def forgotten_norm(patch):
    """Correlated noise is scaled to c₀, as if a record entered one release only."""
    coefficients = mechanisms.band_coefficients(32)
    factor = coefficients[0] / math.sqrt(coefficients @ coefficients)
    patch.setattr(
        mechanisms, "Noise", lambda share, entropy, l2: Noise(share, entropy, l2 * factor)
    )
