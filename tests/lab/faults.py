"""Faults to plant in the real privacy code. Each takes pytest's monkeypatch."""

import itertools
import math
from dataclasses import replace

import numpy as np

from streamdp.privacy import clipping, mechanisms, plan
from streamdp.privacy.budget import Budget
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.events import EventIds
from streamdp.privacy.fixed_rows import UnpackedRows
from streamdp.privacy.noise import Noise
from streamdp.privacy.people import Cap, CountsInMemory
from streamdp.sensitive import design
from streamdp.sensitive.batching import RecordBatcher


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


def sums_across_a_boundary(patch):
    """A period ends, but its batches and its correlated noise go on."""
    flush = RecordBatcher.flush

    def leave_open(batcher, *, final):
        if not batcher._periods.is_over:
            return flush(batcher, final=final)
        for batch in batcher._open.values():
            batch.held.settle()
        batcher._periods.end()
        return iter(())

    patch.setattr(RecordBatcher, "flush", leave_open)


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


def step_noised_for_more_than_it_is_charged(patch, factor=1.2):
    def noisy_sum(total, share, *args):
        return mechanisms.noisy_sum(total, replace(share, amount=share.amount * factor), *args)

    patch.setattr(design, "noisy_sum", noisy_sum)


def steps_that_each_get_the_share_of_all(patch):
    step_noised_for_more_than_it_is_charged(patch, factor=8)  # there are at least so many


def budget_that_forgets(patch):
    """Nothing is refused, and the learner is always told that the whole is left."""
    patch.setattr(Budget, "left", lambda budget, purpose, slots: 1.0)


def noise_reused_between_steps(patch):
    def noisy_sum(total, share, entropy, clip):
        return mechanisms.noisy_sum(total, share, Entropy(0), clip)

    patch.setattr(design, "noisy_sum", noisy_sum)


def steps_without_a_clip(patch):
    clipped_sum = UnpackedRows.clipped_sum

    def unclipped(rows, left):
        room = math.ceil(np.abs(left).sum(axis=0).max()) or 1
        return room * clipped_sum(rows, left / room)

    patch.setattr(UnpackedRows, "clipped_sum", unclipped)
