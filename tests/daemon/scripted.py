"""The whole daemon, on a source and a clock that are played from a script."""

import json
from contextlib import closing

from streamdp.clock import ManualClock
from streamdp.config import make_settings, read_toml
from streamdp.daemon.loop import Daemon
from streamdp.daemon.stop import Stop
from streamdp.formats.mappings import MappingDecoder
from streamdp.http.status import DaemonStatus
from streamdp.pipeline import daemon_pipeline
from streamdp.schema.spec import ModelSpec
from streamdp.sources.base import Chunk, Health, Start
from streamdp.sources.rejections import RejectionLog
from streamdp.state.store import Store
from tests.support import sphere

DAY = 86_400
PEOPLE = {"person": "id", "max_per_person": 2, "per": "1d"}


class Crash(Exception):
    pass


class Days:
    """A step is a list of records, a day to set the clock to, "dry", "held" or "crash"."""

    def __init__(
        self, first_day, *steps, keep_unconfirmed=True, crash_at_commit=None, rolled_back=False
    ):
        self.clock, self.health, self.ended = ManualClock(), Health(), False
        self.clock.now, self._steps = first_day * DAY, list(steps)
        self._keep, self._commits_left = keep_unconfirmed, crash_at_commit
        self._rolled_back = rolled_back

    def start(self, confirmed, unconfirmed):
        self._offset = ((self._keep and unconfirmed) or confirmed).offsets.get("t:0", 0)
        return Start({}, self._keep, self._rolled_back)

    def decoder(self):
        return MappingDecoder()

    def poll(self, timeout):
        while isinstance(step := self._steps.pop(0), int | float):
            self.clock.now = step * DAY
        if step == "crash":
            raise Crash
        self.ended, self.health.held_up = not self._steps, step == "held"
        if isinstance(step, str):
            return []
        self._offset += len(step)
        return [Chunk("t:0", step, range(self._offset - len(step), self._offset))]

    def note_used(self, stream, offset):
        pass

    def annotate(self, ledger):
        return ledger

    def confirm(self, ledger):
        if self._commits_left is not None:
            self._commits_left -= 1
            if not self._commits_left:
                raise Crash
        return True


class TwoTopics(Days):
    """Records with the field x1 come from the topic `strict`."""

    def poll(self, timeout):
        chunks = super().poll(timeout)
        return [c._replace(topic="strict" if "x1" in c.payloads[0] else "t") for c in chunks]


def lives_of(config, state):
    """Runs the daemon on a source, and gives every model that it has published so far."""
    tables, models = read_toml(config), []

    class Witness:
        def publish(self, document):
            models.append(json.loads(document))

        def check(self):
            pass

    def run(source, **more):
        spec = ModelSpec(make_settings(tables, **{"publish_interval": 0} | PEOPLE | more))
        clock = source.clock
        run.status = DaemonStatus(spec, clock=clock)
        with closing(Store(state)) as store:
            daemon = Daemon(store, run.status, [Witness()], source, Stop(clock), clock)
            pipeline = daemon_pipeline(daemon.learner, RejectionLog(), store, {}, store, clock)
            try:
                daemon.run(pipeline)
            except Crash:
                run.crashed = True
            else:
                run.crashed = False
        return models

    return run


class Script:
    """Each step is a number of records, or "held" or "idle" for a poll that gives none."""

    def __init__(self, *steps):
        self._steps, self._offset, self.health, self.ended = list(steps), 0, Health(), False

    def start(self, confirmed, unconfirmed):
        return Start({})

    def decoder(self):
        return MappingDecoder()

    def poll(self, timeout):
        step = self._steps.pop(0) if self._steps else "idle"
        self.ended, self.health.held_up = not self._steps, step == "held"
        if isinstance(step, str):
            return []
        self._offset += step
        return [Chunk("t:0", sphere(step), range(self._offset - step, self._offset))]

    def close(self):
        pass

    def note_used(self, stream, offset):
        pass

    def annotate(self, ledger):
        return ledger

    def confirm(self, ledger):
        return True
