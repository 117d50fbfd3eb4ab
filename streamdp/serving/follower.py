"""Takes up each new model of a source, and keeps the last good one."""

import logging
import math

from streamdp.errors import PrivacyError, SettingsError, StreamdpError
from streamdp.http.status import Publication
from streamdp.serving.model_source import Fetched, ModelSource
from streamdp.serving.status import ScorerStatus
from streamdp.settings import InputSettings, ScoringSettings

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60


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
        self._fault: str | None = None  # of the model that the source holds now
        self._logged: tuple[str | None, float] = None, -math.inf

    def look(self) -> None:
        """Until there is a model to keep, raises SettingsError for what waiting cannot cure."""
        try:
            if fetched := self._source.changed():
                self._take(fetched)
            trouble = self._fault
        except PrivacyError:
            raise
        except StreamdpError as error:
            if isinstance(error, SettingsError) and self._status.publication is None:
                raise
            trouble = str(error)
        self._status.source_trouble = trouble
        self._tell(trouble)

    def _take(self, fetched: Fetched) -> None:
        status, old = self._status, self._status.publication
        self._fault = None
        if old and old.document == fetched.text:
            return
        published_at = min(fetched.published_at or math.inf, status.clock.time())
        new = Publication(fetched.text, published_at, self._scoring, self._reading, self._warned)
        try:
            _try_out(new)
        except SettingsError as error:
            status.bad_models += 1
            self._fault = f"cannot use the model of {self._source.name}: {error}"
            raise SettingsError(self._fault) from None
        status.publication = new
        status.models += 1
        model = new.model
        if not old or old.model.id != model.id or old.model.step > model.step:
            log.info("using model %r at step %s", model.id, f"{model.step:,}")

    def _tell(self, trouble: str | None) -> None:
        logged, at = self._logged
        now = self._status.clock.monotonic()
        if trouble and trouble != logged and (not logged or now - at > _QUIET_SECONDS):
            outcome = "keeping the last good one" if self._status.publication else "waiting"
            log.warning("%s; %s", trouble, outcome)
            self._logged = trouble, now
        elif logged and not trouble:
            log.info("following %s", self._source.name)
            self._logged = None, now


def _try_out(publication: Publication) -> None:
    try:
        publication.answerer.try_out()
    except (SettingsError, MemoryError):
        raise
    except Exception:  # a damaged document can fail anywhere
        raise SettingsError("this is not a streamdp model: it cannot score a record") from None
