"""The model document: everything that is published about a model. docs/model.md describes it."""

from typing import Literal

from msgspec import Struct

from streamdp.learning.encoder import Array
from streamdp.learning.encoding import Encoding
from streamdp.learning.messages import Brief, Training
from streamdp.learning.quality import Quality
from streamdp.learning.recipe import Recipe

DOCUMENT_FORMAT = 1


class Claim(Struct, frozen=True):
    epsilon: float
    delta: float
    unit: Literal["record", "person"]
    private: bool
    max_per_person: int | None
    local: bool


class Document(Struct, frozen=True, kw_only=True):
    format: int = DOCUMENT_FORMAT
    id: str
    step: int
    records: int
    lost: int
    privacy: Claim
    quality: Quality | None
    classes: tuple[str, ...]
    terms: list[str]
    weights: Array
    encoder: Encoding
    training: Training
    offsets: dict[str, int] = {}  # for each stream, the first record that is not yet used

    @property
    def phase(self) -> str:
        return "discovering" if self.training.stage.length else "learning"

    def brief(self) -> Brief:
        return Brief(self.step, self.encoder, self.weights, self.training)


def make_claim(recipe: Recipe) -> Claim:
    plan = recipe.plan
    return Claim(
        plan.epsilon,
        plan.delta,
        "record" if plan.max_per_person is None else "person",
        recipe.settings.privacy.seed is None,
        plan.max_per_person,
        recipe.local,
    )
