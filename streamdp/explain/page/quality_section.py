"""The page's section on the published quality, and the charts that an evaluation shares."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np

from streamdp.explain.effects import BAND
from streamdp.explain.page.markup import section, table, table_row, tag
from streamdp.explain.page.plot import Plot, Scale
from streamdp.explain.wording import percent, with_noise
from streamdp.schema.document import Document
from streamdp.schema.evaluation import Evaluation
from streamdp.schema.quality import CalibrationBin, OperatingPoint, Quality

RARE = 0.1  # with fewer positives, calibration is drawn on logarithmic axes
HEIGHT = 340
_PERCENT = Scale(0, 1, {share: f"{share:.0%}" for share in (0, 0.25, 0.5, 0.75, 1)})


def quality_section(document: Document) -> Element | None:
    quality, classes, title = document.quality, document.classes, "How good it was in training"
    if len(classes) > 2 or document.spread is None:
        return None
    if not (quality and quality.thresholds):
        lead = "ROC, calibration and thresholds take enough records, and a quality_share above 0."
        return section(title, tag("p.lead", lead))
    lead = (
        "Each record was scored as if the model had not learned from it. The counts are noised "
        "within the model's own ε."
    )
    positives = quality.positive_ratio.value if quality.positive_ratio else None
    return section(title, tag("p.lead", lead), *curves(quality, classes[1], positives))


def curves(measured: Quality | Evaluation, positive: str, share: float | None) -> list[Element]:
    """Draw the ROC curve, the calibration and the thresholds. `share` is that of the positives."""
    points, bins = measured.thresholds, measured.calibration
    is_rare = share is not None and share < RARE
    lead = (
        f"A positive record is one of the class “{positive}”. ± is one standard deviation, and a "
        "band or a bar spans two either way."
    )
    charts = _roc(points), _calibration(bins, is_rare=is_rare) if bins else None
    # A threshold that flags every record, or none, is no choice.
    telling = [p for p in points if 0 < p.recall.value + p.false_positive_ratio.value < 2]
    choices = _thresholds(telling or points, share, among=10_000 if is_rare else 1000)
    return [tag("p.lead", lead), tag("div.cards", *charts), choices]


def _card(title: str, content: Element, note: str, name: str = "article") -> Element:
    return tag(name, tag("header", tag("h3", title)), content, tag("p.note", note))


def _roc(points: Sequence[OperatingPoint]) -> Element:
    """Draw the ROC curve: recall against the false positive rate, from (1, 1) down to (0, 0)."""
    x = _PERCENT._replace(title="Negative records that are flagged")
    y = _PERCENT._replace(title="Positive records that are caught")
    plot = Plot("The ROC curve", x, y, HEIGHT)
    alarms = np.array([1, *(point.false_positive_ratio.value for point in points), 0])
    caught = np.array([1, *(point.recall.value for point in points), 0])
    dx = BAND * np.array([0, *(point.false_positive_ratio.std for point in points), 0])
    dy = BAND * np.array([0, *(point.recall.std for point in points), 0])
    plot.line("level.dashed", [0, 1], [0, 1])
    plot.band("c0", (alarms - dx, caught + dy), (alarms + dx, caught - dy))
    plot.line("curve.c0", alarms, caught)
    for point in points:
        hint = f"Threshold {point.threshold:g}"
        plot.dot("c0", point.false_positive_ratio.value, point.recall.value, hint)
    note = "Each dot is a threshold in the table below. The dashed line is what guessing gives."
    return _card("ROC curve", plot.svg, note)


def _calibration(bins: Sequence[CalibrationBin], *, is_rare: bool) -> Element:
    """Draw a reliability diagram: the share of positives against the predicted probability."""
    x = _PERCENT
    if is_rare:
        least = max(-5, int(np.floor(np.log10(max(1e-9, min(b.predicted for b in bins))))))
        ticks = {10.0**power: f"{10.0 ** (power + 2):g}%" for power in range(min(least, -2), 1)}
        x = Scale(min(ticks), 1, ticks, logarithmic=True)
    x, y = x._replace(title="The model's probability"), x._replace(title="Share that was positive")
    plot = Plot("The calibration curve", x, y, HEIGHT)
    plot.line("level.dashed", [x.low, 1], [x.low, 1])
    for each in bins:
        seen, margin = each.observed.value, BAND * each.observed.std
        plot.line("range.c0", [each.predicted] * 2, [seen - margin, seen + margin])
    plot.line("curve.c0", [b.predicted for b in bins], [b.observed.value for b in bins])
    for each in bins:
        hint = f"{percent(each.share)} of the records: {with_noise(each.observed)} were positive"
        plot.dot("c0", each.predicted, each.observed.value, hint)
    note = (
        "On the dashed line, a probability means what it says. Above it, the model says too little."
    )
    return _card("Calibration", plot.svg, note)


def _thresholds(points: Sequence[OperatingPoint], positives: float | None, among: int) -> Element:
    """Tabulate recall, false alarms, precision and expected counts at each threshold."""

    def row(point: OperatingPoint) -> Element:
        recall, alarms = point.recall.value, point.false_positive_ratio.value
        cells = [with_noise(point.recall), with_noise(point.false_positive_ratio)]
        cells.append(with_noise(point.precision) if point.precision else "too few to tell")
        if positives is not None:
            shares = positives * recall, positives * (1 - recall), (1 - positives) * alarms
            cells += [f"{max(0.0, among * share):,.0f}" for share in shares]
        return table_row(f"{point.threshold:g}", *(tag("td", cell) for cell in cells))

    titles = [
        ("Threshold", "flag from here up"),
        ("Recall", "sensitivity"),
        ("False alarms", "1 − specificity"),
        ("Precision", "flagged and right"),
    ]
    if positives is not None:
        titles += [
            (title, f"in {among:,} records") for title in ("Caught", "Missed", "Wrongly flagged")
        ]
    heads = [tag("span", title, tag("small", meaning)) for title, meaning in titles]
    content = table("thresholds", heads, map(row, points))
    note = (
        "Take the row whose misses and false alarms you can best afford, and give its "
        "threshold to --threshold of streamdp predict or streamdp serve."
    )
    return _card("Choosing a threshold", content, note, "article.alone")
