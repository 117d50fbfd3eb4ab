"""The steps of a learner that sets its own pace, and the account that it keeps of their noise."""

import math

import numpy as np
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.messages import Update, WorkerStep
from streamdp.schema.spec import ModelSpec
from streamdp.training.optimiser import Iterates, descend
from streamdp.training.pace import Pace
from streamdp.training.parameters import Parameters
from streamdp.training.preconditioning import plain_weights, preconditioned_weights
from streamdp.training.shrinkage import Uncertainty
from streamdp.training.tuning import (
    STEP_SIZE,
    batch_noise,
    default_batch_size,
    paced_hyperparameters,
)

# A term's step is shortened until the noise that piles up in its weight stays below this.
LARGEST_WANDER = 1.5
# The variance of correlated noise, in units of one batch's: what lasts of it for each batch, times
# the bands; what a well-held weight carries at any one time; and what lasts at a segment's end.
LASTING_NOISE, PASSING_NOISE, ENDING_NOISE = math.pi / 4, 1.3, 0.5
RESTART_CAUTION = 16  # steps are shortened as if each restart had left this much noise
DRIFT_SIGMAS = 0.3
# A boosted step may undo an error at most twice over; more would overshoot without end. The most
# firmly held direction is taken to have this part of the hold on all terms.
MOST_UNDONE, FIRMEST_PART = 2.0, 0.5
LED_CURVATURE = (
    0.1  # with a rarer label, the noise of several workers at once outweighs it for long
)


class Steps:
    """Made again whenever a survey, feedback or the batch size changes what a step should be."""

    def __init__(self, spec: ModelSpec, parameters: Parameters, pace: Pace) -> None:
        self._spec, self._pace = spec, pace
        self._rivals = _rival_classes(parameters)
        self.hyper = hyper = paced_hyperparameters(spec, parameters.encoding, pace, self._rivals)
        first_rate = STEP_SIZE / spec.clip / default_batch_size(spec, parameters.encoding)
        self._has_slowed = hyper.worker_step().rate < 0.99 * first_rate
        self._occupied, shares, _ = parameters.occupancy
        length = math.sqrt(parameters.variances(self._occupied * shares).sum())
        parts = parameters.variances(shares) / length
        # For each slot and term: the pull on a wrong weight, and the labels' own variance.
        self._hold = pace.curvature_of(spec.rows) * parts
        self._chance = pace.squared_error(spec.rows) * parts / length
        restarts = pace.restarts * hyper.batch_size / max(1, pace.age)  # for each batch
        lasting = batch_noise(spec, parameters.encoding) ** 2
        lasting *= min(1, 2 / spec.bands + RESTART_CAUTION * restarts)
        longest = LARGEST_WANDER**2 * self._hold * hyper.batch_size**2 / lasting
        self._term_steps = np.minimum(1, longest / hyper.step_size)
        self._term_steps[-1] = 1

    def is_outgrown(self, parameters: Parameters) -> bool:
        spec, encoding = self._spec, parameters.encoding
        return self.hyper != paced_hyperparameters(spec, encoding, self._pace, self._rivals)

    def worker_step(self) -> WorkerStep:
        rare = self._pace.upper_curvature < LED_CURVATURE
        return replace(self.hyper.worker_step(), term_steps=self._term_steps, rare_label=rare)

    def take(self, parameters: Parameters, update: Update, weight: float, place: int) -> Parameters:
        """`weight` is that of the update's topic. `place` counts the steps since a restart."""
        assert update.gradient is not None
        slots, bands = max(1, round(update.records * weight)), self._spec.bands
        newest, restarted = self._pace.newest_weight(slots), place == 1 and self._pace.age > 0
        rate = self.hyper.worker_step().rate
        # A round or a batch that began before the pace quickened would overshoot at the new one.
        usual = self._spec.topic_batch_size(self.hyper.batch_size, update.topic)
        slowed = min(1.0, update.rate / rate if update.rate else usual / max(1, update.records))
        rate, weighted = rate * slowed, weight * slowed
        rates = rate * self._term_steps
        pull = rates * slots * self._hold + 1e-12
        # Workers that have each come all the way are averaged. Short moves are better added.
        firmest = FIRMEST_PART * rate * slots * (self._hold @ self._occupied) + 1e-12
        boost = np.expm1(-pull / update.share) / np.expm1(-pull)
        boost = np.minimum(boost, MOST_UNDONE / -math.expm1(-firmest))
        ended = averaged = self._descend(
            parameters, weighted * boost * update.gradient.values, newest
        )
        if update.midway is not None:
            averaged = self._descend(parameters, weighted * boost * update.midway, newest)

        noise = (rates * weight * boost * update.gradient.std) ** 2
        lasting, passing = noise, 0 * noise
        if bands > 1:
            lasting = noise * (LASTING_NOISE / bands + ENDING_NOISE * restarted)
            passing = noise / max(1, slots / self.hyper.batch_size)
        added = lasting + (rates * boost * update.share) ** 2 * slots * self._chance
        left_in_average = math.log1p(math.e * min(place, bands) * newest) / math.pi
        before = parameters.uncertainty or Uncertainty.blank(parameters.encoding.size)
        undone = np.minimum(1, -np.expm1(-pull) * boost * update.share)
        uncancelled = passing * left_in_average / (1 + pull / newest) ** 2
        if self._has_slowed:  # shorter steps cannot cancel the noise that longer ones added
            uncancelled = np.maximum(uncancelled, before.passing * (1 - undone) ** 2)
        added *= -np.expm1(-2 * pull) / (2 * pull)
        uncertainty = before.after_step(undone, added, newest, uncancelled)
        expected = uncertainty.distance + passing * PASSING_NOISE * (1 - newest) ** 2
        drift_score = self._drift_score(parameters, averaged, expected)
        self._pace.note_step(slots, drift_score, restarted=restarted)
        iterates = replace(ended, average=averaged.average)
        return replace(parameters, iterates=iterates, uncertainty=uncertainty)

    def _descend(self, parameters: Parameters, total: Array, newest: float) -> Iterates:
        gradient = total * (self._term_steps / self.hyper.batch_size)
        direction = plain_weights(gradient, parameters.preconditioner)
        learning = self._spec.settings.learning
        return descend(parameters.iterates, direction, self.hyper, learning, newest)

    def _drift_score(self, parameters: Parameters, iterates: Iterates, expected: Array) -> float:
        """Drift shows first in the terms that the records hold best."""
        importance, by = self._hold**2 * self._occupied, parameters.preconditioner
        if by is None or (total := importance @ expected) <= 0:
            return 0.0
        average = preconditioned_weights(iterates.average, by)
        distance = preconditioned_weights(iterates.current, by) - average
        # Weights that all grow together are becoming surer, which is no drift.
        if (along := (distance * average).sum(axis=0) @ importance) > 0:
            distance -= average * along / ((average**2).sum(axis=0) @ importance)
        spread = math.sqrt(2 / len(distance) * ((importance * expected / total) ** 2).sum())
        seen = (distance**2).mean(axis=0) @ importance
        return float(seen / total / (1 + DRIFT_SIGMAS * spread))


def _rival_classes(parameters: Parameters) -> int:
    """Half the number of classes that an average record may have. More of them flatten the loss."""
    weights, by = parameters.iterates.average, parameters.preconditioner
    if len(weights) == 1 or by is None:
        return 1
    logits = weights[:, -1] + weights @ by.mean
    odds = np.exp(logits - logits.max())
    return max(1, round(odds.sum() ** 2 / (odds @ odds) / 2))
