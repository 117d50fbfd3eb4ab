"""What the learner has seen of its stream: whether to step, how far, and how long to remember."""

import math

from msgspec import Struct

from streamdp.schema.messages import FEEDBACK_COLUMNS, Window
from streamdp.training.optimiser import RECENT_STEPS, REMEMBERED_RECORDS

CHANGE, PRESENCE = 4.0, 2.5  # in standard deviations: a rate has changed, or is above zero
USABLE_MEMORY, CURVATURE_MEMORY, DRIFT_MEMORY = 0.97, 0.85, 0.9
LEAST_SLOTS_PER_NOISE = 10
REVERSAL_MEMORY, MOST_REVERSALS = 0.98, 2.5
SHORT_RUN = 64  # batches
FIRST_CURVATURE = 0.6  # about that of a balanced label that is learned fairly well
USUAL_WORST_ERROR = 0.7  # by which a record's gradient is divided
# The newest iterate's weight in the average: for each unit of drift above 1, and at the most.
FOLLOWING, MOST_FOLLOWING = 0.3, 0.4
DRIFT_ENDS, LARGEST_DRIFT = 0.75, 4.0  # drift scores
LEAST_CURVATURE_TO_FOLLOW = 0.2  # with a rarer label, a short memory would hold little but noise


class Rate(Struct, frozen=True):
    """A noisy total for each slot, pooled over windows until it plainly changes."""

    total: float = 0.0
    variance: float = 0.0
    slots: float = 0.0

    @property
    def value(self) -> float:
        return self.total / self.slots

    @property
    def std(self) -> float:
        return math.sqrt(self.variance) / self.slots

    def change_to(self, newest: "Rate") -> int:
        """1 for a plain rise, −1 for a plain fall, and otherwise 0."""
        if not self.slots:
            return 0
        rise, bar = newest.value - self.value, CHANGE * math.hypot(newest.std, self.std)
        return (rise > bar) - (rise < -bar)

    def joined(self, newest: "Rate", memory: float, *, may_jump: bool) -> "Rate":
        if may_jump and self.change_to(newest):
            return newest
        return Rate(
            memory * self.total + newest.total,
            memory**2 * self.variance + newest.variance,
            memory * self.slots + newest.slots,
        )


class Pace(Struct, rename={"drift_score": "unrest"}):
    usable: Rate = Rate()
    curvature: Rate = Rate()
    short: Window | None = None  # the windows of short runs, until they tell enough together
    last_change: int = 0  # of the usable rate
    reversals: float = 0.0  # how often it has lately changed one way, and then the other
    age: float = 0.0  # the slots that were learned from, since the concept last changed
    restarts: int = 0  # during those slots
    # How far the iterate has lately been from the average, over what noise explains.
    drift_score: float = 0.0
    shifting: bool = False  # the last survey found that the numbers' means had moved
    drifting: bool = False
    catching_up: bool = False  # with a field that is new, or has changed
    was_paused: bool = False  # before the last window

    @classmethod
    def after(cls, records: int) -> "Pace":
        """For a model that has learned from so many records, at a pace that is not known."""
        return cls(age=float(min(records, RECENT_STEPS * REMEMBERED_RECORDS)))

    @property
    def paused(self) -> bool:
        """No record is usable, as far as can be told, so a step would add nothing but noise."""
        # A long flood gives noise many chances to end a pause, so that takes more evidence.
        bar = CHANGE if self.was_paused else PRESENCE
        return bool(self.usable.slots) and self.usable.value < min(0.5, bar * self.usable.std)

    @property
    def usable_share(self) -> float:
        """1, unless it is plainly less."""
        if not self.usable.slots or self.usable.value + PRESENCE * self.usable.std >= 1:
            return 1.0
        return max(self.usable.value, self.usable.std)

    @property
    def upper_curvature(self) -> float:
        """The curvature for each slot, on the high side. A rare label makes it small."""
        if not self.curvature.slots:
            return FIRST_CURVATURE
        return min(1.0, max(0.0, self.curvature.value) + self.curvature.std)

    def restarts_often(self, batch_size: int) -> bool:
        return self.restarts * SHORT_RUN * batch_size > self.age

    def curvature_of(self, rows: int) -> float:
        """For each slot and each row of the weights, along a term that fills the record's row."""
        return (
            self.upper_curvature / 2
            if rows == 1
            else self.upper_curvature / USUAL_WORST_ERROR / rows
        )

    def squared_error(self, rows: int) -> float:
        """Likewise. For a calibrated model it is the curvature, scaled once more."""
        return self.curvature_of(rows) / USUAL_WORST_ERROR

    def newest_weight(self, slots: int) -> float:
        """In the average, of the iterate after so many more slots."""
        following = MOST_FOLLOWING if self.drifting else FOLLOWING * (self.drift_score - 1)
        return max(slots / (slots + self.age / RECENT_STEPS), min(MOST_FOLLOWING, following))

    def note(self, window: Window) -> None:
        feedback = self.short = window.after(self.short)
        if feedback.records < LEAST_SLOTS_PER_NOISE * feedback.sums.std:
            return
        self.short, self.was_paused = None, self.paused
        totals = feedback.sums.values.tolist()
        usable, curvature = (
            Rate(total, (feedback.sums.std / weight) ** 2, float(feedback.records))
            for total, weight in zip(totals, FEEDBACK_COLUMNS.values(), strict=True)
        )
        change = self.usable.change_to(usable)
        self.reversals = REVERSAL_MEMORY * self.reversals + (change * self.last_change < 0)
        self.last_change = change or self.last_change
        # Workers or topics that differ take turns, and then only their mean tells anything.
        alike = self.reversals < MOST_REVERSALS
        self.usable = self.usable.joined(usable, USABLE_MEMORY, may_jump=alike)
        if not self.paused:
            self.curvature = self.curvature.joined(curvature, CURVATURE_MEMORY, may_jump=alike)

    def note_step(self, slots: int, drift_score: float, *, restarted: bool) -> None:
        self.age += slots
        self.restarts += restarted
        self.drift_score = DRIFT_MEMORY * self.drift_score + (1 - DRIFT_MEMORY) * min(
            drift_score, LARGEST_DRIFT
        )
        # A high score also comes of plain progress, and shifting alone of a field such as a date.
        is_far = self.drift_score > (DRIFT_ENDS if self.drifting else 1)
        begins = self.shifting and self.upper_curvature > LEAST_CURVATURE_TO_FOLLOW
        self.drifting = is_far and (begins or self.drifting)

    def expect_usable_records(self) -> None:
        """Everyone has a new cap, and may have used it up before a window could tell."""
        if self.paused or self.usable_share < 1:
            self.usable, self.curvature, self.short, self.was_paused = Rate(), Rate(), None, False

    def forget_all_but(self, slots: float) -> None:
        if self.age > slots:
            self.age, self.restarts = float(slots), 0
