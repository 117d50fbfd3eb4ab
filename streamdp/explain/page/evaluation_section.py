"""The page's section on an evaluation."""

from xml.etree.ElementTree import Element

from streamdp.explain.page.markup import section, table, table_row, tag, tiles
from streamdp.explain.page.quality_section import curves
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
    children = [_figures(evaluation), _confusions(evaluation)]
    if evaluation.thresholds:
        negatives, positives = map(sum, evaluation.confusions)
        share = positives / max(1, negatives + positives)
        children += curves(evaluation, evaluation.classes[1], share)
    note = tag("p.gap" if evaluation.private else "p.alert", evaluation.privacy_note)
    return section("Evaluation", note, tag("p.lead", lead), *children)


def _figures(evaluation: Evaluation) -> Element:
    def tile(key: str, name: str, form: str, constant: float) -> tuple[str, str]:
        span = "({1:{0}} to {2:{0}})".format(form, *evaluation.intervals[key])
        figure = format(getattr(evaluation, key), form)
        return figure, f"{name} {span}; a constant answer gives {constant:{form}}"

    figures = [tile("auc", "AUC", ".3f", 0.5)] if isinstance(evaluation.auc, float) else []
    figures.append(tile("log_loss", "log loss", ".3f", evaluation.constant_log_loss))
    figures.append(tile("accuracy", "accuracy", ".1%", evaluation.constant_accuracy))
    return tiles(figures)


def _confusions(evaluation: Evaluation) -> Element:
    """List each class's commonest mistakes, since a matrix of many classes fits on no page."""
    classes = evaluation.classes

    def row(own: int, counts: tuple[int, ...]) -> Element:
        others = (other for other, count in enumerate(counts) if count and other != own)
        worst = sorted(others, key=lambda other: -counts[other])[:MOST_CONFUSIONS]
        mistakes = ", ".join(f"{counts[other]:,} as “{classes[other]}”" for other in worst)
        return table_row(classes[own], tag("td", f"{counts[own]:,}"), tag("td.end", mistakes))

    titles = "True class", "Predicted rightly", "Most often mistaken"
    return table("ranking", titles, (row(*each) for each in enumerate(evaluation.confusions)))
