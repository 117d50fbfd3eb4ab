import json
from typing import Any

import click

from streamdp.cli.options import PRIVACY, load_settings, settings_flags


@click.command()
@settings_flags(PRIVACY)
@click.option("--fields", type=click.IntRange(1), help="How many. Default: the declared features.")
@click.option("--rate", type=click.FloatRange(0, min_open=True), help="Records a second.")
@click.option(
    "--positives",
    type=float,
    metavar="SHARE",
    help="The share of records in the positive class, such as 0.005. Default: a half.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def plan(
    fields: int | None, rate: float | None, positives: float | None, as_json: bool, **flags: Any
) -> None:
    """Tell the noise, the time to a useful model and the memory, from no data."""
    from streamdp.lab.forecast import as_text, forecast

    facts = forecast(load_settings(**flags), fields, rate, positives)
    click.echo(json.dumps(facts, indent=2) if as_json else as_text(facts))
