"""One batch, from its first record to its update: inspect, watch, close, learn, and measure."""

import math

from streamdp.quality import summary
from streamdp.schema.messages import QualityWindow, Result, Update
from streamdp.schema.queries import Held
from streamdp.schema.spec import ModelSpec
from streamdp.training import measuring, sizes, watch
from streamdp.training.discovery.intake import Intake
from streamdp.training.fitting import learn
from streamdp.training.knobs import K
from streamdp.training.state import LearnerState


class BatchLesson:
    """Holds a batch until it is due, and then takes many steps on it."""

    def __init__(
        self, spec: ModelSpec, state: LearnerState, held: Held, topic: str | None, *, votes: bool
    ) -> None:
        self._spec, self._held, self._topic = spec, held, topic
        self._old, self._stage, self._step, self._drift = (
            state.fit,
            state.stage,
            state.step,
            state.drift,
        )
        self._intake = Intake(spec, state.fit, held, topic, votes=votes)
        asked = math.ceil((state.batch_size or 0) * spec.noisiness(topic))
        self._target = asked or sizes.first_batch(spec, state.fit.encoding, topic)
        self._misfits: list[watch.Misfit] = []
        self._windows: list[QualityWindow] = []
        self.is_over = False
        self._plan_stop()

    def is_due(self, *, overdue: bool) -> bool:
        spec, wanted = self._spec, self._target
        if overdue:
            wanted = min(wanted, sizes.smallest_batch(spec, self._old, self._topic))
        return self._held.size >= (spec.settings.learning.batch_size or wanted)

    def advance(self, *, closing: bool, final: bool = False) -> Update | None:
        held = self._held
        closing |= held.size >= self._largest
        new_units: list[str] = []
        if held.size > held.stretch_start and (closing or held.size == self._intake.stretch_end):
            new_units = self._watch_stretch()
        surprise = watch.surprise_of(self._old, self._misfits)
        may_end_early = not self._spec.settings.learning.batch_size
        if closing or (may_end_early and (new_units or surprise.size > watch.ALARM)):
            self.is_over = True
            return self._close(surprise, new_units)
        self._plan_stop()
        return None

    def _plan_stop(self) -> None:
        self._largest = sizes.largest_batch(self._spec, self._intake.fit.encoding)
        ends = self._target, self._intake.stretch_end, self._largest
        self.stop = min((end for end in ends if end > self._held.size), default=self._held.size + 1)

    def _watch_stretch(self) -> list[str]:
        intake, old, start = self._intake, self._old, self._held.stretch_start
        stretch = intake.inspect()
        self._newest = stretch.size
        if old.precision:
            scored = stretch.scored(intake.fit.encoding, intake.fit.weights)
            self._misfits.append(watch.misfit_of(intake.fit, stretch, scored))
            self._windows += measuring.tallied(self._spec, intake.fit, stretch, scored)
        intake.fit, changed = watch.find_new_units(intake.fit, stretch)
        if (
            changed
            and start
            and not watch.has_same_labels(
                self._held.records().part(max(0, start - stretch.size), start), stretch
            )
        ):
            return []
        return changed

    def _close(self, surprise: watch.Surprise, new_units: list[str]) -> Update:
        spec, fit, records = self._spec, self._intake.fit, self._held.records()
        memory, size = sizes.longest_memory(spec, fit), records.size
        results: list[Result] = []

        # What came before a change is learned from apart, and then partly forgotten.
        changed = (
            self._newest if new_units else surprise.slots if surprise.size > watch.ALARM else size
        )
        if size - changed >= changed / 2:
            learned = learn(spec, fit, records.part(0, size - changed), memory)
            results, fit = [learned.result], learned.model
            records = records.part(size - changed, size)
        if new_units:
            fit, records = (
                watch.in_new_units(fit, new_units),
                records.part(records.size - changed // 3, size),
            )
        drift = self._drift + K.get("de", 0.2) * (min(surprise.size, 25) - self._drift)
        is_drifting = drift > K.get("dlo", 1.5) or surprise.size > watch.ALARM
        if is_drifting:
            own = sizes.precision_of(fit, records)
            memory = min(memory, own * (K.get("dm0", 0.1) if surprise.slope > 0.3 and surprise.size > watch.ALARM else K.get("dm", 6)))
        learned = learn(spec, fit, records, memory, max(surprise.level, K.get("dl", 0.2)) * is_drifting)

        fit = learned.model
        growth = K.get("g", 3) if not is_drifting else K.get("g0", 0.4) if surprise.size > K.get("dhi", 4) else K.get("g2", 1.2)
        wanted = records.size * growth if is_drifting else max(records.size * growth, self._target)
        wanted = max(wanted, sizes.smallest_batch(spec, fit, self._topic))
        wanted = min(wanted / spec.noisiness(self._topic), sizes.largest_batch(spec, fit.encoding))
        if not self._old.precision:
            self._windows += measuring.tallied(spec, fit, records, learned.scored, learned.shift)
        return Update(
            size,
            self._stage,
            self._step,
            self._topic,
            results=(*results, learned.result),
            batch_size=math.ceil(wanted),
            drift=drift,
            quality=tuple(self._windows[-summary.RECENT_WINDOWS :]),
            scores=measuring.score_window(
                spec, fit, records, learned.scored, learned.shift, learned.optimism
            ),
        )
