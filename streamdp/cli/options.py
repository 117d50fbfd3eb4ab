"""Flags that stand for settings. Flags beat STREAMDP_* variables, which beat the TOML file."""

import difflib
import os
import tomllib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from streamdp.errors import SettingsError

if TYPE_CHECKING:
    from streamdp.settings import Settings

Command = TypeVar("Command", bound=Callable[..., Any])


class Flag(NamedTuple):
    name: str
    metavar: str | None  # None for a switch; "A,B" for a list; "K=V" for pairs
    help: str
    key: str | None = None  # the setting, if it is not named like the flag
    off: str | None = None  # the opposite of a switch

    @property
    def variable(self) -> str:
        return "STREAMDP_" + self.name.lstrip("-").replace("-", "_").upper()


PRIVACY = [
    Flag("--config", "FILE", "A TOML file of settings."),
    Flag("--epsilon", "X", "The privacy budget. It has no default."),
    Flag("--delta", "X", "Default 1e-8. 0 selects pure DP, the 2013 method."),
    Flag("--person", "FIELD", "Protect each person, who is named by this field."),
    Flag("--max-per-person", "K", "How many of one person's records count."),
    Flag("--per", "DURATION", "The cap and epsilon hold for each period this long, such as 30d."),
    Flag("--lifetime-epsilon", "X", "With --per: stop learning before all periods cost more."),
    Flag("--passes", "N", "Read a file N times, dividing the budget."),
    Flag("--classes", "A,B", "The label's values. Of two, the second is the positive one."),
    Flag("--batch-size", "N", "Fix the records in a batch. Default: chosen as the stream goes."),
    Flag("--max-batch-size", "N", "The largest batch to choose. Smaller is fresher, and noisier."),
    Flag("--steps", "N", "Noisy steps on each batch. Default: by its size."),
]
FORMAT = [
    Flag("--format", "NAME", "auto (default), jsonl, csv, tsv, avro or reports."),
    Flag("--columns", "A,B", "Column names, for CSV without a header."),
    Flag("--delimiter", "CHAR", "Between CSV cells. Default: as in the header."),
    Flag("--decimal", "CHAR", "The decimal mark: '.' or ','."),
    Flag("--date-order", "dmy|mdy", "How to read 01/02/2024. Default: as each field shows."),
    Flag("--encoding", "NAME", "Of a file, such as cp1251. Default: UTF-8."),
    Flag("--escape", "backslash", 'A quote inside a CSV cell is written \\", as Spark does.'),
    Flag(
        "--multiline", None, "Quoted CSV cells may hold line breaks. Default.", off="--no-multiline"
    ),
]
RECORDS = [
    Flag("--label", "FIELD", "The field to predict."),
    Flag("--ignore", "A,B", "Fields to leave out, such as ids."),
    Flag("--event-id", "FIELD", "An event whose id, in this field, comes again counts once."),
    Flag("--event-window", "N", "Remember an id for N further records. Default 1000000."),
    Flag("--new-records", None, "The input only looks like a used one: use all of it."),
    Flag("--seed", "N", "Repeatable, and NOT private."),
    Flag("--field", "NAME=KIND", "Declare one field's kind. May be repeated.", "fields"),
]
KAFKA = [
    Flag("--kafka", "HOSTS", "Bootstrap servers.", "servers"),
    Flag("--topic", "A,B", "Topics of records.", "topics"),
    Flag("--topic-epsilon", "K=V", "A smaller epsilon for one topic. May be repeated."),
    Flag("--group", "NAME", "The consumer group."),
    Flag("--from-beginning", None, "With no stored offset, start at the oldest record."),
    Flag("--model-topic", "NAME", "A compacted topic for the models."),
    Flag("--updates-topic", "NAME", "Where workers write noisy sums, and run reads them."),
    Flag("--kafka-client", "NAME", "kafka-python (default), or the faster confluent."),
    Flag("-X", "K=V", "A Kafka client property. May be repeated.", "properties"),
    Flag("--properties-file", "FILE", "A client.properties file."),
    Flag("--schema-registry", "URL", "Where Avro schemas are fetched. Commas may join several."),
    Flag("--connect-json", None, "Learn from the payload of Kafka Connect's JSON with a schema."),
    Flag("--debezium", None, "Learn from the created rows of Debezium envelopes."),
    Flag("--snapshot-below", "OFFSET", "Also learn from Debezium snapshot reads below this."),
    Flag("--accept-new-log", "A,B", "Go on after a topic was made again or truncated."),
]
RUNNING = [
    Flag("--listen", "HOST:PORT", "Serve HTTP. A bare port binds to loopback."),
    Flag(
        "--token-file", "FILE", "HTTP requests, but for probes, need a bearer token in this file."
    ),
    Flag("--flush-after", "SECONDS", "Use a partial batch once the stream is this quiet."),
]
PUBLISHING = [
    Flag("--state", "DIR", "Durable state. DIR/model.json is the newest model."),
    Flag("--warm-start", "DIR", "Begin from an old state's model, or a model's file."),
    Flag("--publish-interval", "SECONDS", "The least time between publications. Default 1."),
    Flag("--stdout", "last|all|none", "Which models are printed. Default last."),
]
ANSWERS = [
    Flag("--model", "SOURCE", "A model document: a file, or the URL of a daemon."),
    Flag("--threshold", "P", "Predict the positive class from this probability up."),
    Flag("--keep", "A,B", "Copy these fields, such as an id, into each answer."),
    Flag("--reasons", "N", "Name the N fields that move each score the most."),
]
SCORED_TOPICS = [
    Flag("--model-group", "NAME", "Whose models to follow, if several learners share the topic."),
    Flag("--output-topic", "NAME", "Score --topic into this one."),
]
# All those of `run`.
EVERY_FLAG = [*PRIVACY, *RECORDS, *FORMAT, *PUBLISHING, *RUNNING, *KAFKA]


def settings_flags(flags: list[Flag]) -> Callable[[Command], Command]:
    """Return a decorator that adds these flags to a command. An unset flag is passed as None."""

    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            key = flag.key or flag.name.lstrip("-").replace("-", "_")
            reader = _READERS.get(flag.metavar or "")
            kind: dict[str, Any] = {"is_flag": True, "default": None}
            if flag.metavar:
                kind = {"metavar": flag.metavar, "multiple": bool(reader), "callback": reader}
                kind["type"] = _WholeText() if flag.metavar == "A,B" else str
            names = f"{flag.name}/{flag.off}" if flag.off else flag.name
            option = click.option(names, key, envvar=flag.variable, help=flag.help, **kind)
            command = option(command)
        return command

    return decorate


class _WholeText(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return [rv]  # a class or a field's name may hold spaces


def _read_list(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    return [item.strip() for text in given for item in text.split(",")] or None


def _read_pairs(_: click.Context, flag: click.Parameter, given: tuple[str, ...]) -> Any:
    if not all("=" in pair for pair in given):
        raise SettingsError(f"{flag.opts[0]} takes KEY=VALUE")
    return dict(pair.split("=", 1) for pair in given) or None


def _read_kinds(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    """Parse NAME=KIND pairs. A kind is a word, or a list or bounds as in TOML."""
    kinds = {}
    for pair in given:
        name, equals, kind = map(str.strip, pair.partition("="))
        if not (name and equals):
            raise SettingsError("--field takes NAME=KIND, such as zip=category")
        try:
            kinds[name] = tomllib.loads(f"kind = {kind}")["kind"]
        except ValueError:
            kinds[name] = kind
    return kinds or None


_READERS = {"A,B": _read_list, "K=V": _read_pairs, "NAME=KIND": _read_kinds}


def load_settings(config: str | None = None, **flags: Any) -> "Settings":
    from streamdp.config import make_settings, read_toml

    refuse_misspelt_variables()
    return make_settings(read_toml(config), **flags)


def refuse_misspelt_variables() -> None:
    # Others are let be: Kubernetes and secrets add STREAMDP_* variables of their own.
    flags = [*EVERY_FLAG, *ANSWERS, *SCORED_TOPICS]
    known = [flag.variable.removeprefix("STREAMDP_") for flag in flags]
    for variable in os.environ:
        name = variable.removeprefix("STREAMDP_")
        if name != variable and name not in known:
            for nearest in difflib.get_close_matches(name, known, n=1, cutoff=0.8):
                raise SettingsError(
                    f"unknown variable {variable}; did you mean STREAMDP_{nearest}?"
                )
