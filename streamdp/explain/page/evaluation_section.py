"""The page's section on an evaluation."""

import math
from xml.etree.ElementTree import Element

from streamdp.explain.page.markup import section, table, table_row, tag, tiles
from streamdp.explain.page.quality_section import curves
from streamdp.explain.wording import measures
from streamdp.schema.evaluation import Evaluation

MOST_CONFUSIONS = 3  # of one class


def evaluation_section(evaluation: Evaluation) -> Element:
    lead = (
        f"Step {evaluation.model.step:,} of the model was judged by the field "
        f"“{evaluation.label}”, on {'about ' * evaluation.private}{evaluation.judged:,} of the "
        f"{evaluation.records:,} records that were given. Brackets hold 95% intervals."
    )
    if evaluation.threshold is not None:
        lead += f" Accuracy and confusions are at the threshold {evaluation.threshold:g}."
    if evaluation.private:
        lead += f" Each count has noise of about {evaluation.confusion_noise:,.0f}."
    figures = [
        (figure, f"{title} ({span}); a constant answer gives {constant}")
        for title, figure, span, constant in measures(evaluation)
    ]
    children = [tiles(figures), _confusions(evaluation)]
    if evaluation.thresholds:
        negatives, positives = map(sum, evaluation.confusions)
        share = positives / max(1, negatives + positives)
        children += curves(evaluation, evaluation.classes[1], share)
    note = tag("p.gap" if evaluation.private else "p.alert", evaluation.privacy_note)
    return section("Evaluation", note, tag("p.lead", lead), *children)


def _confusions(evaluation: Evaluation) -> Element:
    """List each class's commonest mistakes, since a matrix of many classes fits on no page."""
    classes = evaluation.classes
    # Of many noisy counts, some are large by luck.
    luck = evaluation.confusion_noise * math.log(len(classes) ** 2) * (len(classes) > 2)
    none = "too few to tell" if evaluation.private else "never"

    def row(own: int, counts: tuple[int, ...]) -> Element:
        others = (other for other, count in enumerate(counts) if count > luck and other != own)
        worst = sorted(others, key=lambda other: -counts[other])[:MOST_CONFUSIONS]
        mistakes = ", ".join(f"{counts[other]:,} as “{classes[other]}”" for other in worst)
        return table_row(classes[own], tag("td", f"{counts[own]:,}"), tag("td", mistakes or none))

    titles = "True class", "Predicted rightly", "Most often mistaken"
    return table(
        "ranking.confusions", titles, (row(*each) for each in enumerate(evaluation.confusions))
    )
