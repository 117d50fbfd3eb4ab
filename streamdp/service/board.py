"""What the HTTP threads may see: the exposed model, and facts that no record's content affects."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from streamdp.learning.model import Model
from streamdp.learning.recipe import Recipe
from streamdp.sources.base import Health


@dataclass(frozen=True)
class Publication:
    document: bytes
    updated_at: float

    @cached_property
    def model(self) -> Model:
        return Model.from_json(self.document)

    @cached_property
    def etag(self) -> str:
        return f'"{hashlib.sha256(self.document).hexdigest()[:32]}"'


@dataclass
class Board:
    recipe: Recipe
    publication: Publication | None = None
    health: Health = field(default_factory=Health)
    paused: str | None = None
    model_topic_outage: Callable[[], str | None] = lambda: None
    publications: int = 0
    publishing_seconds: float = 0.0
    turned_at: float = field(default_factory=time.monotonic)

    @property
    def reason(self) -> str | None:
        return self.health.reason or self.paused

    @property
    def phase(self) -> str:
        if self.reason:
            return "paused"
        return self.publication.model._document.phase if self.publication else "starting"
