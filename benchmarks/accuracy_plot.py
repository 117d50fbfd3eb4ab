"""Draws the scores of benchmarks.accuracy against ε."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

COLUMNS = 4
STYLES = {
    "streamdp": {"color": "C0", "marker": "o"},
    "DP-EBM": {"color": "C1", "marker": "s"},
    "River": {"color": "grey", "linestyle": "--", "label": "River, not private"},
    "LightGBM": {"color": "black", "linestyle": ":", "label": "LightGBM, not private"},
}


def draw(path: Path, results: dict[str, dict[float, dict[str, Any]]]) -> None:
    """`results[stream][ε][learner]` has a row for each run, which starts with AUC and accuracy."""
    rows = -(-len(results) // COLUMNS)
    figure = Figure(figsize=(11, 2.6 * rows), layout="constrained")
    legend = {}
    for place, (stream, by_epsilon) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, place)
        epsilons = sorted(by_epsilon)
        loosest = by_epsilon[epsilons[-1]]
        # Accuracy, where there is no AUC or it is too near 1 to tell anything.
        measure = 0 if loosest["streamdp"][:, 0].mean() < 0.995 else 1
        for learner in loosest:
            scores = [by_epsilon[epsilon][learner][:, measure] for epsilon in epsilons]
            means, spreads = [s.mean() for s in scores], [s.std() for s in scores]
            style = {"label": learner} | STYLES[learner]
            if "marker" in style:
                legend[learner] = axes.errorbar(epsilons, means, spreads, **style)
            else:
                legend[learner] = axes.axhline(means[0], **style)
        axes.set(title=stream, xscale="log", xlabel="ε", ylabel=["AUC", "accuracy"][measure])
    figure.legend(handles=list(legend.values()), loc="outside upper center", ncols=len(legend))
    figure.savefig(path, dpi=80)
