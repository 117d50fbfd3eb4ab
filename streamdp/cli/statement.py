import json
from pathlib import Path

import click


@click.command()
@click.option("--state", metavar="DIR", required=True, envvar="STREAMDP_STATE", help="The state.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as /v1/privacy does.")
def statement(state: str, as_json: bool) -> None:
    """Print one page for a privacy officer, from the stored state."""
    from streamdp.clock import SYSTEM_CLOCK
    from streamdp.schema.spec import ModelSpec
    from streamdp.scoring.predictor import parse_document
    from streamdp.state.store import read_checkpoint
    from streamdp.statement.facts import make_statement
    from streamdp.statement.page import as_text

    checkpoint = read_checkpoint(Path(state))
    document = parse_document(bytes(checkpoint.document))
    document = document.with_settings(ModelSpec(checkpoint.settings))
    facts = make_statement(document, SYSTEM_CLOCK.time())
    click.echo(json.dumps(facts, indent=2) if as_json else as_text(facts))
