"""The side of the privacy line that sees records. Only noisy updates leave it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdp.learning import loss
from streamdp.learning.encoding import Encoding
from streamdp.learning.messages import Brief, Update
from streamdp.learning.quality import QualityMeter
from streamdp.learning.recipe import Recipe
from streamdp.learning.surveyor import make_surveyor
from streamdp.privacy.entropy import Entropy, Secret
from streamdp.privacy.mechanisms import ClippedSum
from streamdp.privacy.people import Cap
from streamdp.records.layout import REJECTED, Decoder, Rejection, Rows

# Rows are measured in slices counted from the batch's start. That bounds memory, and makes the
# result the same however the input was cut into reads.
SLICE_TERMS = 400_000
LONGEST_SLICE = 2048
NO_PERSON = Rejection("missing person key")

# Freeing one large block makes glibc keep later ones, where it would map and fault in fresh
# pages for each slice. That halves the cost of measuring.
np.empty(16 << 20, np.uint8)


class Lane(Secret):
    """Turns the records of one budget into updates, one batch at a time."""

    def __init__(
        self, recipe: Recipe, entropy: Entropy, cap: Cap | None = None, topic: str | None = None
    ) -> None:
        if (cap is None) != (recipe.plan.max_per_person is None):
            raise ValueError("a person field needs a cap, and a cap needs a person field")
        self._recipe, self._entropy, self._cap, self._topic = recipe, entropy, cap, topic
        self._stage = -1
        self._encoding = Encoding()
        self._gradient: ClippedSum | None = None
        self._meter: QualityMeter | None = None
        self._unmeasured: list[Rows] = []
        self._charges: Counter[int] = Counter()
        self._size = self.pending = 0

    @property
    def full(self) -> bool:
        return self.pending == self._size

    def room(self, brief: Brief) -> int:
        """How many records `add` takes next. It opens a batch if none is open."""
        if not self.pending:
            self._open(brief)
        return min(self._size - self.pending, self._slice - self.pending % self._slice)

    def add(
        self, payloads: Sequence[Any], decoder: Decoder, brief: Brief
    ) -> Mapping[int, Rejection]:
        """The rejections that it returns are for the operator's log alone."""
        if len(payloads) > self.room(brief):
            raise ValueError("more records than there is room for")
        rows = decoder.decode(payloads, self._layout)
        self._unmeasured.append(rows)
        self.pending += len(payloads)
        if self.pending % self._slice == 0:
            self._measure(brief)
        return problems(rows)

    def close(self, brief: Brief, *, final: bool = False) -> Update:
        """`final` also releases a survey or quality window that is not yet full."""
        self._measure(brief)
        if self._cap is not None:
            self._cap.settle(self._charges)
            self._charges = Counter()
        records, self.pending = self.pending, 0
        survey = self._surveyor.release_if_due(last_chance=final)
        return Update(
            records,
            self._stage,
            self._brief.step,
            self._topic,
            gradient=self._gradient.release(self._recipe.clip) if self._gradient else None,
            survey=survey,
            quality=self._meter.release_if_due(last_chance=final) if self._meter else None,
        )

    def _open(self, brief: Brief) -> None:
        self._brief = brief
        if brief.training.stage.number != self._stage:
            self._enter_stage(brief)
        self._size = self._recipe.topic_batch_size(brief.training.batch_size, self._topic)
        if self._gradient is None:
            self._size = min(self._size, self._surveyor.missing)

    def _enter_stage(self, brief: Brief) -> None:
        recipe, stage = self._recipe, brief.training.stage
        self._stage = stage.number
        self._layout = recipe.layout_for(brief.encoding)
        self._surveyor = make_surveyor(recipe, self._topic, self._entropy, stage, brief.encoding)
        self._encoder, shares = self._surveyor.encoder, self._surveyor.shares
        self._slice = min(LONGEST_SLICE, 1 + SLICE_TERMS // (self._encoder.size + 1))

        # Ending a segment would leave its noise uncancelled, so it goes on across stages.
        if (share := shares.get("gradient")) is None:
            self._gradient = None
        elif self._gradient is None:
            shape = recipe.rows, self._encoder.size
            self._gradient = ClippedSum(share, self._entropy, shape, recipe.bands)
        else:
            self._gradient.go_on(share, brief.encoding.sources_in(self._encoding))
        self._encoding = brief.encoding

        fields = () if stage.length else tuple(field.name for field in brief.encoding.numbers)
        if "quality" in shares and (self._meter is None or self._meter.fields != fields):
            self._meter = QualityMeter(shares["quality"], self._entropy, fields)

    def _measure(self, brief: Brief) -> None:
        if not self._unmeasured:
            return
        if brief.training.stage.number == self._stage:
            self._brief = brief
        rows, self._unmeasured = _joined(self._unmeasured), []
        counted = self._admit(rows)
        usable = counted & (rows.labels != REJECTED)
        terms = shaped = self._encoder.encode(rows.cells, rough=True)
        clipped = np.zeros(len(usable), np.bool_)
        if self._gradient is not None:
            training = self._brief.training
            errors, shaped = loss.gradient_factors(
                terms, rows.labels, usable, training.weights, training.shaping
            )
            clipped = self._gradient.add(errors, shaped, self._recipe.clip)
        self._surveyor.add(rows, usable, shaped)
        if self._meter is not None:
            self._meter.add(
                usable=usable,
                rejected=counted & ~usable,
                labels=rows.labels,
                chances=loss.predict(terms, self._brief.weights),
                clipped=clipped,
                unknown=_has_unknown(rows),
                deviations=self._encoder.deviations(terms, len(self._meter.fields)),
            )

    def _admit(self, rows: Rows) -> NDArray[np.bool_]:
        if self._cap is None:
            return np.ones(len(rows.labels), np.bool_)
        assert rows.people is not None
        return self._cap.admit(rows.people, self._charges)


def problems(rows: Rows) -> Mapping[int, Rejection]:
    """Why slots add nothing, apart from the cap."""
    keyless = {slot: NO_PERSON for slot, key in enumerate(rows.people or ()) if key is None}
    return keyless | rows.rejections


def _has_unknown(rows: Rows) -> NDArray[np.bool_]:
    if rows.unknown and any(rows.unknown):
        return np.fromiter(map(bool, rows.unknown), np.bool_)
    return np.zeros(len(rows.labels), np.bool_)


def _joined(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    return Rows(
        np.concatenate([part.cells for part in parts]),
        np.concatenate([part.labels for part in parts]),
        {},
        parts[0].unknown and list(chain.from_iterable(part.unknown or () for part in parts)),
        parts[0].people and list(chain.from_iterable(part.people or () for part in parts)),
    )
