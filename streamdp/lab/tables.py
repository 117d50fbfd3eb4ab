"""A study's results as tables."""

import csv
from collections.abc import Sequence
from pathlib import Path

from streamdp.lab.study import Curve, Study, Variant

MEASURES = ("objective_mean", "objective_std", "objective_min", "objective_max", "accuracy_mean")


def write_csv(study: Study, curves: Sequence[Curve], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Variant._fields, "records", *MEASURES])
        for curve in curves:
            for records, objective, accuracy in zip(
                curve.records, curve.objective.T, curve.accuracy.T, strict=True
            ):
                spread = objective.std(), objective.min(), objective.max()
                measures = (f"{x:.6g}" for x in (objective.mean(), *spread, accuracy.mean()))
                writer.writerow([*_settings(study, curve.variant), records, *measures])


def final_results(study: Study, curves: Sequence[Curve]) -> list[list[str]]:
    rows = [[*Variant._fields, "objective", "std", "accuracy"]]
    for curve in curves:
        objective, accuracy = curve.objective[:, -1], curve.accuracy[:, -1]
        measures = objective.mean(), objective.std(), accuracy.mean()
        rows.append([*_settings(study, curve.variant), *(f"{x:.3f}" for x in measures)])
    return rows


def _settings(study: Study, variant: Variant) -> list[str]:
    used = variant._replace(step_size=study.step_size(variant))
    return [f"{value:g}" if isinstance(value, float) else str(value) for value in used]
