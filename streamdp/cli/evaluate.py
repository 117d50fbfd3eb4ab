import logging
from typing import Any

import click

from streamdp.cli.options import ANSWERS, FORMAT, RECORDS, settings_flags
from streamdp.errors import SettingsError

log = logging.getLogger(__name__)

_SHARED = "--model", "--label", "--threshold", "--new-records"


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
# No variable or file sets it: theirs is the budget for learning, and this one is spent besides.
@click.option("--epsilon", metavar="X", help="Noise the figures, so that they may be published.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as for explain --evaluation.")
@click.option(
    "--config", metavar="FILE", envvar="STREAMDP_CONFIG", help="Its [input] and [scoring] are used."
)
@settings_flags([*(flag for flag in (*ANSWERS, *RECORDS) if flag.name in _SHARED), *FORMAT])
def evaluate(files: tuple[str, ...], as_json: bool, config: str | None, **flags: Any) -> None:
    """Judge a model on labelled records. Without --epsilon, the figures are NOT private."""
    from msgspec.structs import replace

    from streamdp import codec
    from streamdp.config import make_scoring_settings, read_toml
    from streamdp.evaluation import job
    from streamdp.evaluation.terminal import as_text
    from streamdp.serving.model_source import fetch_document

    settings, scoring = make_scoring_settings(tables := read_toml(config), **flags)
    if scoring.model is None:
        raise SettingsError("name the model with --model, or under [scoring]")
    label = flags["label"] or tables.get("input", {}).get("label")
    settings = replace(settings, input=replace(settings.input, label=label))
    if flags["epsilon"] is None:
        settings = replace(settings, privacy=replace(settings.privacy, epsilon=None))
    evaluation = job.evaluate(files, fetch_document(scoring.model), settings, scoring.threshold)
    click.echo(codec.encode(evaluation) if as_json else as_text(evaluation))
    if as_json:
        log.info("%s", evaluation.privacy_note)
    if not evaluation.beats_constant:
        log.warning("%s", evaluation.verdict)
