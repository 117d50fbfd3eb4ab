from typing import Any

import click

from streamdp.cli.options import (
    ANSWERS,
    EVERY_FLAG,
    SCORED_TOPICS,
    Flag,
    refuse_misspelt_variables,
    settings_flags,
)
from streamdp.cli.signals import on_stop_signal, stoppable

# The learner's flags that a scorer has too, and their help where it differs.
_SHARED = {
    "--listen": None,
    "--token-file": None,
    "--config": None,
    "--kafka": None,
    "--model-topic": "Follow the models in this topic, instead of --model.",
    "--topic": "Topics of records to score.",
    "--group": "The scorers' own consumer group. Never a learner's.",
    "--from-beginning": None,
    "--kafka-client": None,
    "-X": None,
    "--properties-file": None,
    "--format": "Of --topic: auto (default), jsonl, avro, csv or tsv.",
    "--columns": "Column names, for a topic of CSV lines.",
    "--delimiter": "Between CSV cells. Default: a comma.",
    "--decimal": None,
    "--date-order": None,
    "--schema-registry": None,
    "--connect-json": "Score the payload of Kafka Connect's JSON with a schema.",
    "--debezium": "Score the created rows of Debezium envelopes.",
    "--snapshot-below": "Also score Debezium snapshot reads below this.",
}


def _shared_flags() -> list[Flag]:
    flags = {flag.name: flag for flag in EVERY_FLAG}
    return [flags[name]._replace(help=text or flags[name].help) for name, text in _SHARED.items()]


@click.command()
@settings_flags([*ANSWERS, *_shared_flags(), *SCORED_TOPICS])
def serve(config: str | None, **flags: Any) -> None:
    """Follow a published model, and score requests or a topic with it."""
    with stoppable():
        from streamdp.config import read_toml
        from streamdp.serving.checks import scorer_settings
        from streamdp.serving.job import run_scorer

        refuse_misspelt_variables()
        settings, scoring = scorer_settings(read_toml(config), **flags)
        run_scorer(settings, scoring, on_stop_signal)
