"""What both sides of the privacy line derive from the settings: the plan and the model's shape."""

import math
from collections.abc import Iterable
from functools import cached_property

from msgspec.structs import asdict

from streamdp.errors import SettingsError
from streamdp.limits import MAX_BATCH_SIZE, MAX_WEIGHTS
from streamdp.privacy.plan import Plan
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields import KINDS
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.categories import CategoryField
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.words import TagsField, TextField
from streamdp.schema.fixed_settings import fixed_settings, settings_digest
from streamdp.schema.layout import Layout
from streamdp.settings import Feature, Settings
from streamdp.values.notation import notation_for

BUCKETS = 512
PURE_BUCKETS = 64  # with δ = 0 the noise grows with the number of terms
MOST_ITEM_WEIGHTS, FEWEST_ITEM_BUCKETS = 4096, 64  # of tags, with many classes
MOST_OWN_WEIGHTS = 16_384  # in the buckets of all categories
BANDS = 64  # how many plain steps share their noise
USUAL_NOISE = 4.6  # the multiplier at ε = 1 and δ = 1e-6
PURE_NOISE = 25  # pure shares add up in ε and not in its square, so a small share is far noisier
LEAST_NOISE = 0.25  # below it, the chance of which records came outweighs the noise
SMALLEST_BATCH = 400  # at the usual noise. Smaller ones do better by plain steps


class ModelSpec:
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
            period_seconds=privacy.per,
            lifetime_limit=privacy.lifetime_epsilon,
            event_window=privacy.remembered_slots,
        )
        self.local = settings.input.format == "reports"
        self.classes = settings.input.classes or ("0", "1")
        self.rows = 1 if len(self.classes) == 2 else len(self.classes)  # of the weights
        self.bands = 1 if self.plan.pure or self.local else learning.bands or BANDS
        asked = learning.batch_size or learning.max_batch_size or MAX_BATCH_SIZE
        is_small = (
            asked < min(self.slots_for(SMALLEST_BATCH), MAX_BATCH_SIZE) and not learning.steps
        )
        # Whether each batch gives one plain step, and not many.
        self.plain = self.plan.pure or self.local or learning.chooses_steps or is_small
        self.clip = privacy.clip or 1.0
        self.buckets = PURE_BUCKETS if self.plan.pure else BUCKETS
        self.fixed = fixed_settings(settings, self.bands)
        self.digest = settings_digest(self.fixed)
        self.declared = Encoding(self._declare(settings.features), learning.intercept)
        self.overrides = Encoding(self._declare(settings.fields))  # of discovery's verdicts
        # Whether anything about the fields is left to find, beside plain steps.
        self.discovers = settings.features is None or bool(self.declared.names_to_scale)
        self._check()

    def new_field(self, name: str, feature: Feature) -> list[Field]:
        """Return the field that a setting declares, and those that are derived from it."""
        buckets = self.buckets
        if feature in (TagsField.word, TextField.word):
            buckets = max(FEWEST_ITEM_BUCKETS, min(buckets, MOST_ITEM_WEIGHTS // self.rows))
        (field,) = filter(None, (kind.declare(name, feature, buckets) for kind in KINDS))
        return [field, *field.companions()]

    def with_own_buckets(self, new: Iterable[Field], beside: Encoding) -> list[Field]:
        """New categories get buckets of their own while there is room, unless steps are plain."""
        taken = sum(field.buckets for field in beside.of(CategoryField))
        room = min(MOST_OWN_WEIGHTS // self.rows - taken, MAX_WEIGHTS // self.rows - beside.size)
        fields = []
        for field in new:
            is_category = type(field) is HashedField and not (field.text_only or field.muted)
            has_room = is_category and self.buckets <= room and not self.plain
            room -= self.buckets * has_room
            fields.append(CategoryField(**asdict(field), any_case=True) if has_room else field)
        return fields

    def _declare(self, features: dict[str, Feature] | None) -> list[Field]:
        return [field for each in (features or {}).items() for field in self.new_field(*each)]

    def _check(self) -> None:
        if (weights := self.rows * max(self.declared.size, self.overrides.size)) > MAX_WEIGHTS:
            raise SettingsError(
                f"the model would have {weights:,} weights, over the limit of {MAX_WEIGHTS:,}: "
                "use fewer fields or classes"
            )
        if not self.local:
            return
        if self.settings.features is None or self.declared.names_to_scale:
            raise SettingsError(
                "reports cannot discover anything: declare every feature, numbers as raw or "
                "bounded, and no datetime"
            )
        if self.plan.counts_keys or self.plan.passes > 1 or self.plan.topic_epsilon:
            raise SettingsError(
                "reports cannot be combined with a person, passes, topic_epsilon or event_id"
            )

    def layout_for(self, encoding: Encoding, probes: Iterable[Field] = ()) -> Layout:
        source = self.settings.input
        return Layout(
            (*encoding.read_fields, *probes),
            source.label,
            source.classes,
            self.settings.privacy.person,
            frozenset(source.ignore),
            list_unknown=self.settings.features is None,
            notation=notation_for(encoding.reading, source),
            event_id=self.settings.privacy.event_id,
        )

    @cached_property
    def report_noise(self) -> float:
        """The least standard deviation of a local report's noise that the budget allows."""
        pure = math.sqrt(self.rows * self.declared.size + 1) / self.plan.epsilon
        return 2 * self.clip * (pure if self.plan.pure else min(pure, self.plan.noise_multiplier))

    def noisiness(self, topic: str | None) -> float:
        """A topic's noise, as a multiple of the noise at the stated ε."""
        return self.plan.for_topic(topic).noise_multiplier / self.plan.noise_multiplier

    def slots_for(self, usual: int, topic: str | None = None) -> int:
        """The slots that tell as much under this budget as `usual` do at ε = 1 and δ = 1e-6."""
        noise = self.plan.for_topic(topic).noise_multiplier * (PURE_NOISE if self.plan.pure else 1)
        return min(MAX_BATCH_SIZE, math.ceil(usual * max(noise / USUAL_NOISE, LEAST_NOISE)))
