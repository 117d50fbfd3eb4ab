"""Keeps past models in the state folder to roll back to, with fewer kept as they age."""

import logging
import re
from datetime import UTC, datetime
from pathlib import Path

from streamdp.clock import Clock
from streamdp.state.outputs import Output, write_atomically

log = logging.getLogger(__name__)

SECONDS_BETWEEN = 600
_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}\.\d{3}Z\.json")
# For each unit of time, by the length of its prefix in a name: how many keep their last model. Only
# those with a model count, so neither a long stop nor a wrong clock can empty the history.
_KEPT = {
    len("2025-01-31T235959.999"): 6,
    len("2025-01-31T23"): 25,
    len("2025-01-31"): 32,
    len("2025-01"): 12,
}


class History(Output):
    """Saves published models to history/, in files named by the time of publication in UTC."""

    def __init__(self, state: Path, clock: Clock) -> None:
        self._folder, self._clock = state / "history", clock
        self._unsaved: tuple[bytes, float] | None = None
        # A blank model is not worth keeping, but one that a crash left unsaved is.
        self._due_at = clock.monotonic() + SECONDS_BETWEEN * (not (state / "model.json").exists())

    def publish(self, document: bytes) -> None:
        self._unsaved = document, self._clock.time()
        self.check()

    def check(self) -> None:
        if self._clock.monotonic() >= self._due_at:
            self._flush()

    def close(self) -> None:
        self._flush()

    def _flush(self) -> None:
        if self._unsaved is None:
            return
        (document, published_at), self._unsaved = self._unsaved, None
        self._due_at = self._clock.monotonic() + SECONDS_BETWEEN
        try:
            self._save(document + b"\n", datetime.fromtimestamp(published_at, UTC))
        except OSError as error:
            log.warning("cannot keep this model in %s: %s", self._folder, error.strerror)

    def _save(self, line: bytes, published_at: datetime) -> None:
        self._folder.mkdir(exist_ok=True)
        names = sorted(path.name for path in self._folder.iterdir() if _NAME.fullmatch(path.name))
        if names and (self._folder / names[-1]).read_bytes() == line:
            return  # a restart publishes its model again
        name = f"{published_at:%Y-%m-%dT%H%M%S}.{published_at.microsecond // 1000:03}Z.json"
        temporary = self._folder / "draft.tmp"
        write_atomically(self._folder / name, line, temporary)
        for old in set(names) - _retained(sorted([*names, name])):
            (self._folder / old).unlink()


def _retained(names: list[str]) -> set[str]:
    kept = set()
    for shared, periods in _KEPT.items():
        last_of_each = {name[:shared]: name for name in names}
        kept.update(list(last_of_each.values())[-periods:])
    return kept
