"""One evaluation, from its settings to its figures."""

import logging
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from streamdp.errors import SettingsError, StreamdpError
from streamdp.evaluation.exact import exact_figures
from streamdp.evaluation.figures import evaluation_of
from streamdp.evaluation.noisy import noisy_figures, release
from streamdp.evaluation.records import read_outcomes
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.plan import Plan
from streamdp.schema.document import Document
from streamdp.schema.evaluation import Evaluation
from streamdp.schema.public_settings import spec_of
from streamdp.settings import InputSettings, PrivacySettings, Settings

log = logging.getLogger(__name__)


def evaluate(
    paths: Sequence[str], document: Document, settings: Settings, threshold: float | None
) -> Evaluation:
    """It is private if the settings have an epsilon. What they leave out is as the model's."""
    document.check_threshold(threshold)
    own = spec.settings if (spec := spec_of(document.settings)) else Settings()
    reading = _reading(settings.input, own.input, document)
    privacy, plan = PrivacySettings(), None
    if (epsilon := settings.privacy.epsilon) is not None:
        privacy = _identifiers(settings.privacy, own.privacy, document)
        window = sys.maxsize if privacy.event_id else None
        # For so few sums, pure noise is smaller than Gaussian noise.
        plan = Plan(epsilon, 0.0, privacy.max_per_person, event_window=window)
    outcomes = read_outcomes(paths, document, Settings(privacy, reading), threshold, plan)
    if not outcomes.slots:
        raise StreamdpError("the input holds no record")
    figures = noisy_figures(release(outcomes, plan, Entropy())) if plan else exact_figures(outcomes)
    assert reading.label is not None
    return evaluation_of(figures, document, reading.label, outcomes.slots, threshold, plan)


def _reading(given: InputSettings, own: InputSettings, document: Document) -> InputSettings:
    if (label := given.label or own.label) is None:
        raise SettingsError("name the field that holds the label with --label, or under [input]")
    if label in document.encoder.names:
        raise SettingsError(f"{label!r} cannot be the label: it is one of the model's own fields")
    # A model whose classes were not declared also takes -1 for 0.
    are_declared = document.classes != ("0", "1") or own.classes or given.classes
    classes = document.classes if are_declared else None
    return replace(given, label=label, classes=classes, ignore=given.ignore or own.ignore)


def _identifiers(
    given: PrivacySettings, own: PrivacySettings, document: Document
) -> PrivacySettings:
    """The figures protect what the model does: each person, or each event."""
    person = given.person or own.person
    cap = given.max_per_person or document.privacy.max_per_person
    if person is None and document.privacy.unit == "person":
        raise SettingsError("this model protects each person: give a --config that names the field")
    if (person is None) != (cap is None):
        raise SettingsError("person and max_per_person must be set together")
    event_id = given.event_id or own.event_id
    for unit, name in ("person", person), ("event", event_id):
        if name:
            log.info("each %s is protected, so every record needs the field %r", unit, name)
    return PrivacySettings(person=person, max_per_person=cap, event_id=event_id)
