"""Builds a model's explanation: its parts, ranked by importance."""

from dataclasses import dataclass

import numpy as np

from streamdp.explain.effects import BAND
from streamdp.explain.grids import grids_of
from streamdp.explain.names import Names
from streamdp.explain.parts import Part, field_parts
from streamdp.explain.published import Published
from streamdp.privacy.matrix import Array
from streamdp.schema.document import Document
from streamdp.schema.verdict import beats_base_rate, gain_over_guessing

PRECISE = 0.03  # an AUC or a gain with less noise can show that a model is of no use
SMALLEST_SIZE = 0.005  # a part that moves the odds by less is rounded to no effect


@dataclass(frozen=True)
class Explanation:
    """A model as additive parts: a logit is `baseline`, plus each effect's value at the record."""

    document: Document
    baseline: Array
    parts: list[Part]  # those that matter come first, and within either group the largest
    names: Names
    knows_noise: bool

    def matters(self, part: Part) -> bool:
        return part.stands_out if self.knows_noise else part.size > SMALLEST_SIZE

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
    parts += [Part(" × ".join(g.names), "pair", [g], g.level) for g in grids_of(model, names)]
    intercept = model.weights[:, -1] if model.encoding.intercept else np.zeros(len(model.weights))
    baseline = sum((part.level for part in parts), intercept)
    explanation = Explanation(document, baseline, parts, names, bool(model.variances.any()))
    explanation.parts.sort(key=lambda p: (not explanation.matters(p), -p.size, not p.effects))
    return explanation
