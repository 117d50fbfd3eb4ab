"""Records in, noisy updates out: the one path by which a record reaches a mechanism in a batch."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.formats.base import REJECTED, REPEAT, Decoder, Rejection, Rows
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.gate import Charges, Gate
from streamdp.privacy.mechanisms import ClippedSum
from streamdp.privacy.plan import Share
from streamdp.schema.budget import stage_fractions, watch_shares
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import NO_STAGE, Snapshot, Stage, Update
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.logistic import logits_of, probabilities
from streamdp.sensitive.feedback import FeedbackAccumulator
from streamdp.sensitive.gradients import gradients_of, training_encoder
from streamdp.sensitive.quality import QualityAccumulator
from streamdp.sensitive.scores import ScoreAccumulator
from streamdp.sensitive.survey import SurveyAccumulator

# Freeing one large block makes glibc keep later ones, where it would map and fault in fresh
# pages for each slice. That halves the cost of measuring.
np.empty(16 << 20, np.uint8)


class Privatizer(Secret):
    """Turns the records of one budget into updates, one batch at a time.

    Rows are measured in slices counted from the batch's start. That bounds memory, and makes the
    result the same however the input was cut into reads.
    """

    def __init__(
        self, spec: ModelSpec, entropy: Entropy, gate: Gate | None = None, topic: str | None = None
    ) -> None:
        if (gate is not None) != spec.plan.counts_keys:
            raise ValueError("a person field or an event id needs a gate, and nothing else does")
        self._spec, self._entropy, self._gate, self._topic = spec, entropy, gate, topic
        self._stage = -1
        self._encoding = Encoding()
        self._gradient: ClippedSum | None = None
        self._quality: QualityAccumulator | None = None
        self._scores: ScoreAccumulator | None = None
        self._feedback: FeedbackAccumulator | None = None
        self._unmeasured: list[Rows] = []
        self._counted: list[NDArray[np.bool_]] = []  # of those rows
        self._charges = Charges()
        self._in_doubt = False  # the open batch only notes its ids
        self._size = self.pending = 0
        self.unfinished = False  # a final batch would cancel noise, even without records

    @property
    def full(self) -> bool:
        return self.pending == self._size

    def room(self, snapshot: Snapshot) -> int:
        """How many records `add` takes next. It opens a batch if none is open."""
        if not self.pending:
            self._open(snapshot)
        return min(self._size - self.pending, self._slice - self.pending % self._slice)

    def add(
        self, payloads: Sequence[Any], decoder: Decoder, snapshot: Snapshot
    ) -> Mapping[int, Rejection]:
        """The rejections that it returns are for the operator's log alone."""
        if len(payloads) > self.room(snapshot):
            raise ValueError("more records than there is room for")
        rows = decoder.decode(payloads, self._layout)
        counted, repeats = np.ones(len(payloads), np.bool_), list[int]()
        if self._gate is not None:
            counted, repeats = self._gate.admit(rows.event_ids, rows.people, self._charges)
        if not self._in_doubt:
            self._count_names(rows, counted)
            self._unmeasured.append(rows)
            self._counted.append(counted)
        self.pending += len(payloads)
        if self.pending % self._slice == 0:
            self._measure(snapshot)
        repeats = sorted(set(repeats).difference(rows.routine_slots)) if repeats else []
        return {**rows.problems, **dict.fromkeys(repeats, REPEAT)}

    def close(self, snapshot: Snapshot, *, final: bool = False) -> Update:
        """`final` ends the segment, and releases a survey or quality window that is not full."""
        if not self.pending:
            self._open(snapshot)
        self._measure(snapshot)
        if self._gate is not None:
            self._gate.settle(self._charges)
            self._charges = Charges()
        records, self.pending = self.pending, 0
        if self._in_doubt:
            return Update(records, NO_STAGE, self._snapshot.step, self._topic)
        survey = self._survey.release_if_due(last_chance=final)
        gradient = None
        # Independent noise cancels nothing, so a batch without records would only add to it.
        if self._gradient is not None and (records or self._spec.bands > 1):
            gradient = self._gradient.release(self._spec.clip)
            if final and self._feedback is not None:
                gradient = self._gradient.finish(gradient, self._spec.clip)
        self.unfinished = not final and self._feedback is not None
        feedback = None
        if self._feedback is not None:
            feedback = self._feedback.release_if_due(self._size, last_chance=final)
        spans = self._snapshot.training.score_spans
        return Update(
            records,
            self._stage,
            self._snapshot.step,
            self._topic,
            gradient=gradient,
            survey=survey,
            quality=self._quality.release_if_due(last_chance=final) if self._quality else None,
            feedback=feedback,
            watch=self._watch.release_if_due(last_chance=final),
            scores=self._scores.release_if_due(spans, last_chance=final) if self._scores else None,
        )

    def _open(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._in_doubt = self._gate is not None and self._gate.in_doubt
        if snapshot.training.stage.number != self._stage:
            self._enter_stage(snapshot)
        self._size = self._spec.topic_batch_size(snapshot.training.batch_size, self._topic)
        if self._gradient is None:
            self._size = min(self._size, self._survey.missing)

    def _enter_stage(self, snapshot: Snapshot) -> None:
        spec, stage = self._spec, snapshot.training.stage
        self._stage = stage.number
        encoding, plan = snapshot.encoding, spec.plan.for_topic(self._topic)
        shares = plan.divide(stage_fractions(spec, stage, encoding))
        self._layout = layout = spec.layout_for(encoding, stage.probes)

        def survey(asked: Stage, own: Mapping[str, Share]) -> SurveyAccumulator:
            length = round(asked.length * spec.noisiness(self._topic))
            return SurveyAccumulator(
                plan, own, self._entropy, asked, encoding, length, spec.rows, layout.fields
            )

        self._survey = survey(stage, shares)
        self._watch = survey(stage.watch or Stage(), watch_shares(shares))
        self._encoder = training_encoder(encoding, snapshot.training)
        self._slice = self._encoder.slice_length(spec.rows)

        # Later batches cancel part of earlier ones' noise, so one ClippedSum serves all stages.
        if (share := shares.get("gradient")) is None:
            self._gradient = None
        elif self._gradient is None:
            shape = spec.rows, encoding.size
            self._gradient = ClippedSum(share, self._entropy, shape, spec.bands)
        else:
            self._gradient.go_on(share, encoding.sources_in(self._encoding))
        self._encoding = encoding

        fields = () if stage.discovering else tuple(f.name for f in encoding.of(NumberField))
        if "quality" in shares and (self._quality is None or self._quality.fields != fields):
            self._quality = QualityAccumulator(shares["quality"], self._entropy, fields)
        if "scores" in shares and self._scores is None and encoding.names:
            self._scores = ScoreAccumulator(shares["scores"], self._entropy, len(spec.classes))
        if "feedback" not in shares:
            self._feedback = None
        elif self._feedback is None:
            self._feedback = FeedbackAccumulator(shares["feedback"], self._entropy)

    def _count_names(self, rows: Rows, counted: NDArray[np.bool_]) -> None:
        """At once, since a slice could hold millions. One name of each record is kept."""
        if rows.unknown and any(rows.unknown):
            usable = counted & (rows.labels != REJECTED) & (rows.each_weight > 0)
            unknown = [names for names in compress(rows.unknown, usable) if names]
            self._survey.add_names(unknown)
            self._watch.add_names(unknown)
            rows.unknown = [names[:1] for names in rows.unknown]

    def _measure(self, snapshot: Snapshot) -> None:
        if not self._unmeasured:
            return
        if snapshot.training.stage.number == self._stage:
            self._snapshot = snapshot
        rows, self._unmeasured = Rows.joined(self._unmeasured), []
        counted, self._counted = np.concatenate(self._counted), []
        counted[rows.routine_slots] = False  # like a slot over its cap, it adds zero to everything
        usable = counted & (rows.labels != REJECTED)
        weights = np.where(usable, rows.each_weight, 0.0)
        terms = self._encoder.encode(rows, rough=True)
        published = logits_of(terms, self._snapshot.weights, rough=True)
        clipped, gradients = np.zeros(len(usable), np.bool_), None
        if self._gradient is not None:
            gradients = gradients_of(terms, rows.labels, weights, self._snapshot.training)
            clipped = self._gradient.add(gradients.left, gradients.right, self._spec.clip)
            if self._feedback is not None:
                self._feedback.add(weights, gradients.logits)
        self._survey.add(rows, weights, gradients)
        self._watch.add(rows, weights, gradients)
        chances = probabilities(published)
        if self._scores is not None:
            self._scores.add(usable, rows.labels, chances)
        if self._quality is not None:
            self._quality.add(
                usable=usable,
                rejected=counted & ~usable,
                labels=rows.labels,
                chances=chances,
                clipped=clipped,
                unknown=_has_unknown(rows),
                trends=self._encoder.first_terms(terms, NumberField)[
                    :, : len(self._quality.fields)
                ],
            )


def _has_unknown(rows: Rows) -> NDArray[np.bool_]:
    if rows.unknown and any(rows.unknown):
        return np.fromiter(map(bool, rows.unknown), np.bool_)
    return np.zeros(len(rows.labels), np.bool_)
