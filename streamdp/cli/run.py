from typing import Any

import click

from streamdp.cli.display import status_line
from streamdp.cli.options import EVERY_FLAG, load_settings, settings_flags
from streamdp.cli.signals import on_stop_signal, stoppable


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@settings_flags(EVERY_FLAG)
@click.option(
    "--resume", is_flag=True, envvar="STREAMDP_RESUME", help="Skip the records already used."
)
@click.option(
    "--append", metavar="NAME", envvar="STREAMDP_APPEND", help="Read another input, called NAME."
)
def run(files: tuple[str, ...], resume: bool, append: str | None, **flags: Any) -> None:
    """Learn from files, a folder, standard input or Kafka, and publish models."""
    with stoppable():
        from streamdp.daemon.inputs import FileInput
        from streamdp.daemon.job import open_job

        with open_job(load_settings(**flags), FileInput(files, resume, append)) as job:
            on_stop_signal(job.stop.request, job.alive_at)
            with status_line(job.progress):
                job.run()
            job.conclude()
