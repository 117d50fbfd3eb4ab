"""One batch, from its first record to its update: inspect, watch, close, learn, and measure."""

import copy
import math
from collections import deque

from streamdp.quality import summary
from streamdp.schema.fit import Fit
from streamdp.schema.messages import QualityWindow, Result, Update
from streamdp.schema.queries import Held, Records, Scored
from streamdp.schema.spec import ModelSpec
from streamdp.training import measuring, sizes, watch
from streamdp.training.discovery.intake import Intake
from streamdp.training.fitting import learn
from streamdp.training.state import LearnerState

# The factor on the next batch: if the stream is steady, has drifted lately, or has just done so.
GROWTH, WARY_GROWTH, SHRINKAGE = 2.5, 1.2, 0.4
# The past then counts for so many batches, or so much of itself: in drift, and after a new rule.
DRIFTING_MEMORY, CHANGED_MEMORY = (3.0, 0.25), (0.1, 0.0)
NEWEST_SURPRISE = 0.2  # its part in the running mean


class BatchLesson:
    """Holds a batch until it is due or the stream changes, and then takes many steps on it."""

    def __init__(
        self,
        spec: ModelSpec,
        state: LearnerState,
        held: Held,
        topic: str | None,
        *,
        votes: bool,
        workers: float,
    ) -> None:
        self._spec, self._held, self._topic, self._workers = spec, held, topic, workers
        self._before = copy.copy(state)
        asked = math.ceil((state.batch_size or 0) * spec.noisiness(topic))
        self._due_at = asked or sizes.first_batch(spec, state.fit.encoding, topic)
        # A young model's batches are small, and are looked at more often.
        often = max(self._due_at // 8, spec.slots_for(1200, topic)) if state.fit.precision else None
        self._intake = Intake(spec, state.fit, held, topic, votes=votes, longest=often)
        self._misfits: list[watch.Misfit] = []
        self._windows: list[QualityWindow] = []
        # Only the newest windows are published, so a long batch's later ones wait for its end.
        self._untallied = deque[tuple[Fit, Records, Scored]](maxlen=summary.RECENT_WINDOWS)
        self.is_over = False
        self._plan_stop()

    def is_due(self, *, overdue: bool) -> bool:
        spec, wanted = self._spec, self._due_at
        if overdue:
            wanted = min(wanted, sizes.smallest_batch(spec, self._before.fit, self._topic))
        return self._held.size >= (spec.settings.learning.batch_size or wanted)

    def advance(self, *, closing: bool, final: bool = False) -> Update | None:
        held, new_units = self._held, list[str]()
        closing |= held.size >= self._largest
        newest = held.size - held.stretch_start
        if newest and (closing or held.size == self._intake.stretch_end):
            new_units = self._watch(self._intake.inspect())
            closing |= held.size >= sizes.largest_batch(self._spec, self._intake.fit.encoding)
        surprise = watch.surprise_of(self._before.fit, self._misfits)
        changed = newest if new_units else surprise.slots * (surprise.size > watch.ALARM)
        if surprise.is_new_rule and changed == newest:  # it may have begun late in a long stretch
            changed = min(changed, sizes.stretch(self._spec, self._topic))
        if closing or (changed and not self._spec.settings.learning.batch_size):
            self.is_over = True
            return self._close(surprise, changed, new_units)
        self._plan_stop()
        return None

    def _plan_stop(self) -> None:
        self._largest = sizes.largest_batch(self._spec, self._intake.fit.encoding)
        ends = self._due_at, self._intake.stretch_end, self._largest
        self.stop = min(end for end in ends if end > self._held.size)

    def _watch(self, stretch: Records) -> list[str]:
        """Measures the model on records that are new to it. Returns the numbers in a new unit."""
        spec, fit, records = self._spec, self._intake.fit, self._held.records()
        if fit.precision:
            scored = stretch.scored(fit.encoding, fit.weights)
            if len(self._windows) < summary.RECENT_WINDOWS:
                self._windows += measuring.tallied(spec, fit, stretch, scored)
            else:
                self._untallied.append((fit, stretch, scored))
        if spec.plan.passes > 1:  # the file begins again, which is no change
            return []
        if fit.precision:
            self._misfits.append(watch.misfit_of(fit, stretch, scored))
        self._intake.fit, changed = watch.find_new_units(fit, stretch)
        has_jumped = changed and records.size > stretch.size
        return [] if has_jumped and not watch.has_same_labels(records, stretch.size) else changed

    def _close(self, surprise: watch.Surprise, changed: int, new_units: list[str]) -> Update:
        """`changed` counts the newest slots that show a change. Those before are learned apart."""
        spec, fit, records = self._spec, self._intake.fit, self._held.records()
        memory, size, results = sizes.longest_memory(spec, fit), records.size, list[Result]()
        if 0 < changed / 2 <= size - changed:
            learned = learn(spec, fit, records.part(0, size - changed), memory, self._workers)
            fit, records = learned.model, records.part(size - changed, size)
            results.append(learned.result)
        if new_units:  # only the end of the stretch is surely in the new unit
            fit = watch.in_new_units(fit, new_units)
            records = records.part(records.size - math.ceil(changed / 3), records.size)
            surprise = surprise._replace(is_new_rule=False)  # the unit explains the wrong ranks

        # A flush of a few records shows mostly noise, so it makes the model forget little.
        weight = min(1.0, size / sizes.smallest_batch(spec, self._before.fit, self._topic))
        drift = self._before.drift
        drift += weight * NEWEST_SURPRISE * (min(surprise.size, 2 * watch.ALARM) - drift)
        is_drifting = drift > watch.DRIFTING or surprise.size > watch.ALARM
        if is_drifting:
            batches, kept = CHANGED_MEMORY if surprise.is_new_rule else DRIFTING_MEMORY
            kept = fit.precision * (1 - (1 - kept) * weight**2)
            memory = min(memory, max(batches * sizes.precision_of(fit, records), kept))
        learned = learn(spec, fit, records, memory, self._workers, is_drifting=is_drifting)
        fit, measured = learned.model, (learned.measured, learned.scored, learned.shift)
        for each in self._untallied:
            self._windows += measuring.tallied(spec, *each)
        if not self._before.fit.precision:
            self._windows += measuring.tallied(spec, fit, *measured)

        wanted = max(records.size * GROWTH, self._due_at)
        if is_drifting:
            wanted = records.size * (SHRINKAGE if surprise.size > watch.SURPRISED else WARY_GROWTH)
        wanted = max(wanted, sizes.smallest_batch(spec, fit, self._topic))
        wanted = min(wanted / spec.noisiness(self._topic), sizes.largest_batch(spec, fit.encoding))
        return Update(
            size,
            self._before.stage,
            self._before.step,
            self._topic,
            results=(*results, learned.result),
            batch_size=math.ceil(wanted),
            drift=max(drift, watch.ALARM / 2 * (surprise.size > watch.ALARM) * weight),
            quality=tuple(self._windows[-summary.RECENT_WINDOWS :]),
            scores=measuring.score_window(spec, fit, *measured, learned.optimism),
        )
