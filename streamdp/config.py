"""Plain values from flags, TOML or keyword arguments → checked, frozen settings."""

import codecs
import difflib
import math
import re
import tomllib
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from streamdp.durations import seconds_in
from streamdp.errors import SettingsError
from streamdp.limits import MAX_CLASSES, MAX_FIELDS
from streamdp.schema.fields import KINDS
from streamdp.settings import (
    USUAL_EVENT_WINDOW,
    Bounds,
    Feature,
    InputSettings,
    KafkaSettings,
    ScoringSettings,
    Settings,
)
from streamdp.values.scalars import NUMERAL, match_key, padded_key

Tables = dict[str, dict[str, Any]]

DECLARATIONS = "features", "fields"
TABLE_TYPES = {
    name: kind for name, kind in typing.get_type_hints(Settings).items() if name not in DECLARATIONS
} | {"scoring": ScoringSettings}
TABLE_OF_KEY = {key: name for name, kind in TABLE_TYPES.items() for key in kind.__struct_fields__}
_SHIFTING_ENCODINGS = re.compile("iso2022|^hz$|utf-7|escape|idna|punycode")
_NEEDS = {"per": "person", "lifetime_epsilon": "per"}
ANSWER_KEYS = "prediction", "probabilities", "error", "model", "missing"
REASON_KEYS = "reasons", "other", "baseline"
FEATURE_WORDS = [kind.word for kind in KINDS if kind.word]


def read_toml(path: str | Path | None) -> Tables:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig")) if path else {}
    except OSError as error:
        raise SettingsError(f"cannot read the settings file {path}: {error.strerror}") from None
    except ValueError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None


def make_settings(tables: Tables | None = None, /, **overrides: Any) -> Settings:
    """`overrides` are keys of any table, `features` or `fields`. They win, unless they are None."""
    settings, _ = _combine(tables or {}, overrides)
    _check_together(settings)
    if not _has_row_keys(settings):
        return settings
    window = settings.privacy.event_window or USUAL_EVENT_WINDOW
    return replace(settings, privacy=replace(settings.privacy, event_window=window))


def _has_row_keys(settings: Settings) -> bool:
    """Whether it reads a change stream, in which only a message's key shows a row sent again."""
    kafka, source = settings.kafka, settings.input
    told = settings.privacy.event_id or source.new_records or source.format == "reports"
    return bool(kafka.servers and (kafka.debezium or kafka.connect_json) and not told)


def for_files(settings: Settings) -> Settings:
    """Set aside what describes a topic, so that one file of settings serves for both."""
    privacy = settings.privacy
    if privacy.keys_are_ids:  # a file has no message keys
        privacy = replace(privacy, event_window=None)
    return replace(settings, privacy=privacy, input=_of_files(settings), kafka=KafkaSettings())


def refuse_idle_properties(kafka: KafkaSettings) -> None:
    """Without a broker to connect to, no client would ever see them."""
    given = [*filter(kafka.properties.get, kafka.properties), kafka.properties_file]
    if not kafka.servers and (names := ", ".join(map(repr, filter(None, given)))):
        raise SettingsError(f"Kafka properties need --kafka HOSTS. Add that, or remove {names}")


def _of_files(settings: Settings) -> InputSettings:
    is_of_topic = settings.kafka.servers and settings.input.format in ("avro", "jsonl")
    return replace(settings.input, format="auto") if is_of_topic else settings.input


def make_scoring_settings(
    tables: Tables, /, *, reads_files: bool = True, **overrides: Any
) -> tuple[Settings, ScoringSettings]:
    """For scoring, which needs no budget and no label."""
    settings, scoring = _combine(tables, overrides)
    keys = ANSWER_KEYS + (REASON_KEYS if scoring.reasons else ())
    if taken := [name for name in scoring.keep if name in keys]:
        raise SettingsError(f"keep cannot name {taken[0]!r}: an answer has that key already")
    unlabelled = replace(_of_files(settings) if reads_files else settings.input, label=None)
    return replace(settings, input=unlabelled), scoring


def _combine(tables: Tables, overrides: dict[str, Any]) -> tuple[Settings, ScoringSettings]:
    tables = dict(tables)
    features = tables.pop("features", None)
    if (declared := overrides.pop("features", None)) is not None:
        features = declared
    fields = _kinds("fields", tables.pop("fields", {}))
    fields |= _kinds("fields", overrides.pop("fields", None) or {})
    _check_keys(tables)
    merged = {name: dict(tables.get(name, {})) for name in TABLE_TYPES}
    for key, value in overrides.items():
        table = merged[TABLE_OF_KEY[key]]
        if isinstance(value, dict) and isinstance(table.get(key), dict):
            table[key] = table[key] | value
        elif value is not None:
            table[key] = value
    if "servers" in merged["kafka"]:
        merged["kafka"].setdefault("from_beginning", None)
    scoring = _table("scoring", merged.pop("scoring"))
    settings = Settings(
        features=None if features is None else _kinds("features", features),
        fields=fields or None,
        **{name: _table(name, values) for name, values in merged.items()},
    )
    _check_encoding(settings.input.encoding or "utf-8")
    return settings, scoring


def _check_encoding(name: str) -> None:
    try:
        b"\n".decode(name, "replace")
    except (LookupError, ValueError):
        raise SettingsError(f"unknown encoding {name!r}; give one such as cp1251") from None
    if _SHIFTING_ENCODINGS.search(codecs.lookup(name).name):
        raise SettingsError(
            f"in {name}, one record can change how the next is read; convert the input to UTF-8"
        )


def _suggest(word: str, choices: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def _check_keys(tables: Tables) -> None:
    for name, table in tables.items():
        if name in TABLE_OF_KEY:
            raise SettingsError(f"the setting {name!r} belongs under [{TABLE_OF_KEY[name]}]")
        if name not in TABLE_TYPES:
            choices = [*TABLE_TYPES, *DECLARATIONS, *TABLE_OF_KEY]
            raise SettingsError(f"unknown setting {name!r}{_suggest(name, choices)}")
        if not isinstance(table, dict):
            raise SettingsError(f"{name!r} must be a table: [{name}]")
        for key in table:
            if key not in TABLE_OF_KEY:
                raise SettingsError(f"unknown setting {name}.{key}{_suggest(key, TABLE_OF_KEY)}")
            if TABLE_OF_KEY[key] != name:
                raise SettingsError(f"the setting {key!r} belongs under [{TABLE_OF_KEY[key]}]")


def _table(name: str, values: dict[str, Any]) -> Any:
    hints = typing.get_type_hints(TABLE_TYPES[name], include_extras=True)
    converted = {}
    for key, value in values.items():
        try:
            value = _tidy(key, value)
            value = _numeral(value) if _takes_float(hints[key]) else value
            converted[key] = msgspec.convert(value, hints[key], strict=False)
        except msgspec.ValidationError as error:
            raise SettingsError(f"bad value for {key}: {_explain(hints[key], error)}") from None
    return TABLE_TYPES[name](**converted)


def _tidy(key: str, value: Any) -> Any:
    """Accept the spellings that TOML, a shell and NumPy make natural."""
    if key == "classes" and isinstance(value, list | tuple):
        return [_text(item) for item in value]
    if key == "properties" and isinstance(value, dict):
        return {name: _text(item) for name, item in _flatten(value)}
    if key == "topic_epsilon" and isinstance(value, dict):
        return {topic: _numeral(epsilon) for topic, epsilon in _flatten(value)}
    if key == "per":
        return seconds_in(key, value)
    if key == "listen":
        return str(value)
    return value.item() if getattr(value, "shape", None) == () else value


def _takes_float(hint: Any) -> bool:
    return hint is float or any(map(_takes_float, typing.get_args(hint)))


def _numeral(value: Any) -> Any:
    """People type .5, 1. and +1, which are no numbers in JSON."""
    return float(value) if isinstance(value, str) and NUMERAL.fullmatch(value.strip()) else value


def _explain(hint: Any, error: msgspec.ValidationError) -> str:
    for option in (hint, *typing.get_args(hint)):
        if typing.get_origin(option) is typing.Literal:
            return "choose one of " + ", ".join(map(repr, typing.get_args(option)))
    text = str(error).replace(" | null", "").replace("`", "").replace("Expected", "expected")
    text = re.sub(r"\bfloat\b", "a number", re.sub(r"\bint\b", "a whole number", text))
    return re.sub(r"\bstr\b", "text", text).replace("array", "a list")


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def _flatten(table: Mapping[Any, Any], stops: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `a.b = 1` as a nested table. One with a key of `stops` is a value."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value and value.keys().isdisjoint(stops):
            yield from ((f"{key}.{name}", item) for name, item in _flatten(value, stops))
        else:
            yield str(key), value


def _kinds(key: str, table: Any) -> dict[str, Feature]:
    if not isinstance(table, Mapping) or not (key == "features") <= len(table) <= MAX_FIELDS:
        raise SettingsError(f"{key} must map 1 to {MAX_FIELDS} field names to their kinds")
    return {name: _feature(name, value) for name, value in _flatten(table, ("min", "max"))}


def _feature(name: str, value: Any) -> Feature:
    if isinstance(value, str) and value in FEATURE_WORDS:
        return value
    if isinstance(value, list | tuple) and value:
        return _distinct(f"the categories of {name!r}", tuple(map(_text, value)), padded_key)
    if isinstance(value, Mapping) and value.keys() == {"min", "max"}:
        try:
            bounds = Bounds(min=float(value["min"]), max=float(value["max"]))
        except (TypeError, ValueError):
            raise SettingsError(f"min and max of {name!r} must be numbers") from None
        if not 0 < (bounds.max - bounds.min) / 2 < math.inf:
            raise SettingsError(f"the bounds of {name!r} must be finite, with min below max")
        return bounds
    words = ", ".join(f'"{word}"' for word in FEATURE_WORDS)
    raise SettingsError(
        f"the kind of {name!r} must be {words}, a list of categories "
        f"or {{min = …, max = …}}{_suggest(str(value), FEATURE_WORDS)}"
    )


def _distinct(
    what: str, values: tuple[str, ...], key: Callable[[str], str] = match_key
) -> tuple[str, ...]:
    if "" in values or len(set(map(key, values))) < len(values):
        raise SettingsError(f"{what} must be distinct and not empty")
    return values


def _check_together(settings: Settings) -> None:
    privacy, source = settings.privacy, settings.input
    features = settings.features or settings.fields or {}
    if settings.features and settings.fields:
        raise SettingsError(
            "features lists every field, so move those of --field or [fields] there"
        )
    if privacy.epsilon is None:
        raise SettingsError("epsilon has no default: set it with --epsilon or under [privacy]")
    if source.classes is not None:
        if not 2 <= len(source.classes) <= MAX_CLASSES:
            raise SettingsError(f"classes must list 2 to {MAX_CLASSES} values, such as 0,1")
        _distinct("classes", source.classes)
    if (privacy.person is None) != (privacy.max_per_person is None):
        raise SettingsError("person and max_per_person must be set together")
    for setting, needed in _NEEDS.items():
        if getattr(privacy, setting) is not None and getattr(privacy, needed) is None:
            raise SettingsError(f"{setting} needs {needed}, which is not set")
    if privacy.keys_are_ids and not _has_row_keys(settings):
        raise SettingsError("event_window needs event_id, which is not set")
    roles = {"label": source.label, "person": privacy.person, "event id": privacy.event_id}
    for (earlier, one), (role, other) in combinations(roles.items(), 2):
        if one is not None and one == other:
            raise SettingsError(f"the {role} field cannot be the {earlier}")
    for role, name in roles.items():
        if name in features:
            raise SettingsError(f"the {role} field {name!r} cannot also be a feature")
    if both := sorted(features.keys() & source.ignore):
        raise SettingsError(f"{both[0]!r} is both a feature and ignored")
    learning = settings.learning
    is_plain = privacy.delta == 0 or learning.chooses_steps or settings.input.format == "reports"
    if is_plain and (learning.steps or 1) > 1:
        raise SettingsError(
            "steps must be 1 with delta = 0, with reports, and with step_size, schedule, momentum, "
            "averaging or bands: each batch then gives one plain step"
        )
    if (learning.batch_size or 0) > (learning.max_batch_size or math.inf):
        raise SettingsError("batch_size is above max_batch_size: set only one of them")
    if privacy.delta == 0 and (learning.bands or 1) > 1:
        raise SettingsError("correlated noise needs delta above 0: set bands = 1")
    if privacy.quality_share > 0.5:
        raise SettingsError("quality_share must be at most 0.5")
    if unread := sorted(privacy.topic_epsilon.keys() - settings.kafka.topics):
        raise SettingsError(f"topic_epsilon names {unread[0]!r}, which is not among the topics")
