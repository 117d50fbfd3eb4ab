"""Builds a model's explanation: its parts, ranked by importance."""

import math
from dataclasses import dataclass

import numpy as np

from streamdp.explain.effects import BAND
from streamdp.explain.grids import grids_of
from streamdp.explain.names import Names
from streamdp.explain.parts import Part, field_parts
from streamdp.explain.published import Published
from streamdp.privacy.matrix import Array
from streamdp.schema.document import Document, Spread
from streamdp.schema.fields.base import DenseField
from streamdp.schema.verdict import beats_base_rate, gain_over_guessing

PRECISE = 0.03  # an AUC or a gain with less noise can show that a model is of no use
SMALLEST_SIZE = 0.005  # a part that moves the odds by less is rounded to no effect
PAIR, MOST_PAIRS = "pair", 12  # that are shown
CLOSE = 0.9  # a correlation


@dataclass(frozen=True)
class Explanation:
    """A model as additive parts: a logit is `baseline`, plus each effect's value at the record."""

    document: Document
    baseline: Array
    parts: list[Part]  # those that matter come first, then fields before pairs, then the largest
    names: Names
    knows_noise: bool
    alike: list[str]  # the numbers that go closely with another

    @property
    def shown(self) -> list[Part]:
        """Every field, and the first pairs."""
        hidden = [id(part) for part in self.parts if part.kind == PAIR][MOST_PAIRS:]
        return [part for part in self.parts if id(part) not in hidden]

    def matters(self, part: Part) -> bool:
        return part.stands_out if self.knows_noise else part.size > SMALLEST_SIZE

    def is_watched(self, name: str) -> bool:
        """Whether scorers take a typical value for this field when a record lacks it."""
        return (self.document.spread or Spread()).gaps.get(name) == 0

    @property
    def learned_nothing(self) -> bool:
        """Whether the model is useless, by its measured quality or, failing that, its parts."""
        quality = self.document.quality
        if beats_base_rate(quality):
            return False
        gain = gain_over_guessing(quality)
        if gain and gain.std < PRECISE and gain.value < BAND * gain.std:
            return True
        return not any(map(self.matters, self.parts))

    @property
    def row_classes(self) -> tuple[str, ...]:
        """The class of each row of the weights."""
        classes = self.document.classes
        return classes[1:] if len(classes) == 2 else classes


def explanation_of(document: Document, names: Names) -> Explanation:
    model = Published.of(document)
    parts = field_parts(model, names)
    rivals = max(1, math.comb(len(parts), 2))
    for grid in grids_of(model, names):
        parts.append(Part(" × ".join(grid.names), PAIR, [grid], grid.level, rivals=rivals))
    intercept = model.weights[:, -1] if model.encoding.intercept else np.zeros(len(model.weights))
    baseline = sum((part.level for part in parts), intercept)
    for field in model.encoding.of(DenseField):
        for at in model.squares_of(model.encoding.terms_of(field)):
            weights = model.weights[:, model.encoding.pair_terms.start + at]
            baseline = baseline + weights * math.prod(model.encoding.pairs[at].centres)
    numbers = model.notes.correlated
    alike = [
        a for a in numbers if any(a != b and abs(model.correlation(a, b)) > CLOSE for b in numbers)
    ]
    explanation = Explanation(document, baseline, parts, names, bool(model.variances.any()), alike)
    parts.sort(key=lambda p: (not explanation.matters(p), not p.effects, p.kind == PAIR, -p.size))
    return explanation
