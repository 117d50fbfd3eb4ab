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
@click.option("--html", metavar="FILE", help="Also write a page with every field's curve.")
@click.option(
    "--values",
    metavar="FILE",
    help="Name categories and words from these records. The names are NOT private.",
)
@click.option("--config", metavar="FILE", envvar="STREAMDP_CONFIG", help="Its [input] is used.")
@settings_flags(FORMAT)
def explain(
    source: str, html: str | None, values: str | None, config: str | None, **flags: Any
) -> None:
    """Show what a model has learned, and how good it is. It costs no budget."""
    from streamdp.config import make_scoring_settings, read_toml
    from streamdp.explain.explanation import explanation_of
    from streamdp.explain.names import Names
    from streamdp.explain.page.document import page
    from streamdp.explain.terminal import print_explanation
    from streamdp.serving.model_source import fetch_document

    document = fetch_document(source)
    for flag, read in ("--model", source), ("--values", values), ("--config", config):
        if html and read and Path(html).resolve() == Path(read).resolve():
            raise SettingsError(f"--html would overwrite the file of {flag}")
    settings = make_scoring_settings(read_toml(config), **flags)[0].input
    names = Names(document.encoder, settings)
    if values is not None:
        names.read_file(values, settings)
    explanation = explanation_of(document, names)
    if html is not None:
        try:
            Path(html).write_text(page(explanation), "utf-8")
        except OSError as error:
            raise SettingsError(f"cannot write the page {html}: {error.strerror}") from None
    print_explanation(explanation)
