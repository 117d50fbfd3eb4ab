"""The model document: everything that is published about a model. docs/model.md describes it."""

from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.errors import SettingsError
from streamdp.privacy.matrix import Array
from streamdp.schema.changes import Change, plan_after
from streamdp.schema.encoding import Encoding
from streamdp.schema.messages import Training
from streamdp.schema.public_settings import PublicSettings, public_settings
from streamdp.schema.quality import Quality
from streamdp.schema.spec import ModelSpec

DOCUMENT_FORMAT = 3  # the newest


class Guarantee(Struct, frozen=True, omit_defaults=True):
    epsilon: float  # this and `delta` hold for all the records ever used
    delta: float
    unit: Literal["record", "person"]
    private: bool
    max_per_person: int | None
    local: bool
    period_seconds: float | None = None  # with it, `epsilon` and `delta` are for one period
    periods: int | None = None  # in which records were read
    lifetime_epsilon: float | None = None  # of all those together
    lifetime_delta: float | None = None
    lifetime_epsilon_limit: float | None = None
    event_window: int | None = None
    changes: tuple[Change, ...] = ()  # of the settings, oldest first
    epsilon_now: float | None = None  # after a change: the budget that new records get
    delta_now: float | None = None


class Spread(Struct, frozen=True, omit_defaults=True):
    """The noise in the weights and the distribution of the values, both from noisy statistics.

    They explain a model. The only scores that depend on them are those of lost fields.
    """

    percentiles: dict[str, Array] = {}  # of each number or time that was surveyed
    # The rest have one number for each term.
    noise: Array | None = None  # the standard deviation of the term's weights; not of plain steps
    shares: Array | None = None  # the mean of a sparse term that was plainly seen; otherwise 0
    means: Array | None = None  # of the other terms
    # The part of the way from 0 to its best value that each weight has come. For a number's curve,
    # that is of what it adds to the terms before it.
    response: Array | None = None
    gaps: dict[str, float] = {}  # see `Fit.gaps`. Releases 1.0 and 1.1 measured none


class Document(Struct, frozen=True, kw_only=True):
    format: int = 1
    id: str
    step: int
    records: int
    lost: int
    privacy: Guarantee
    quality: Quality | None
    classes: tuple[str, ...]
    terms: list[str]
    weights: Array
    encoder: Encoding
    origin: str | None = None  # the id of the model that this one was warm-started from
    spread: Spread | None = None  # None in a document of release 1.0.0
    settings: PublicSettings | None = None  # None in a document of release 1.0 or 1.1
    training: Training
    offsets: dict[str, int] = {}  # for each stream, the first record that is not yet used

    @property
    def phase(self) -> str:
        return "discovering" if self.training.stage.discovering else "learning"

    @property
    def term_means(self) -> Array:
        """As far as they were measured. Releases 1.0 and 1.1 gave them in the preconditioner."""
        spread, by = self.spread or Spread(), self.training.preconditioner
        means = spread.means if spread.means is not None or by is None else by.mean
        means = np.zeros(self.encoder.size) if means is None else means
        return means if spread.shares is None else np.where(spread.shares, spread.shares, means)

    def with_settings(self, spec: ModelSpec) -> "Document":
        """Complete a document of release 1.0 or 1.1 from the state that holds it."""
        return self if self.settings else replace(self, settings=public_settings(spec))

    def check_threshold(self, threshold: float | None) -> None:
        if threshold is not None and len(self.classes) != 2:
            raise SettingsError(
                f"threshold needs a model of two classes, and this one has {len(self.classes)}"
            )


def guarantee_of(spec: ModelSpec, periods: int, changes: tuple[Change, ...] = ()) -> Guarantee:
    plan = plan_after(changes, spec.plan)
    guarantee = Guarantee(
        plan.stated.epsilon,
        plan.stated.delta,
        "record" if plan.max_per_person is None else "person",
        spec.settings.privacy.seed is None,
        plan.max_per_person,
        spec.local,
        event_window=plan.event_window,
    )
    if changes:
        guarantee = replace(
            guarantee, changes=changes, epsilon_now=plan.epsilon, delta_now=plan.delta
        )
    if plan.period_seconds is None:
        return guarantee
    lifetime = plan.lifetime(periods)
    return replace(
        guarantee,
        period_seconds=plan.period_seconds,
        periods=periods,
        lifetime_epsilon=lifetime.epsilon,
        lifetime_delta=lifetime.delta,
        lifetime_epsilon_limit=plan.lifetime_limit,
    )
