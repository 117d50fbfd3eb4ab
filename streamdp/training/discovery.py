"""Decides, from noisy surveys, what the fields are and what to survey next.

Names come first, if nobody gave them. From then on the model learns, while surveys of doubling
length take a part of each record's budget to find kinds, scales and means. Once the fields
are settled, a learner that sets its own pace goes on with cheaper surveys that refine them.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.limits import MAX_FIELDS, MAX_WEIGHTS
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import Histograms, Noisy, Votes
from streamdp.schema.budget import stage_fractions
from streamdp.schema.document import DOCUMENT_FORMAT
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import TEXT_BIN
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import UNKNOWN_BINS, Stage, Survey, Update
from streamdp.schema.spec import ModelSpec
from streamdp.training.field_statistics import FieldStatistics, undecided_fields
from streamdp.training.optimiser import RECENT_STEPS, REMEMBERED_RECORDS
from streamdp.training.pace import Pace
from streamdp.training.parameters import Parameters
from streamdp.training.preconditioning import recentred
from streamdp.training.refinement import Refinement
from streamdp.training.sketch import NEAR_BIN, NEW_BIN
from streamdp.training.tuning import default_batch_size, sets_own_pace

SURVEYED_BATCHES = 128  # discovery ends after about this many default batches
# A first survey is long enough for a bin with every record to show, at this many σ.
FIRST_SURVEY_SIGMAS = 5.4
HEAVY_TAILS = 1.7  # Laplace noise needs higher thresholds than Gaussian noise of the same σ
LONGEST_SURVEY = 256  # in default batches, once the fields are settled
MOST_PATIENCE = 64
VOTE_MARGIN = 5  # a vote finds a name that a fifth of the voters hold


class Discovery(Struct, rename={"statistics": "beliefs"}):
    stage: Stage
    statistics: FieldStatistics
    surveyed: int = 0  # slots, since the first names were known
    void: int = 0  # about how many of them were rejected or over a cap, if most were
    by_vote: bool = False  # the names came from votes, so more may follow
    patience: int = 1  # how much longer than usual the next search for names is
    holders: float = 0.0  # the share of slots that held names, when a search last counted them
    gathered: Survey | None = None  # parts of the present survey, from inputs that ended early
    model_format: int = 1  # the newest whose terms may be added
    pace: Pace = field(default_factory=Pace)

    @classmethod
    def begin(cls, spec: ModelSpec, parameters: Parameters) -> tuple["Discovery", Parameters]:
        model_format = spec.settings.learning.model_format or DOCUMENT_FORMAT
        discovery = cls(Stage(), FieldStatistics(), model_format=model_format)
        if parameters.encoding.names:
            discovery.statistics.add(parameters.encoding.names_to_scale)
            parameters = discovery._with_own_buckets(spec, parameters)
            discovery._next_survey(spec, parameters)
        elif spec.plan.finds_names:
            discovery.by_vote = True
            discovery._next_search(spec, parameters, Stage(vote_shapes=True))
        return discovery, parameters

    def adopt(self, spec: ModelSpec, parameters: Parameters, header: Sequence[str]) -> Parameters:
        self.by_vote = False
        parameters = self._add_names(spec, parameters, header)
        self._next_survey(spec, parameters)
        return parameters

    def resume(self, spec: ModelSpec, parameters: Parameters, records: int) -> Parameters:
        """Follows a change of the model format, or of who sets the pace."""
        wanted = spec.settings.learning.model_format or self.model_format
        if wanted < parameters.encoding.model_format:
            raise SettingsError(
                f"model_format is {wanted}, but this model already has terms that need format "
                f"{parameters.encoding.model_format}. Leave the setting out, or start a new model"
            )
        reformatted, self.model_format = wanted != self.model_format, wanted
        own_pace = sets_own_pace(spec, parameters.encoding)
        if own_pace and not self.stage.feedback:
            self.pace = Pace(age=float(min(records, RECENT_STEPS * REMEMBERED_RECORDS)))
        if self.stage.feedback and not own_pace:
            parameters = replace(parameters.unwhitened(), uncertainty=None)
            self._next_survey(spec, parameters)
        elif own_pace and not self.stage.discovering and (reformatted or not self.stage.feedback):
            # However old the model is, its new terms need surveys soon.
            soon = SURVEYED_BATCHES * default_batch_size(spec, parameters.encoding)
            self.surveyed = min(self.surveyed, soon + self.void)
            parameters = self._with_own_buckets(spec, parameters)
            self._next_survey(spec, parameters)
        return parameters

    def absorb(self, spec: ModelSpec, parameters: Parameters, update: Update) -> Parameters:
        """Takes an update's feedback and survey."""
        if feedback := update.feedback:
            was_paused = self.pace.paused
            self.pace.note(feedback)
            if self.pace.paused and not was_paused and self.stage.discovering:
                self._start_over(spec, parameters, feedback.records)
        if self.stage.feedback and self.pace.paused:
            return parameters
        if update.survey:
            noisiness = spec.noisiness(update.topic)
            parameters = self._absorb_survey(spec, parameters, update.survey, noisiness)
        elif self.stage.length > self._refinement(spec).longest_survey(parameters):
            parameters = parameters.unwhitened()
            self._next_survey(spec, parameters)
        return parameters.judged(self.pace.firmness)

    def _refinement(self, spec: ModelSpec) -> Refinement:
        return Refinement(spec, self.pace, self.model_format)

    def _absorb_survey(
        self, spec: ModelSpec, parameters: Parameters, part: Survey, noisiness: float
    ) -> Parameters:
        """`noisiness` is that of the part's topic, whose surveys are longer by the same factor."""
        if self.stage.feedback:
            parameters = self._refinement(spec).with_shares(parameters, part)
        survey = self.gathered = _added(self.gathered, part)
        if self.stage.settled:
            return self._refine(spec, parameters, survey, part.records)
        searching = not parameters.encoding.names
        if survey.records < round(self.stage.length * noisiness) and not (
            searching and survey.names
        ):
            return parameters

        most, holders = _unknown_names(survey)
        if searching and not survey.names:
            self._search_again(spec, parameters, most, holders)
            return parameters
        if not searching:
            self.surveyed += self.stage.length
            parameters = self._use_sums(spec, parameters, survey)
        parameters = self._add_names(spec, parameters, survey.names)
        in_vain = self.stage.vote_names and not survey.names
        self._next_survey(spec, parameters, 0 if in_vain else most, holders)
        return parameters

    def _start_over(self, spec: ModelSpec, parameters: Parameters, void: int) -> None:
        """These many slots held no usable record, so the next survey is as short as before them."""
        self.surveyed = max(0, self.surveyed - void)
        self.void = min(self.void, self.surveyed)
        self._next_survey(spec, parameters)

    def _refine(
        self, spec: ModelSpec, parameters: Parameters, survey: Survey, newest: int
    ) -> Parameters:
        """Evidence is pooled until a pair is found, or the stream has doubled."""
        if survey.records // self.stage.length == (survey.records - newest) // self.stage.length:
            return parameters
        due = survey.records >= self.surveyed or self.pace.drifting
        if not (due or self._refinement(spec).new_pairs(parameters, self.stage, survey)):
            return parameters
        self.surveyed += survey.records
        parameters = self._use_sums(spec, parameters, survey)
        self._next_survey(spec, parameters)
        return parameters

    def _search_again(
        self, spec: ModelSpec, parameters: Parameters, most: int, holders: float
    ) -> None:
        """Records that share no common shape: count their names, then vote on each name."""
        if self.stage.count_unknown:
            if holders > 2 * self.holders:  # a flood of rejected records has ended
                self.patience = min(self.patience, math.ceil(1 / holders))
            self.holders = holders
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
            batches = min(max(1, self.surveyed // batch // 2), LONGEST_SURVEY)
            settled = Stage(length=batch * batches, find_mean=True, settled=True)
            self._enter_survey(spec, parameters, settled, otherwise=Stage())
            return
        length = min(self.surveyed, SURVEYED_BATCHES * batch // 2)
        if stage.vote_names:
            bar = _records_to_show_a_name(spec, stage, parameters.encoding)
            length = min(length, math.ceil(VOTE_MARGIN * bar / holders))
        shortest = (
            FIRST_SURVEY_SIGMAS * _histogram_noise(spec, stage, parameters.encoding) * _tails(spec)
        )
        stage = replace(stage, length=batch * math.ceil(max(1, shortest, length) / batch))
        self._enter_survey(spec, parameters, stage, otherwise=stage)

    def _enter_survey(
        self, spec: ModelSpec, parameters: Parameters, paced: Stage, otherwise: Stage
    ) -> None:
        if sets_own_pace(spec, parameters.encoding):
            self._enter(self._refinement(spec).widened(paced, parameters, self.stage.number))
        else:
            self._enter(otherwise)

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
        fields = [*parameters.encoding.fields, *undecided_fields(names, spec.buckets)]
        # Until a survey says otherwise, any new field may hold text.
        texts = {*names, *(field.name for field in parameters.encoding.of(CategoryField))}
        return self._with_own_buckets(spec, parameters.with_fields(fields), texts)

    def _with_own_buckets(
        self, spec: ModelSpec, parameters: Parameters, texts: Collection[str] = ()
    ) -> Parameters:
        if not sets_own_pace(spec, parameters.encoding):
            return parameters
        return self._refinement(spec).with_own_buckets(parameters, texts).whitened()

    def _use_sums(self, spec: ModelSpec, parameters: Parameters, survey: Survey) -> Parameters:
        before = parameters
        texts: set[str] = set()
        if (mean := survey.sums.get("mean")) and parameters.preconditioner:
            usable = survey.records * (self.pace.usable_share if self.stage.feedback else 1)
            offset, std = mean.values[0] / usable, mean.std / usable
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
            texts = {name for name, shares in seen.items() if shares[TEXT_BIN] > NEAR_BIN * wary}
        if not self.stage.feedback:
            return parameters
        parameters = self._with_own_buckets(spec, parameters, texts)
        refinement = self._refinement(spec)
        return refinement.after_survey(before, parameters, self.stage, survey, self.surveyed)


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
    sums = {name: noisy.plus(part.sums[name]) for name, noisy in gathered.sums.items()}
    return Survey(gathered.records + part.records, sums, (*gathered.names, *part.names))
