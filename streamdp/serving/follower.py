"""Loads each new model that a source holds, and keeps the last good one when that fails."""

import logging
import math

from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.http.status import Publication
from streamdp.kafka.background import Background
from streamdp.serving.model_source import FetchedModel, ModelSource, Throttled
from streamdp.serving.status import ScorerStatus
from streamdp.settings import InputSettings, ScoringSettings

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_WARNING_GAP_SECONDS = 60  # between warnings, while a source keeps failing


class Follower:
    def __init__(
        self,
        source: ModelSource,
        status: ScorerStatus,
        scoring: ScoringSettings,
        reading: InputSettings,
    ) -> None:
        self._source, self._status = source, status
        self._scoring, self._reading = scoring, reading
        self._warned: set[str] = set()
        self._model_error: str | None = None  # why the source's current model is unusable
        self._logged: tuple[str | None, float] = None, -math.inf
        self.background = Background("models", self._step, lambda: None)

    def poll(self) -> float:
        """Returns the seconds to wait. Raises SettingsError only while no model is in use."""
        pause = _POLL_SECONDS
        try:
            if fetched := self._source.fetch_if_changed():
                self._load(fetched)
            problem = self._model_error
        except PrivacyError:
            raise
        except StreamdpError as error:
            if isinstance(error, SettingsError) and self._status.publication is None:
                raise
            problem = str(error)
            pause = max(pause, error.seconds) if isinstance(error, Throttled) else pause
        self._status.source_error = problem
        self._log_change(problem)
        return pause

    def _step(self) -> None:
        self.background.stopping.wait(self.poll())

    def _load(self, fetched: FetchedModel) -> None:
        status, old = self._status, self._status.publication
        self._model_error = None
        if old and old.document == fetched.text:
            return
        published_at = min(fetched.published_at or math.inf, status.clock.time())
        new = Publication(
            fetched.text, published_at, self._scoring, self._reading, self._warned, status.tally
        )
        try:
            _ = new.answerer  # which checks the model
        except SettingsError as error:
            status.bad_models += 1
            self._model_error = f"cannot use the model of {self._source.name}: {error}"
            raise SettingsError(self._model_error) from None
        status.publication = new
        status.models += 1
        model = new.model
        if not old or old.model.id != model.id or old.model.step > model.step:
            log.info("using model %r at step %s", model.id, f"{model.step:,}")

    def _log_change(self, problem: str | None) -> None:
        logged, at = self._logged
        now = self._status.clock.monotonic()
        if problem and problem != logged and (not logged or now - at > _WARNING_GAP_SECONDS):
            outcome = "keeping the last good one" if self._status.publication else "waiting"
            log.warning("%s; %s", problem, outcome)
            self._logged = problem, now
        elif logged and not problem:
            log.info("following %s", self._source.name)
            self._logged = None, now
