from pathlib import Path
from typing import Any

import click

from streamdp.cli.options import FORMAT, settings_flags
from streamdp.errors import SettingsError


@click.command()
@click.option(
    "--model",
    "source",
    metavar="SOURCE",
    required=True,
    envvar="STREAMDP_MODEL",
    help="A model document, or a daemon's URL.",
)
@click.option("--html", metavar="FILE", help="Also write the model card, a page to sign.")
@click.option("--evaluation", metavar="FILE", help="Put the JSON of `evaluate --json` on the card.")
@click.option(
    "--values",
    metavar="FILE",
    help="Name categories and words from these records. The names are NOT private.",
)
@click.option("--config", metavar="FILE", envvar="STREAMDP_CONFIG", help="Its [input] is used.")
@settings_flags(FORMAT)
def explain(
    source: str,
    html: str | None,
    evaluation: str | None,
    values: str | None,
    config: str | None,
    **flags: Any,
) -> None:
    """Show what a model has learned, and how good it is. It costs no budget."""
    from streamdp.clock import SYSTEM_CLOCK
    from streamdp.config import make_scoring_settings, read_toml
    from streamdp.explain.evaluation_file import load_evaluation
    from streamdp.explain.explanation import explanation_of
    from streamdp.explain.names import Names
    from streamdp.explain.page.document import page
    from streamdp.explain.terminal import print_explanation
    from streamdp.scoring.predictor import parse_document
    from streamdp.serving.model_source import open_source

    if evaluation is not None and html is None:
        raise SettingsError("--evaluation goes on the model card, so it needs --html")
    fetched = open_source(source).fetch_if_changed()
    assert fetched is not None
    document = parse_document(fetched.text)
    inputs = {"--model": source, "--evaluation": evaluation, "--values": values, "--config": config}
    for flag, read in inputs.items():
        if html and read and Path(html).resolve() == Path(read).resolve():
            raise SettingsError(f"--html would overwrite the file of {flag}")
    judged = None if evaluation is None else load_evaluation(evaluation, document)
    settings = make_scoring_settings(read_toml(config), **flags)[0].input
    names = Names(document.encoder, settings)
    if values is not None:
        names.read_file(values, settings)
    explanation = explanation_of(document, names)
    if html is not None:
        card = page(explanation, fetched.text, judged, SYSTEM_CLOCK.time())
        try:
            Path(html).write_text(card, "utf-8")
        except OSError as error:
            raise SettingsError(f"cannot write the page {html}: {error.strerror}") from None
    print_explanation(explanation)
