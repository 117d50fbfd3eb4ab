"""Decides, from noisy surveys, what the fields are and what to survey next.

Names come first, if nobody gave them. From then on the model learns, while surveys of doubling
length take a part of each record's budget to find kinds, scales and means. Once the fields
are settled, a learner that sets its own pace goes on with cheaper surveys that refine them.
Beside those runs a watch, which reopens the surveys for a field that is new or has changed.
"""

import math
from collections.abc import Collection, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from streamdp.schema.document import DOCUMENT_FORMAT, Document
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import Stage, Survey, Update
from streamdp.schema.spec import ModelSpec
from streamdp.training.counts import Counts
from streamdp.training.draft import Draft
from streamdp.training.field_statistics import FieldStatistics, undecided_fields, undecided_names
from streamdp.training.names import (
    MOST_PATIENCE,
    MOST_VOTES,
    VOTE_MARGIN,
    new_names,
    records_to_show_a_name,
    room_for_fields,
    unknown_names,
)
from streamdp.training.pace import Pace
from streamdp.training.parameters import Parameters
from streamdp.training.preconditioning import recentred
from streamdp.training.refinement import Refinement
from streamdp.training.stages import sized_survey, watch_beside
from streamdp.training.tuning import default_batch_size, sets_own_pace
from streamdp.training.watch import Watch, has_moved_aside

SURVEYED_BATCHES = 128  # discovery ends after about this many default batches
LONGEST_SURVEY = 256  # in default batches, once the fields are settled
POOLED_WINDOWS = 8


class Discovery(Struct, rename={"statistics": "beliefs"}):
    stage: Stage
    statistics: FieldStatistics
    surveyed: int = 0  # slots, since the first names were known
    void: int = 0  # about how many of them were rejected or over a cap, if most were
    by_vote: bool = False  # the names came from votes, so more may follow
    patience: int = 1  # how much longer than usual the next search for names is
    holders: float = 0.0  # the share of slots that held names, when a search last counted them
    gathered: Survey | None = None  # parts of the present survey, from inputs that ended early
    pace: Pace = field(default_factory=Pace)
    watch: Watch = field(default_factory=Watch)
    reopened_at: int | None = None  # the value of `surveyed`, when settled fields last changed
    left_out: int = 0  # names that the limits had no room for
    unprobed: set[str] = set()  # categories of format 1, which never looked for times or text

    @classmethod
    def begin(cls, spec: ModelSpec, parameters: Parameters) -> tuple["Discovery", Parameters]:
        discovery, parameters = cls(Stage(), FieldStatistics()), _with_reading(spec, parameters)
        if parameters.encoding.names:
            discovery.statistics.add(parameters.encoding, parameters.encoding.names_to_scale)
            parameters = discovery._with_own_buckets(spec, parameters)
            discovery._next_survey(spec, parameters)
        elif spec.plan.finds_names:
            discovery.by_vote = True
            discovery._next_search(spec, parameters, Stage(vote_shapes=True))
        return discovery, parameters

    @classmethod
    def inherit(
        cls, spec: ModelSpec, parameters: Parameters, added: Encoding, old: Document
    ) -> tuple["Discovery", Parameters]:
        """Of an old model's fields, and those `added`. Only what it left open is surveyed."""
        discovery, _ = cls.begin(spec, Parameters.blank(spec.declared, spec.rows))
        discovery.stage, discovery.statistics = Stage(), FieldStatistics()
        discovery.pace = Pace.after(old.records)
        parameters = _with_reading(spec, parameters)
        batch = default_batch_size(spec, encoding := parameters.encoding)
        discovery.surveyed = min(old.records, SURVEYED_BATCHES * batch)
        unsettled = old.training.stage.discovering
        open_names = {*added.names, *(encoding.names if unsettled else undecided_names(encoding))}
        discovery.statistics.add(encoding, [n for n in encoding.names_to_scale if n in open_names])
        if not unsettled:
            discovery.surveyed = SURVEYED_BATCHES * batch
            discovery.reopened_at = discovery.surveyed if discovery.statistics.sketches else None
        parameters = discovery._with_own_buckets(spec, parameters)
        if not unsettled and old.encoder.reading < parameters.encoding.reading:
            parameters = discovery._in_new_format(spec, parameters)
        discovery._next_survey(spec, parameters)
        return discovery, parameters

    def adopt(self, spec: ModelSpec, parameters: Parameters, header: Sequence[str]) -> Parameters:
        self.by_vote = False
        parameters = self._add_names(spec, parameters, header, voted=False)
        self._next_survey(spec, parameters)
        return parameters

    def resume(self, spec: ModelSpec, parameters: Parameters, records: int) -> Parameters:
        """Upgrades a model of format 1, and follows a change of who sets the pace."""
        before, parameters = parameters.encoding, _with_reading(spec, parameters)
        reformatted = before.reading < parameters.encoding.reading
        own_pace, stage = sets_own_pace(spec, parameters.encoding), self.stage
        if own_pace and not stage.feedback:
            self.pace = Pace.after(records)
        if stage.feedback and not own_pace:
            parameters = replace(parameters.unwhitened(), uncertainty=None)
            self._next_survey(spec, parameters)
        elif (stage.discovering and not reformatted) or not parameters.encoding.fields:
            pass
        elif reformatted or (own_pace and not stage.feedback):
            # However old the model is, its new terms need surveys soon.
            soon = SURVEYED_BATCHES * default_batch_size(spec, parameters.encoding)
            self.surveyed = min(self.surveyed, soon + self.void)
            self.reopened_at = self.reopened_at and self.surveyed
            parameters = self._with_own_buckets(spec, parameters)
            if reformatted:
                parameters = self._in_new_format(spec, parameters)
            self._next_survey(spec, parameters)
        elif stage.watch is None and watch_beside(
            spec, parameters.encoding, self.statistics, stage
        ):
            self._next_survey(spec, parameters)
        return parameters

    def absorb(self, spec: ModelSpec, parameters: Parameters, update: Update) -> Parameters:
        """Takes an update's feedback, survey and watch."""
        if feedback := update.feedback:
            was_paused = self.pace.paused
            self.pace.note(feedback)
            if self.pace.paused and not was_paused and self.stage.discovering:
                self._start_over(spec, parameters, feedback.records)
        if self.stage.feedback and self.pace.paused:
            return parameters
        noisiness = spec.noisiness(update.topic)
        if update.watch:
            parameters = self._absorb_watch(spec, parameters, update.watch, noisiness)
        if update.stage != self.stage.number:
            pass
        elif update.survey:
            parameters = self._absorb_survey(spec, parameters, update.survey, noisiness)
        elif self.stage.length > self._refinement(spec).longest_survey(parameters):
            parameters = parameters.unwhitened()
            self._next_survey(spec, parameters)
        return parameters.with_shrinkage(self.pace.upper_curvature)

    def _refinement(self, spec: ModelSpec) -> Refinement:
        return Refinement(spec, self.pace)

    def _absorb_survey(
        self, spec: ModelSpec, parameters: Parameters, part: Survey, noisiness: float
    ) -> Parameters:
        """`noisiness` is that of the part's topic, whose surveys are longer by the same factor."""
        stage = self.stage
        if stage.feedback:
            parameters = self._refinement(spec).with_shares(parameters, part)
        survey = self.gathered = part.after(self.gathered)
        if stage.settled and not (stage.edges or stage.ballot):
            return self._refine(spec, parameters, survey, part.records)
        searching = not parameters.encoding.names
        if survey.records < round(stage.length * noisiness) and not (searching and survey.names):
            return parameters

        most, holders = unknown_names(survey)
        if searching and not survey.names:
            self._search_again(spec, parameters, most, holders)
            return parameters
        if not searching:
            self.surveyed += stage.length
            parameters = self._reopen_muted(spec, self._use_sums(spec, parameters, survey))
        known = len(parameters.encoding.names)
        parameters = self._add_names(spec, parameters, survey.names, voted=True)
        if stage.vote_names and stage.settled:
            self.watch.note_vote(found=len(parameters.encoding.names) > known)
        in_vain = stage.vote_names and not survey.names
        self._next_survey(spec, parameters, 0 if in_vain else most, holders)
        return parameters

    def _absorb_watch(
        self, spec: ModelSpec, parameters: Parameters, part: Survey, noisiness: float
    ) -> Parameters:
        asked, before = self.stage.watch, parameters
        assert asked is not None
        if not (looks := self.watch.gather(part, round(asked.length * noisiness), POOLED_WINDOWS)):
            return parameters
        changed: list[str] = []
        if asked.edges:
            window, pooled = (Counts.of(asked, look, pure=spec.plan.pure) for look in looks)
            doubted = [name for name in window.shapes if self.statistics.doubt_about(name)]
            self.statistics.note_shapes(window)
            changed = [name for name in doubted if self.statistics.has_evidence_on(name)]
            plain = [
                n for n in asked.edges if n not in asked.shapes and n not in self.statistics.clocks
            ]
            changed += (alarms := self.watch.alarms(window, pooled, plain))
            moved = {name for name in alarms if has_moved_aside(window, name)}
            parameters = self.statistics.note_clocks(parameters, moved)
            parameters = self.statistics.refine(spec, parameters, pooled._replace(codes={}))
            parameters = self.statistics.refine(spec, parameters, window)
        parameters = self._reopen(
            spec, parameters, self.statistics.may_change(parameters.encoding, changed)
        )
        most, holders = self.watch.wants_vote(*map(unknown_names, looks))
        most *= not self.stage.ballot
        if most or parameters is not before or self.statistics.sketches.keys() - self.stage.edges:
            new = {
                field.name for field in {*parameters.encoding.fields} - {*before.encoding.fields}
            }
            parameters = self._with_own_buckets(spec, parameters, new)
            self._next_survey(spec, parameters, most, holders)
        return parameters

    def _reopen(self, spec: ModelSpec, parameters: Parameters, names: Sequence[str]) -> Parameters:
        """A field that was not declared may turn out to be of another kind."""
        if not names:
            return parameters
        encoding, draft = parameters.encoding, Draft(parameters)
        declared = {*spec.declared.names, *spec.overrides.names}
        for name in (name for name in names if name not in declared):
            own = encoding.named[name]
            if isinstance(own[0], HashedField):
                for each in own:
                    draft.remove(each)
                for each in undecided_fields([name], spec.buckets):
                    draft.add(each)
            elif type(own[0]) is NumberField and not any(isinstance(f, HashedField) for f in own):
                draft.add(HashedField(name, spec.buckets, text_only=True))
        parameters = draft.applied()
        numbers = {field.name for field in parameters.encoding.of(NumberField)}
        self.statistics.reopen(encoding, parameters.encoding, [n for n in names if n in numbers])
        self.reopened_at = self.surveyed
        return self._with_own_buckets(spec, parameters, undecided_names(encoding))

    def _in_new_format(self, spec: ModelSpec, parameters: Parameters) -> Parameters:
        """What format 1 took for an id may be a time or text, and a number may be a code."""
        encoding, undecided = parameters.encoding, undecided_names(parameters.encoding)
        self.statistics.suspect_codes(encoding)
        self.statistics.probe_shapes(sorted(undecided))
        self.unprobed = {field.name for field in encoding.of(HashedField)} - undecided
        if sets_own_pace(spec, encoding):
            refinement = self._refinement(spec)
            parameters = refinement.with_own_buckets(parameters, undecided, keep_weights=True)
            parameters = parameters.whitened()
        return self._reopen_muted(spec, parameters)

    def _reopen_muted(self, spec: ModelSpec, parameters: Parameters) -> Parameters:
        """Only a muted field starts again, since any other would lose its weights."""
        muted = {field.name for field in parameters.encoding.of(HashedField) if field.muted}
        if not (names := muted & self.unprobed):
            return parameters
        self.unprobed -= names
        statistics, reopened_at = self.statistics, self.reopened_at
        statistics.categories = tuple(name for name in statistics.categories if name not in names)
        parameters = self._reopen(spec, parameters, sorted(names))
        if self.stage.discovering:  # it goes on, since short surveys would blur the known scales
            self.reopened_at = reopened_at
        return self._with_own_buckets(spec, parameters, names)  # the shared ones hold old weights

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
        bar = records_to_show_a_name(spec, stage, parameters.encoding)
        usual = (2 if stage.vote_shapes else VOTE_MARGIN) * bar
        votes = usual * self.holders * stage.vote_names
        patience = min(self.patience, max(1, MOST_VOTES / votes)) if votes else self.patience
        self._enter(replace(stage, length=math.ceil(usual * patience)))

    def _next_survey(
        self, spec: ModelSpec, parameters: Parameters, vote_names: int = 0, holders: float = 0.0
    ) -> None:
        encoding, statistics = parameters.encoding, self.statistics
        batch, early = default_batch_size(spec, encoding), self._is_early(spec, parameters)
        centring = parameters.preconditioner is not None and encoding.intercept
        first_means = centring and self.reopened_at is None
        wanted = statistics.unfinished or (early and (statistics.edges() or first_means))
        if spec.local or not wanted:
            self.watch.expect(encoding, statistics)
            statistics.close()
            self.reopened_at, early = None, False
        settled = not (wanted and self.reopened_at is None) or spec.local
        self.pace.catching_up = self.reopened_at is not None
        edges = statistics.edges() | ({} if settled else statistics.clock_edges())
        stage = Stage(
            vote_names=vote_names * (early or settled),
            count_unknown=self.by_vote and early and not settled,
            edges=edges,
            find_mean=centring,
            settled=settled,
            shapes=statistics.probes(edges),
        )
        length = min(self.surveyed - (self.reopened_at or 0), SURVEYED_BATCHES * batch // 2)
        if stage.vote_names:
            bar = records_to_show_a_name(spec, stage, encoding)
            longest = LONGEST_SURVEY * batch if settled else length
            length = min(longest, math.ceil(VOTE_MARGIN * bar / holders))
        stage = sized_survey(spec, encoding, self.pace, statistics.codes, stage, length)
        if settled and not (edges or stage.ballot):
            batches = min(max(1, self.surveyed // batch // 2), LONGEST_SURVEY)
            stage = replace(stage, length=batch * batches)
            if not sets_own_pace(spec, encoding):
                stage = Stage()
        if settled:
            stage = replace(stage, watch=watch_beside(spec, encoding, statistics, stage))
        if sets_own_pace(spec, encoding):
            stage = self._refinement(spec).widened(stage, parameters, self.stage.number)
            if settled and not (edges or stage.ballot or self.watch.resting):
                stage = self._refinement(spec).rested(stage, parameters, self.surveyed)
        self._enter(stage)

    def _is_early(self, spec: ModelSpec, parameters: Parameters) -> bool:
        """Whether the fields that are being surveyed have yet to have their time."""
        if self.reopened_at is None and (self.stage.settled or self.stage.watch):
            return False
        usable = self.surveyed - (self.void if self.reopened_at is None else self.reopened_at)
        return usable < SURVEYED_BATCHES * default_batch_size(spec, parameters.encoding)

    def _enter(self, stage: Stage) -> None:
        self.stage, self.gathered = replace(stage, number=self.stage.number + 1), None
        self.watch.window = self.watch.pooled = None

    def _add_names(
        self, spec: ModelSpec, parameters: Parameters, found: Sequence[str], *, voted: bool
    ) -> Parameters:
        before = parameters.encoding
        if not found:
            return parameters
        new, declared = new_names(spec, before, found, voted=voted)
        names = new[: room_for_fields(spec, Encoding([*before.fields, *declared]))]
        self.left_out = max(self.left_out, len(new) - len(names))
        if not (names or declared):
            return parameters
        if before.fields and not self.stage.discovering:
            self.reopened_at = self.surveyed
        fields = [*before.fields, *declared, *undecided_fields(names, spec.buckets)]
        parameters = parameters.with_fields(fields)
        self.statistics.add(parameters.encoding, [*Encoding(declared).names_to_scale, *names])
        # Until a survey says otherwise, any new field may hold text.
        texts = {*names, *(field.name for field in before.of(CategoryField))}
        return self._with_own_buckets(spec, parameters, texts)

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
        if "histograms" in survey.sums:
            counts = Counts.of(self.stage, survey, pure=spec.plan.pure)
            if counts.mostly_void and not self.stage.settled:
                self.void += round(self.stage.length * (1 - counts.usable))
            last = not self._is_early(spec, parameters)
            parameters = self.statistics.absorb(spec, parameters, counts, last=last)
            texts = {name for name in counts.bins if counts.has_text(name)}
        else:
            texts = {field.name for field in parameters.encoding.of(CategoryField)}
        if not self.stage.feedback:
            return parameters
        parameters = self._with_own_buckets(spec, parameters, texts)
        refinement = self._refinement(spec)
        return refinement.after_survey(before, parameters, self.stage, survey, self.surveyed)


def _with_reading(spec: ModelSpec, parameters: Parameters) -> Parameters:
    """Raw features alone are the 2013 method, and take numbers only as they are."""
    only_raw = spec.declared.fields and parameters.preconditioner is None
    return parameters.with_reading(1 if only_raw else DOCUMENT_FORMAT)
