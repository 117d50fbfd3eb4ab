"""An evaluation as text. Every cell is a rich Text, so no class's name is read as markup."""

from collections.abc import Iterator, Sequence

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from streamdp.explain.wording import measures, printable
from streamdp.schema.evaluation import Evaluation
from streamdp.schema.quality import Estimate

WIDEST = 1000  # no table is wrapped
MOST_COLUMNS, MOST_MISTAKES = 8, 10  # with more classes, only the commonest mistakes are listed
SLIGHT = 0.02  # a row that concerns a smaller share of the records is left to --json

Row = Sequence[str]


def as_text(evaluation: Evaluation) -> str:
    model, about = evaluation.model, "about " * evaluation.private
    opening = [
        f"Model {model.id}, step {model.step:,}, judged by the field “{evaluation.label}” on "
        f"{about}{evaluation.judged:,} of {evaluation.records:,} records.",
        evaluation.verdict,
        f"Privacy: {evaluation.privacy_note}",
    ]
    tables = _figures, _confusions, _thresholds, _calibration
    parts = opening, *(_table(list(rows(evaluation))) for rows in tables), _notes(evaluation)
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in parts)))


def _table(rows: list[Row]) -> list[str]:
    """The first row holds the titles. Without any other, there is no table."""
    if len(rows) < 2:
        return []
    columns = Column(), *(Column(justify="right") for _ in rows[0][1:])
    table = Table(*columns, box=None, pad_edge=False, show_header=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=WIDEST, color_system=None)
    with console.capture() as drawn:
        console.print(table)
    return [line.rstrip() for line in drawn.get().splitlines()]


def _figures(evaluation: Evaluation) -> Iterator[Row]:
    yield "Measure", "Model", "95% interval", "Constant"
    yield from measures(evaluation)


def _confusions(evaluation: Evaluation) -> Iterator[Row]:
    classes, cut = evaluation.classes, evaluation.threshold
    if len(classes) <= MOST_COLUMNS:
        yield "Label" if cut is None else f"At {cut:g}", *(f"Predicted {c}" for c in classes)
        for name, counts in zip(classes, evaluation.confusions, strict=True):
            yield name, *(f"{count:,}" for count in counts)
        return
    yield "Commonest mistakes", "Records"
    mistakes = np.array(evaluation.confusions) * (1 - np.eye(len(classes), dtype=int))
    # Of so many noisy counts, some are large by luck.
    luck = evaluation.confusion_noise * np.log(mistakes.size)
    for at in np.argsort(-mistakes, axis=None, kind="stable")[:MOST_MISTAKES]:
        if (count := mistakes.flat[at]) > luck:
            label, predicted = divmod(at, len(classes))
            yield f"{classes[label]} taken for {classes[predicted]}", f"{count:,}"


def _thresholds(evaluation: Evaluation) -> Iterator[Row]:
    yield "Threshold", "Recall", "False alarms", "Precision"
    for point in evaluation.thresholds:
        rates = point.recall, point.false_positive_ratio, point.precision
        is_usual = point.threshold in (0.5, evaluation.threshold)
        if SLIGHT < point.recall.value < 1 - SLIGHT or is_usual:
            yield f"{point.threshold:g}", *map(_rate, rates)


def _calibration(evaluation: Evaluation) -> Iterator[Row]:
    yield "Probability", "Records", "Predicted", "Observed"
    positives = sum(each.share * each.observed.value for each in evaluation.calibration)
    for each in evaluation.calibration:
        if each.share > SLIGHT or each.share * each.observed.value > SLIGHT * positives:
            shares = f"{each.share:.1%}", f"{each.predicted:.2%}"
            yield f"{each.low:g} to {each.high:g}", *shares, _rate(each.observed)


def _rate(rate: Estimate | None) -> str:
    return f"{rate.value:.2%} ± {rate.std:5.2%}" if rate else "too few"


def _notes(evaluation: Evaluation) -> Iterator[str]:
    yield "The constant always answers with the shares that the classes have among these records."
    if evaluation.calibration:
        yield (
            f"Probabilities are of the class “{evaluation.classes[1]}”, and ± is one standard "
            "deviation. Rows that concern few records are left to --json."
        )
    if evaluation.private:
        yield f"Each count has noise of about {evaluation.confusion_noise:,.0f}."
