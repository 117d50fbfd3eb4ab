from typing import Any

import click

from streamdp.cli.options import (
    FORMAT,
    KAFKA,
    PRIVACY,
    RECORDS,
    RUNNING,
    load_settings,
    settings_flags,
)
from streamdp.cli.signals import on_stop_signal, stoppable

TOPIC_FORMAT = [flag for flag in FORMAT if flag.name not in ("--encoding", "--escape")]


@click.command()
@settings_flags([*PRIVACY, *RECORDS, *TOPIC_FORMAT, *RUNNING, *KAFKA])
def worker(**flags: Any) -> None:
    """Turn a share of a topic into noisy sums, for run to learn from."""
    with stoppable():
        from streamdp.daemon.inputs import input_settings
        from streamdp.workers.job import run_worker

        run_worker(input_settings(load_settings(**flags), ()), on_stop_signal)
