from typing import Any

import click

from streamdp.cli.options import EVERY_FLAG, load_settings, settings_flags


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@settings_flags(EVERY_FLAG)
@click.option(
    "--records", default=1000, type=click.IntRange(0), help="How many to try; 0 for none."
)
def check(files: tuple[str, ...], records: int, **flags: Any) -> None:
    """Try the settings, the connection and the first records, and list the fields.

    It trains, commits and publishes nothing. What it says about the records is exact, not
    private, so it goes to standard error with the rest of the operator's log.
    """
    from streamdp.check.dry_run import check_all

    check_all(load_settings(**flags), files, records)
    click.echo("ok")
