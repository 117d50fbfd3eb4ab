"""What the routes may read: the published model, and facts that no record's content affects."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from streamdp.clock import SYSTEM_CLOCK, Clock
from streamdp.schema.document import Document
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.answers import Answerer
from streamdp.scoring.predictor import parse_document
from streamdp.scoring.scorer import Scorer
from streamdp.scoring.tally import Tally
from streamdp.settings import InputSettings, ScoringSettings
from streamdp.sources.base import Health


@dataclass(frozen=True)
class Publication:
    """A published model document. What the routes need of it is worked out on first use."""

    document: bytes
    updated_at: float  # in Unix time
    scoring: ScoringSettings = field(default_factory=ScoringSettings)
    reading: InputSettings | None = None
    warned: set[str] | None = None  # shared by a scorer's models, so that no warning repeats
    tally: Tally | None = None  # only a scorer has one, since a learner's metrics are all private

    @cached_property
    def model(self) -> Document:
        return parse_document(self.document)

    @cached_property
    def answerer(self) -> Answerer:
        scorer = Scorer(self.model, self.reading, self.warned)
        answerer = Answerer(self.model, self.scoring, scorer, self.tally, signed=True)
        # The slow parts are made now, so that the event loop never has to.
        _ = answerer.watch, len(self.model.classes) == 2 and scorer.one_record
        return answerer

    @property
    def has_answerer(self) -> bool:
        """That of a large model takes too long to make on the event loop."""
        return "answerer" in vars(self)

    @cached_property
    def etag(self) -> str:
        return hashlib.sha256(self.document).hexdigest()[:32]

    @cached_property
    def line(self) -> bytes:
        """The document as it is served. Cached, so that all its readers share one copy."""
        return self.document + b"\n"


@dataclass
class DaemonStatus:
    """The daemon's loop writes it, and the HTTP thread reads it."""

    spec: ModelSpec
    publication: Publication | None = None
    health: Health = field(default_factory=Health)
    paused: str | None = None  # why the loop waits, when the source itself is up
    halted: str | None = None  # why records are read and not learned from
    model_topic_outage: Callable[[], str | None] = lambda: None
    waiting: Callable[[], int] = lambda: 0  # records that are held, and not yet in the model
    publications: int = 0
    publishing_seconds: float = 0.0
    clock: Clock = SYSTEM_CLOCK
    alive_at: float = field(init=False)  # when the loop last ran, for /livez

    def __post_init__(self) -> None:
        self.note_alive()

    def note_alive(self) -> None:
        self.alive_at = self.clock.monotonic()

    @property
    def reason(self) -> str | None:
        return self.health.reason or self.paused or self.halted or self.health.waiting

    @property
    def phase(self) -> str:
        if self.health.reason or self.paused or self.halted:
            return "paused"
        return self.publication.model.phase if self.publication else "starting"
