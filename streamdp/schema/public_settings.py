"""The settings that a model document holds, from which its privacy statement is made."""

from typing import Any

import msgspec

from streamdp.schema.layout import LABEL
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings

# Tables as in the TOML file. They stay plain values, so that no later setting can stop a scorer.
PublicSettings = dict[str, dict[str, Any]]

_SECRET = "seed", "warm_start"


def public_settings(spec: ModelSpec) -> PublicSettings:
    """Return those that decide what is done with a record: no seed, password, host or path."""
    privacy, source = spec.fixed.privacy, spec.fixed.input
    label = None if source.label == LABEL else source.label
    roles = {"label": label, "classes": source.classes, "ignore": source.ignore}
    chosen = {
        "privacy": privacy,
        "input": roles | {"format": "reports" if spec.local else None},
        "learning": spec.settings.learning,
    }
    tables = {
        name: {k: v for k, v in table.items() if k not in _SECRET and v not in (None, (), {})}
        for name, table in msgspec.to_builtins(chosen).items()
    }
    declared = {"features": spec.settings.features, "fields": spec.settings.fields}
    return tables | {name: msgspec.to_builtins(kinds) for name, kinds in declared.items() if kinds}


def spec_of(tables: PublicSettings | None) -> ModelSpec | None:
    """Return None if there are none, or if this release cannot tell what they mean."""
    try:
        settings = msgspec.convert(tables or {}, Settings)
        return None if settings.privacy.epsilon is None else ModelSpec(settings)
    except ValueError:
        return None
