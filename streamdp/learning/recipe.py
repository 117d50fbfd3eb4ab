"""Settings → the privacy plan, the first encoder, and the defaults that follow from them."""

import hashlib
import math
from functools import cached_property

import msgspec
from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.learning.encoding import (
    TERMS_PER_NUMBER,
    Encoding,
    HashedField,
    ListedField,
    NumberField,
)
from streamdp.learning.optimiser import Pace
from streamdp.limits import MAX_BATCH_SIZE, MAX_FIELDS, MAX_WEIGHTS
from streamdp.privacy.plan import Plan
from streamdp.records.layout import Layout
from streamdp.settings import Bounds, InputSettings, LearningSettings, Settings

BUCKETS = 512
PURE_BUCKETS = 64  # with δ = 0 the noise grows with the number of terms
BANDS = 64
STEP_SIZE = 4.0
# A default batch is large enough for the noise in its mean gradient to be 1/20 of the clip.
SIGNAL_TO_NOISE = 20
SMALLEST_DEFAULT_BATCH = 64
RECORDS_BEFORE_GROWTH, BATCHES_BEFORE_GROWTH = 50_000, 256
GROWTH = 8
LARGEST_GROWN_BATCH = 8192


class Recipe:
    def __init__(self, settings: Settings) -> None:
        privacy, learning = settings.privacy, settings.learning
        assert privacy.epsilon is not None
        self.settings = settings
        self.plan = Plan(
            privacy.epsilon,
            privacy.delta,
            privacy.max_per_person,
            privacy.passes,
            finds_names=settings.features is None and privacy.delta > 0,
            topic_epsilon=privacy.topic_epsilon,
        )
        self.local = settings.input.format == "reports"
        self.classes = settings.input.classes or ("0", "1")
        self.rows = 1 if len(self.classes) == 2 else len(self.classes)
        self.bands = 1 if self.plan.pure or self.local else learning.bands or BANDS
        # Whoever chooses how steps are taken gets exactly those steps.
        choices = learning.step_size, learning.momentum, learning.schedule, learning.averaging
        self.self_tuning = choices == (None, None, "constant", "recent")
        # Workers send rounds of many batches, unless the user has chosen how the model steps.
        plain = (learning.batch_size, learning.l2, learning.radius) == (None, 0, None)
        self.in_rounds = bool(settings.kafka.updates_topic) and self.self_tuning and plain
        self.clip = privacy.clip or 1.0
        self.buckets = PURE_BUCKETS if self.plan.pure else BUCKETS
        self._check_size(self.first_encoding())
        if self.local:
            self._check_local()

    def _check_local(self) -> None:
        features, plan = self.settings.features, self.plan
        if features is None or "number" in features.values():
            raise SettingsError(
                "reports cannot discover anything: declare every feature, numbers as raw or bounded"
            )
        if plan.max_per_person or plan.passes > 1 or plan.topic_epsilon:
            raise SettingsError("reports cannot be combined with a person, passes or topic_epsilon")

    @cached_property
    def report_noise(self) -> float:
        """The least noise in a value of a report that keeps within the stated budget."""
        size = self.rows * self.first_encoding().size
        pure = math.sqrt(size + 1) / self.plan.epsilon
        return 2 * self.clip * (pure if self.plan.pure else min(pure, self.plan.noise_multiplier))

    def layout_for(self, encoding: Encoding) -> Layout:
        source = self.settings.input
        return Layout(
            encoding.columns(),
            source.label,
            source.classes,
            self.settings.privacy.person,
            frozenset(source.ignore),
            list_unknown=self.settings.features is None,
        )

    @cached_property
    def fixed(self) -> Settings:
        """The settings that a state can never change. They hold no seed and no password."""
        privacy, source = self.settings.privacy, self.settings.input
        return Settings(
            privacy=replace(privacy, seed=None if privacy.seed is None else 0),
            input=InputSettings(
                label=source.label,
                classes=source.classes,
                ignore=tuple(sorted(source.ignore)),
                format="reports" if self.local else "auto",
            ),
            features=self.settings.features,
            learning=LearningSettings(bands=self.bands, intercept=self.settings.learning.intercept),
        )

    @cached_property
    def digest(self) -> str:
        """Of the fixed settings. One that is unset is left out, so a release can add settings."""
        fixed = msgspec.to_builtins(self.fixed)
        tables = [fixed[name] or {} for name in ("privacy", "input", "learning", "features")]
        given = [{key: v for key, v in table.items() if v is not None} for table in tables]
        return hashlib.sha256(msgspec.json.encode(given, order="sorted")).hexdigest()[:16]

    def differences(self, stored: Settings) -> str:
        """The names of the fixed settings that differ from the stored ones."""
        names = [] if stored.features == self.fixed.features else ["features"]
        for table in "privacy", "input", "learning":
            ours = msgspec.structs.asdict(getattr(self.fixed, table))
            names += [key for key in ours if getattr(getattr(stored, table), key) != ours[key]]
        return ", ".join(names)

    def first_encoding(self) -> Encoding:
        features = (self.settings.features or {}).items()
        hashed = tuple(HashedField(name) for name, kind in features if kind == "category")
        return Encoding(
            raw=tuple(name for name, kind in features if kind == "raw"),
            numbers=tuple(
                _bounded(name, kind)
                if isinstance(kind, Bounds)
                else NumberField(name, declared=True)
                for name, kind in features
                if kind == "number" or isinstance(kind, Bounds)
            ),
            listed=tuple(ListedField(name, k) for name, k in features if isinstance(k, tuple)),
            hashed=hashed,
            buckets=self.buckets if hashed else 0,
            intercept=self.settings.learning.intercept,
        )

    def room_for_fields(self, encoding: Encoding) -> int:
        """How many more undeclared fields the limits allow."""
        by_weights = (MAX_WEIGHTS // self.rows - self.buckets - 1) // TERMS_PER_NUMBER
        return max(0, min(MAX_FIELDS, by_weights) - len(encoding.names))

    def _check_size(self, encoding: Encoding) -> None:
        if (weights := self.rows * encoding.size) > MAX_WEIGHTS:
            raise SettingsError(
                f"the model would have {weights:,} weights, over the limit of {MAX_WEIGHTS:,}: "
                "use fewer fields or classes"
            )

    def noisiness(self, topic: str | None) -> float:
        """A topic's noise, as a multiple of the noise at the stated ε."""
        return self.plan.for_topic(topic).noise_multiplier / self.plan.noise_multiplier

    def batch_noise(self, encoding: Encoding) -> float:
        """The σ of each value in a sum of gradients that has the whole budget, in clips."""
        spread = math.sqrt(self.rows * encoding.size + 1) if self.plan.pure else 1.0
        return 2 * self.plan.noise_multiplier * spread

    def default_batch_size(self, encoding: Encoding) -> int:
        if self.local:
            size = (SIGNAL_TO_NOISE * self.report_noise / self.clip) ** 2
        else:
            size = SIGNAL_TO_NOISE * self.batch_noise(encoding)
        return min(MAX_BATCH_SIZE, max(SMALLEST_DEFAULT_BATCH, math.ceil(size)))

    def pace(self, encoding: Encoding, records: int) -> Pace:
        learning, usual = self.settings.learning, self.default_batch_size(encoding)
        # On a long stream the batch grows, which is much cheaper for each record.
        grows = self.self_tuning and learning.batch_size is None
        is_long = records >= max(RECORDS_BEFORE_GROWTH, BATCHES_BEFORE_GROWTH * usual)
        growth = max(1, min(GROWTH, LARGEST_GROWN_BATCH // usual)) if grows and is_long else 1
        batch_size = learning.batch_size or usual * growth
        # Whatever the batch, each record moves the weights as far: a smaller batch takes a
        # smaller step, and a grown one makes up with momentum, which stays stable.
        step_size = STEP_SIZE * min(1.0, batch_size / usual) * (1 - (learning.momentum or 0))
        momentum = learning.momentum or 1 - 1 / growth
        return Pace(batch_size, learning.step_size or step_size / self.clip, momentum, growth)

    def topic_batch_size(self, usual: int, topic: str | None) -> int:
        if topic is None or self.settings.learning.batch_size:
            return usual
        return min(MAX_BATCH_SIZE, math.ceil(usual * self.noisiness(topic)))


def _bounded(name: str, bounds: Bounds) -> NumberField:
    half = (bounds.max - bounds.min) / 2
    return NumberField(name, bounds.min + half, half, bounded=True, declared=True)
