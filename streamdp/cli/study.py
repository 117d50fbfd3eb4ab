import logging
import math
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from streamdp.cli.display import aligned, progress_bar
from streamdp.cli.options import FORMAT, RECORDS, Command, settings_flags
from streamdp.errors import SettingsError

log = logging.getLogger(__name__)

FILE_FLAGS = [flag for flag in RECORDS if flag.name in ("--label", "--ignore")]
FILE_FLAGS += [flag for flag in FORMAT if flag.name != "--date-order"]  # a study reads no dates
COUNT = click.IntRange(1)


def _swept(
    name: str, kind: "click.ParamType[Any]", default: str, help: str
) -> Callable[[Command], Command]:
    """Return an option that takes a comma-separated list of the values to sweep."""

    def read(context: click.Context, option: click.Parameter, text: str) -> list[Any]:
        if text == default == "":
            return [None]
        return [kind.convert(item.strip(), option, context) for item in text.split(",")]

    return click.option(name, metavar="A,B", default=default, callback=read, help=help)


@click.command(context_settings={"show_default": True})
@click.argument("file", required=False)
@_swept("--epsilon", click.FLOAT, "1,inf", "Budgets; inf is not private.")
@_swept("--batch-size", COUNT, "1,5,10,50,200", "Records in a step.")
@_swept("--schedule", click.STRING, "1/sqrt(t)", "Of 1/sqrt(t), 1/t and constant.")
@_swept("--step-size", click.FLOAT, "", "Default: 1/l2 under 1/t, otherwise 1.")
@_swept("--passes", COUNT, "1", "Passes, which divide the budget.")
@_swept("--averaging", click.STRING, "none", "Of none, polyak and recent.")
@click.option("--delta", default=0.0, help="Above 0, the noise is Gaussian and correlated.")
@click.option("--l2", default=1e-4, help="The regulariser. Weights stay within radius 1/l2.")
@click.option("--runs", default=5, type=COUNT, help="Shuffles for each combination.")
@click.option("--rows", default=10_000, type=COUNT, help="Records to make, or the most to read.")
@click.option("--dimensions", type=COUNT, help="Of the synthetic data (5), or to project FILE to.")
@click.option("--seed", default=0, type=click.IntRange(0), help="For data, shuffles and noise.")
@click.option("--out", metavar="DIR", default="study", type=Path, help="For the CSV and plots.")
@click.option("--no-plots", is_flag=True, help="Write only the CSV.")
@click.option("--positive", metavar="VALUE", help="The label to tell from all the others.")
@settings_flags(FILE_FLAGS)
def study(
    file: str | None, delta: float, l2: float, runs: int, out: Path, no_plots: bool, **flags: Any
) -> None:
    """Sweep batch size, step size, epsilon, passes and averaging.

    Trains on FILE, or on synthetic data, under every combination of the listed values. Writes a
    CSV and plots. The output is NOT private: use public data.
    """
    if not no_plots and find_spec("matplotlib") is None:
        raise SettingsError("plots need matplotlib: `pip install matplotlib`, or pass --no-plots")
    if not 0 < l2 < math.inf:
        raise SettingsError("--l2 must be above 0")
    from streamdp.lab.datasets import load
    from streamdp.lab.study import Study, Variant, combinations
    from streamdp.lab.tables import final_results, write_csv

    variants = combinations(**{name: flags.pop(name) for name in Variant._fields})
    experiment = Study(load(file, **flags), delta, l2, runs, flags["seed"])
    experiment.check(variants)
    out.mkdir(parents=True, exist_ok=True)
    log.warning(
        "a study's output is NOT private, and nor are settings chosen by it: use public data"
    )

    with progress_bar("Training", runs * sum(map(experiment.cost, variants))) as advance:
        curves = [experiment.curve(variant, advance) for variant in variants]
    written = [out / "study.csv"]
    write_csv(experiment, curves, written[0])
    if not no_plots:
        from streamdp.lab.plots import write_plots

        written += write_plots(curves, out)
    click.echo(aligned(final_results(experiment, curves)))
    log.info("wrote %s", ", ".join(map(str, written)))
