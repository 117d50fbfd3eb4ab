"""What the threads of a scorer share. Each field is replaced whole, or has its own lock."""

from dataclasses import dataclass, field

from streamdp.clock import Clock
from streamdp.http.status import Publication
from streamdp.scoring.tally import Tally
from streamdp.sources.base import Health


@dataclass
class ScorerStatus:
    clock: Clock
    alive_at: float  # when the main loop last ran, for /livez
    publication: Publication | None = None
    source_error: str | None = None  # why the source's model is not the one in use
    models: int = 0
    bad_models: int = 0
    requests: int = 0
    topic: Health | None = None  # of the topic that is scored, if one is
    outputs: int = 0
    tally: Tally = field(default_factory=Tally)
