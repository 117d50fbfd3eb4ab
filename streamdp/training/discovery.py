"""Decides, from noisy surveys, what the fields are and what to survey next.

Names come first, if nobody gave them. From then on the model learns, while surveys of doubling
length take a part of each record's budget to find kinds, scales and means.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.limits import MAX_FIELDS, MAX_WEIGHTS
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import Histograms, Noisy, Votes
from streamdp.schema.budget import stage_fractions
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import UNKNOWN_BINS, Stage, Survey
from streamdp.schema.spec import ModelSpec
from streamdp.training.field_statistics import FieldStatistics, undecided_fields
from streamdp.training.parameters import Parameters
from streamdp.training.preconditioning import recentred
from streamdp.training.sketch import NEAR_BIN, NEW_BIN
from streamdp.training.tuning import default_batch_size

SURVEYED_BATCHES = 128  # discovery ends after about this many default batches
# A first survey is long enough for a bin with every record to show, at this many σ.
FIRST_SURVEY_SIGMAS = 5.4
HEAVY_TAILS = 1.7  # Laplace noise needs higher thresholds than Gaussian noise of the same σ
MOST_PATIENCE = 64
VOTE_MARGIN = 5  # a vote finds a name that a fifth of the voters hold


class Discovery(Struct, rename={"statistics": "beliefs"}):
    stage: Stage
    statistics: FieldStatistics
    surveyed: int = 0  # slots, since the first names were known
    void: int = 0  # about how many of them were rejected or over a cap, if most were
    by_vote: bool = False  # the names came from votes, so more may follow
    patience: int = 1  # how much longer than usual the next search for names is
    gathered: Survey | None = None  # parts of the present survey, from inputs that ended early

    @classmethod
    def begin(cls, spec: ModelSpec, parameters: Parameters) -> "Discovery":
        discovery = cls(Stage(), FieldStatistics())
        if parameters.encoding.names:
            discovery.statistics.add(parameters.encoding.names_to_scale)
            discovery._next_survey(spec, parameters)
        elif spec.plan.finds_names:
            discovery.by_vote = True
            discovery._next_search(spec, parameters, Stage(vote_shapes=True))
        return discovery

    def adopt(self, spec: ModelSpec, parameters: Parameters, header: Sequence[str]) -> Parameters:
        self.by_vote = False
        parameters = self._add_names(spec, parameters, header)
        self._next_survey(spec, parameters)
        return parameters

    def absorb(
        self, spec: ModelSpec, parameters: Parameters, part: Survey, noisiness: float
    ) -> Parameters:
        """`noisiness` is that of the part's topic, whose surveys are longer by the same factor."""
        survey = self.gathered = _added(self.gathered, part)
        searching = not parameters.encoding.names
        if survey.records < round(self.stage.length * noisiness) and not (
            searching and survey.names
        ):
            return parameters

        most, holders = _unknown_names(survey)
        if searching and not survey.names:
            self._search_again(spec, parameters, most)
            return parameters
        if not searching:
            self.surveyed += self.stage.length
            parameters = self._use_sums(spec, parameters, survey)
        parameters = self._add_names(spec, parameters, survey.names)
        in_vain = self.stage.vote_names and not survey.names
        self._next_survey(spec, parameters, 0 if in_vain else most, holders)
        return parameters

    def _search_again(self, spec: ModelSpec, parameters: Parameters, most: int) -> None:
        """Records that share no common shape: count their names, then vote on each name."""
        if self.stage.vote_shapes:
            self._next_search(spec, parameters, Stage(count_unknown=True))
        elif most:
            self._next_search(spec, parameters, Stage(vote_names=most))
        else:
            self.patience = min(2 * self.patience, MOST_PATIENCE)
            self._next_search(spec, parameters, Stage(vote_shapes=True))

    def _next_search(self, spec: ModelSpec, parameters: Parameters, stage: Stage) -> None:
        bar = _records_to_show_a_name(spec, stage, parameters.encoding)
        length = math.ceil((2 if stage.vote_shapes else VOTE_MARGIN) * bar * self.patience)
        self._enter(replace(stage, length=length))

    def _next_survey(
        self, spec: ModelSpec, parameters: Parameters, vote_names: int = 0, holders: float = 0.0
    ) -> None:
        batch = default_batch_size(spec, parameters.encoding)
        early = self._is_early(spec, parameters)
        stage = Stage(
            vote_names=vote_names * early,
            count_unknown=self.by_vote and early,
            edges=self.statistics.edges(),
            find_mean=parameters.preconditioner is not None and parameters.encoding.intercept,
        )
        wanted = self.statistics.unfinished or (early and (stage.edges or stage.find_mean))
        if spec.local or not wanted:
            self.statistics = FieldStatistics()
            self._enter(Stage())
            return
        length = min(self.surveyed, SURVEYED_BATCHES * batch // 2)
        if stage.vote_names:
            bar = _records_to_show_a_name(spec, stage, parameters.encoding)
            length = min(length, math.ceil(VOTE_MARGIN * bar / holders))
        shortest = (
            FIRST_SURVEY_SIGMAS * _histogram_noise(spec, stage, parameters.encoding) * _tails(spec)
        )
        self._enter(replace(stage, length=batch * math.ceil(max(1, shortest, length) / batch)))

    def _is_early(self, spec: ModelSpec, parameters: Parameters) -> bool:
        usable = self.surveyed - self.void
        return usable < SURVEYED_BATCHES * default_batch_size(spec, parameters.encoding)

    def _enter(self, stage: Stage) -> None:
        self.stage, self.gathered = replace(stage, number=self.stage.number + 1), None

    def _add_names(
        self, spec: ModelSpec, parameters: Parameters, found: Sequence[str]
    ) -> Parameters:
        new = sorted(
            set(found) - set(parameters.encoding.names), key=lambda name: (name.lower(), name)
        )
        if not (names := new[: room_for_fields(spec, parameters.encoding)]):
            return parameters
        self.statistics.add(names)
        return parameters.with_fields(
            [*parameters.encoding.fields, *undecided_fields(names, spec.buckets)]
        )

    def _use_sums(self, spec: ModelSpec, parameters: Parameters, survey: Survey) -> Parameters:
        if (mean := survey.sums.get("mean")) and parameters.preconditioner:
            offset, std = mean.values[0] / survey.records, mean.std / survey.records
            centred = recentred(parameters.preconditioner, parameters.encoding, offset, std)
            parameters = replace(parameters, preconditioner=centred)
        if counts := survey.sums.get("histograms"):
            seen = dict(zip(self.stage.edges, counts.values / survey.records, strict=True))
            std = counts.std / survey.records
            wary = std * _tails(spec)
            self.void += round(self.stage.length * _void_share(counts, survey.records))
            parameters = self.statistics.rescale(parameters, seen, wary)
            parameters = self.statistics.mute_identifiers(parameters, seen, std, survey.records)
            last = not self._is_early(spec, parameters)
            parameters = self.statistics.settle_kinds(parameters, seen, wary, last=last)
        return parameters


def room_for_fields(spec: ModelSpec, encoding: Encoding) -> int:
    """How many more undeclared fields the limits allow."""
    by_weights = (MAX_WEIGHTS // spec.rows - spec.buckets - 1) // len(NumberField.gains)
    return max(0, min(MAX_FIELDS, by_weights) - len(encoding.names))


def _records_to_show_a_name(spec: ModelSpec, stage: Stage, encoding: Encoding) -> float:
    """Or to show a count of names. An empty mechanism tells how much noise it would add."""
    shares = spec.plan.divide(stage_fractions(spec, stage, encoding))
    if stage.ballot:
        return Votes(spec.plan, shares["names"], Entropy(), stage.ballot).threshold
    return 1 + 5 * Histograms(shares["unknown"], Entropy(), 1, UNKNOWN_BINS).std


def _histogram_noise(spec: ModelSpec, stage: Stage, encoding: Encoding) -> float:
    share = spec.plan.divide(stage_fractions(spec, stage, encoding)).get("histograms")
    return Histograms(share, Entropy(), *stage.histograms_shape).std if share else 0.0


def _void_share(counts: Noisy, records: int) -> float:
    """The part of the slots that were rejected or over their cap, if it is clearly above half.

    Every usable record is in one bin of each histogram, so each one's total counts them.
    """
    fields, bins = counts.values.shape
    usable = counts.values.sum() / fields / records
    doubt = NEAR_BIN * counts.std * math.sqrt(bins / fields) / records
    return min(1.0, float(1 - usable)) if usable + doubt < 0.5 else 0.0


def _tails(spec: ModelSpec) -> float:
    return HEAVY_TAILS if spec.plan.pure else 1.0


def _unknown_names(survey: Survey) -> tuple[int, float]:
    """How many unknown names a record may hold, and the share of records that hold any."""
    if (noisy := survey.sums.get("unknown")) is None:
        return 0, 0.0
    counts = noisy.values[0]
    common = np.flatnonzero(counts > NEW_BIN * noisy.std + 1)
    return int(max(2**common, default=0)), float(counts[common].sum() / survey.records)


def _added(gathered: Survey | None, part: Survey) -> Survey:
    if gathered is None:
        return part
    sums = {
        name: Noisy(
            noisy.values + part.sums[name].values, math.hypot(noisy.std, part.sums[name].std)
        )
        for name, noisy in gathered.sums.items()
    }
    return Survey(gathered.records + part.records, sums, (*gathered.names, *part.names))
