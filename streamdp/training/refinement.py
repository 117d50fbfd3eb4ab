"""What a learner that sets its own pace asks of surveys, beyond the fields' kinds and scales."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.schema.encoding import Pair
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import Stage, Survey
from streamdp.schema.spec import ModelSpec
from streamdp.training import gains
from streamdp.training.draft import own_buckets
from streamdp.training.pace import LEAST_CURVATURE_TO_FOLLOW, Pace
from streamdp.training.pairs import choose_candidates, find_pairs
from streamdp.training.parameters import UNSEEN, Parameters
from streamdp.training.tuning import default_batch_size, maturity

# Noise is drawn for every weight in every batch, so only so many go to buckets of a field's own.
MOST_OWN_WEIGHTS = 16_384
MOST_CORRELATED = 64  # numbers
# In default batches: the shortest survey that finds correlations, and the longest during drift.
CORRELATING_BATCHES, DRIFTING_BATCHES = 4, 32
# A model is young for this many default batches, and its means are right after this many.
YOUNG_BATCHES, CENTRING_BATCHES = 16, 40
# After so many default batches, each survey is followed by a rest of so many times its length.
RESTING_BATCHES, REST = 512, 3
SHIFT = 0.1  # means have moved if their squared offsets pass this part of the numbers' variance


class Refinement(Struct, frozen=True):
    """With δ = 0 the noise grows with the number of terms, so none is added and none is paired."""

    spec: ModelSpec
    pace: Pace

    def longest_survey(self, parameters: Parameters) -> float:
        batch = default_batch_size(self.spec, parameters.encoding)
        return DRIFTING_BATCHES * batch if self.pace.drifting else np.inf

    def widened(self, stage: Stage, parameters: Parameters, turn: int) -> Stage:
        """The stage, with feedback and whatever else it is long enough for."""
        encoding, by = parameters.encoding, parameters.preconditioner
        candidates = None
        if by and stage.settled and not (self.spec.plan.pure or stage.edges or stage.ballot):
            variances, weights = parameters.plain_variances, parameters.iterates.average
            candidates = choose_candidates(encoding, by, variances, weights, turn)
        scaled = sum(field.name in parameters.moments.curves for field in encoding.of(NumberField))
        correlating = (
            stage.length >= CORRELATING_BATCHES * default_batch_size(self.spec, encoding)
            and 1 < scaled <= len(encoding.trends) <= MOST_CORRELATED
            and not (self.spec.plan.pure or self.pace.drifting)
        )
        return replace(
            stage,
            length=int(min(stage.length, self.longest_survey(parameters))),
            feedback=True,
            find_correlations=correlating,
            candidates=candidates,
        )

    def rested(self, stage: Stage, parameters: Parameters, surveyed: int) -> Stage:
        """Surveys are a quarter of the work, and a model that has had many gains little by more."""
        pace = self.pace
        if (
            pace.drifting
            or pace.upper_curvature < LEAST_CURVATURE_TO_FOLLOW
            or pace.usable_share < 1
        ):
            return stage
        grown = maturity(self.spec, parameters.encoding, min(surveyed, pace.age))
        return replace(stage, rest=REST * stage.length if grown >= RESTING_BATCHES else 0)

    def with_shares(self, parameters: Parameters, part: Survey) -> Parameters:
        """Joins a survey's mean to the older ones, which count for less as the stream grows."""
        if (mean := part.sums.get("mean")) is None or (by := parameters.preconditioner) is None:
            return parameters
        unit = 1 / (part.records * self.pace.usable_share * by.gain)
        seen, variance = by.mean + np.append(mean.values[0], 0) * unit, (mean.std * unit) ** 2
        old, old_std = UNSEEN if parameters.shares is None else parameters.shares
        old_variance = (old_std * (1 + part.records / max(self.pace.age, part.records))) ** 2
        newest = old_variance / (old_variance + variance)
        shares = np.array([old + newest * (seen - old), np.sqrt(newest * variance)])
        return replace(parameters, shares=shares)

    def new_pairs(self, parameters: Parameters, stage: Stage, survey: Survey) -> dict[Pair, float]:
        if stage.candidates is None or parameters.preconditioner is None:
            return {}
        return find_pairs(
            parameters.encoding,
            parameters.preconditioner,
            parameters.plain_variances,
            stage.candidates,
            survey.sums["pairs"],
            survey.records * self.pace.squared_error(self.spec.rows),
        )

    def with_own_buckets(
        self, parameters: Parameters, texts: Collection[str], *, keep_weights: bool = False
    ) -> Parameters:
        """For each category, and each undecided field among `texts`, while there is room."""
        if self.spec.plan.pure:
            return parameters
        texts = set(texts)
        fields = [
            HashedField(field.name, field.buckets, text_only=True)
            if type(field) is CategoryField and field.text_only and field.name not in texts
            else field
            for field in parameters.encoding.fields
        ]
        room = room_for_own_buckets(self.spec, own_buckets(fields))
        for index, field in enumerate(fields):
            if type(field) is not HashedField or field.muted or field.buckets > room:
                continue
            if not field.text_only or field.name in texts:
                # Values that have weights already must keep their buckets.
                is_new = field.text_only or field.name in texts or not parameters.iterates.steps
                fields[index] = CategoryField(
                    field.name, field.buckets, field.text_only, False, is_new and not keep_weights
                )
                room -= field.buckets
        return parameters.with_fields(fields)

    def after_survey(
        self,
        before: Parameters,
        parameters: Parameters,
        stage: Stage,
        survey: Survey,
        surveyed: int,
    ) -> Parameters:
        """`before` is what the survey was taken with. `surveyed` counts all surveys' slots."""
        batches = surveyed / default_batch_size(self.spec, parameters.encoding)
        self.pace.shifting = batches > CENTRING_BATCHES and _has_shifted(before, survey)
        if self.pace.drifting:  # what varies least in one stretch of time varies in the next
            parameters = parameters.unwhitened()
        elif total := survey.sums.get("correlations"):
            moments = parameters.moments.with_correlations(before.encoding, total)
            parameters = replace(parameters, moments=moments)

        found = self.new_pairs(before, stage, survey)
        parameters = parameters.with_pairs(_useful_pairs(parameters), found)
        grown = maturity(self.spec, parameters.encoding, surveyed)
        parameters = gains.with_balanced_gains(
            parameters, self.pace.upper_curvature, grown
        ).whitened()
        if grown <= YOUNG_BATCHES and not stage.settled:
            parameters = gains.with_coordinates_of(parameters, before)
        if batches * min(1, self.pace.upper_curvature / gains.RARE_CURVATURE) <= YOUNG_BATCHES:
            parameters = gains.with_levelled_categories(parameters)
        return parameters


def room_for_own_buckets(spec: ModelSpec, taken: int) -> int:
    return MOST_OWN_WEIGHTS // spec.rows - taken


def _useful_pairs(parameters: Parameters) -> list[Pair]:
    """A pair that has been shrunk to nothing makes room for others."""
    encoding = parameters.encoding
    if parameters.uncertainty is None:
        return list(encoding.pairs)
    kept = parameters.uncertainty.kept[encoding.pair_terms]
    return [pair for pair, part in zip(encoding.pairs, kept, strict=True) if part]


def _has_shifted(parameters: Parameters, survey: Survey) -> bool:
    if (mean := survey.sums.get("mean")) is None or (by := parameters.preconditioner) is None:
        return False
    trends = parameters.encoding.trends
    offsets, std = mean.values[0, trends] / survey.records, mean.std / survey.records
    variance = parameters.plain_variances[trends] @ by.gain[trends] ** 2
    return bool(offsets @ offsets - 3 * len(trends) * std**2 > SHIFT * variance)
