"""A study's results as plots: one line for each ε, one panel for each mix of other settings."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator

from streamdp.lab.study import Curve, Variant
from streamdp.privacy.matrix import Array

NUMERIC_SETTINGS = ("batch_size", "step_size", "passes")
MOST_COLUMNS = 6


def write_plots(curves: Sequence[Curve], folder: Path) -> list[Path]:
    """Plot the objective against records seen, and its final value against each swept number."""
    swept = [name for name in NUMERIC_SETTINGS if len(_values(curves, name)) > 1]
    paths = []
    for across in "records", *swept:
        paths.append(folder / f"{across}.png")
        draw(curves, across).savefig(paths[-1], dpi=80)
    return paths


def draw(curves: Sequence[Curve], across: str) -> Figure:
    others = [name for name in Variant._fields if name not in (across, "epsilon")]
    swept = [name for name in others if len(_values(curves, name)) > 1]
    panels: dict[str, list[Curve]] = defaultdict(list)
    for curve in curves:
        title = "\n".join(f"{_words(name)} {getattr(curve.variant, name)}" for name in swept)
        panels[title].append(curve)

    columns = min(len(_values(curves, swept[-1])), MOST_COLUMNS) if swept else 1
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(max(2.4 * columns, 7), 2.5 * rows + 0.8), layout="constrained")
    grid = figure.subplots(
        rows, columns, squeeze=False, sharey="row" if across == "records" else False
    )
    for axes, (title, members) in zip(grid.flat, panels.items(), strict=False):
        axes.set_title(title, fontsize="medium")
        _draw_panel(axes, members, across)
    for axes in grid.flat[len(panels) :]:
        axes.remove()
    figure.supxlabel("records seen" if across == "records" else _words(across))
    figure.supylabel("objective" if across == "records" else "final objective")
    handles, labels = grid[0, 0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=MOST_COLUMNS, frameon=False)
    return figure


def _draw_panel(axes: Axes, curves: Sequence[Curve], across: str) -> None:
    for epsilon in _values(curves, "epsilon"):
        x, runs = _line([curve for curve in curves if curve.variant.epsilon == epsilon], across)
        label, dashes = ("not private", "--") if epsilon == math.inf else (f"ε = {epsilon:g}", "-")
        marker = "" if across == "records" else "o"
        (line,) = axes.plot(x, runs.mean(axis=0), marker + dashes, label=label, markersize=4)
        band = runs.min(axis=0), runs.max(axis=0)
        axes.fill_between(x, *band, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set_yscale("log")
    wide = axes.dataLim.ymax > 300 * axes.dataLim.ymin
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    if across != "records":
        axes.set_xscale("log")
        axes.set_xticks(x, [f"{value:g}" for value in x])
        axes.xaxis.set_minor_locator(NullLocator())


def _line(curves: Sequence[Curve], across: str) -> tuple[Sequence[float], Array]:
    """The places along the x axis, and the objective of each run at each of them."""
    if across == "records":
        (curve,) = curves
        return curve.records, curve.objective
    finals = {getattr(curve.variant, across): curve.objective[:, -1] for curve in curves}
    places = sorted(finals)
    return places, np.column_stack([finals[place] for place in places])


def _values(curves: Sequence[Curve], setting: str) -> list[object]:
    return list(dict.fromkeys(getattr(curve.variant, setting) for curve in curves))


def _words(setting: str) -> str:
    return setting.replace("_", " ")
