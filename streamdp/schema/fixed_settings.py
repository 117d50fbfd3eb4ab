"""The settings that a state stores, and that workers must share with their learner.

state/changes.py says which of them may change.
"""

import hashlib

import msgspec
from msgspec.structs import asdict, replace

from streamdp.settings import InputSettings, LearningSettings, Settings


def fixed_settings(settings: Settings, bands: int) -> Settings:
    """Return only the fixed settings. They are stored, so they hold no seed and no password."""
    privacy, source = settings.privacy, settings.input
    seed = None if privacy.seed is None else 0
    return Settings(
        privacy=replace(privacy, seed=seed, event_window=privacy.remembered_slots),
        input=InputSettings(
            label=source.label,
            classes=source.classes,
            ignore=tuple(sorted(source.ignore)),
            format="reports" if source.format == "reports" else "auto",
            multiline=False,  # as every state and every worker's digest has it
        ),
        features=settings.features,
        fields=settings.fields,
        learning=LearningSettings(
            bands=bands,
            intercept=settings.learning.intercept,
            schedule="constant",  # these two as well
            averaging="recent",
        ),
    )


def settings_digest(fixed: Settings) -> str:
    """Hash the fixed settings. Unset ones are left out, so that a release can add settings."""
    plain = msgspec.to_builtins(fixed)
    tables = [plain[name] or {} for name in ("privacy", "input", "learning", "features")]
    tables += [plain["fields"]] * bool(fixed.fields)
    given = [{key: v for key, v in table.items() if v is not None} for table in tables]
    return hashlib.sha256(msgspec.json.encode(given, order="sorted")).hexdigest()[:16]


def differences(fixed: Settings, stored: Settings) -> list[str]:
    """The names of the fixed settings that differ from the stored ones."""
    names = [key for key in ("features", "fields") if getattr(stored, key) != getattr(fixed, key)]
    for table in "privacy", "input", "learning":
        ours = asdict(getattr(fixed, table))
        names += [key for key in ours if getattr(getattr(stored, table), key) != ours[key]]
    # A state may turn to a change stream, or from one, as it may to any other input.
    if fixed.privacy.keys_are_ids != stored.privacy.keys_are_ids:
        names = [name for name in names if name != "event_window"]
    return names
