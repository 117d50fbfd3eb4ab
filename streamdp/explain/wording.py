"""The sentences and figures that the table and the page share."""

import math
import unicodedata
from collections.abc import Iterator

import numpy as np

from streamdp.explain.effects import Bars
from streamdp.explain.explanation import SMALLEST_SIZE, Explanation
from streamdp.explain.parts import Part
from streamdp.limits import LEAST_HOLDERS
from streamdp.schema.document import Document, Guarantee
from streamdp.schema.evaluation import Evaluation
from streamdp.schema.guarantee import lifetime_claim
from streamdp.schema.quality import Estimate
from streamdp.schema.verdict import beats_base_rate, is_plainly_useless, verdict

LARGEST_LOG_ODDS = math.log(1e6)
NOISE_ALONE = "not distinguishable from its noise"
NOT_PRIVATE = (
    "This model is NOT private. It was made with a seed, so anyone who knows the seed can remove "
    "its noise. Treat the model and this explanation like the records themselves."
)
_JOINERS = "\u200c\u200d"  # which some scripts need


def printable(text: str) -> str:
    """Escape the characters that could control a terminal, or reorder a line."""
    return "".join(
        ascii(each)[1:-1]
        if unicodedata.category(each) in ("Cc", "Cf", "Cs", "Zl", "Zp") and each not in _JOINERS
        else each
        for each in text
    )


def factor(log_odds: float) -> str:
    """Format log-odds as the factor by which the odds are multiplied."""
    if abs(log_odds) > LARGEST_LOG_ODDS:
        return ">×1e6" if log_odds > 0 else "<×1e-6"
    odds = math.exp(log_odds)
    if odds >= 10:
        return f"×{float(f'{odds:.2g}'):,.0f}"
    return f"×{odds:.1f}" if odds >= 1.995 else f"×{odds:.2f}" if odds >= 0.1 else f"×{odds:.1g}"


def percent(share: float) -> str:
    if share <= 0 or share >= 0.095:
        return f"{max(0.0, share):.0%}"
    return f"{share:.1%}" if share >= 0.001 else f"{share:.2%}"


def with_noise(share: Estimate) -> str:
    digits = 0 if share.std >= 0.01 else 1 if share.std >= 0.001 else 2
    return f"{100 * share.value:.{digits}f} ± {100 * share.std:.{digits}f}%"


def subject(explanation: Explanation) -> str:
    document = explanation.document
    task = f"chooses among {len(document.classes)} classes"
    if len(document.classes) == 2:
        task = "gives the chance of “{1}” rather than “{0}”".format(*document.classes)
    return f"This model {task}. It has read {document.records:,} records."


def quality_text(document: Document) -> list[str]:
    quality, found = document.quality, [verdict(document.quality)]
    if quality is None or beats_base_rate(quality) is not None:
        return found
    if document.spread is None:
        found = ["This model has no AUC, calibration or thresholds, as none of release 1.0.0 has."]
    if accuracy := quality.estimates.get("accuracy"):
        found.append(
            f"It was right on {with_noise(accuracy)} of the last {quality.records:,} records. That "
            "means something only beside the share of the commonest class."
        )
    return found


def measures(evaluation: Evaluation) -> Iterator[tuple[str, str, str, str]]:
    """Yield each measure's title, its figure, its interval, and what a constant answer gives."""
    for title, key, constant, form in (
        ("AUC", "auc", 0.5, ".4f"),
        ("Log loss", "log_loss", evaluation.constant_log_loss, ".4f"),
        ("Accuracy", "accuracy", evaluation.constant_accuracy, ".2%"),
    ):
        if key in evaluation.intervals:
            span = " to ".join(format(end, form) for end in evaluation.intervals[key])
            yield title, format(getattr(evaluation, key), form), span, format(constant, form)


def extremes(explanation: Explanation, part: Part) -> tuple[str, str]:
    """Describe where the part lowers the odds most, and raises them most, beyond its noise."""
    found = []
    for sign in -1, 1:
        best = 0.0, ""
        for effect in part.effects:
            shown, word = effect.usual, "for" if isinstance(effect, Bars) else "at"
            sure = sign * effect.values[:, shown] - effect.cutoffs[shown]
            if sure.size and sure.max() > best[0]:
                row, place = np.unravel_index(sure.argmax(), sure.shape)
                point = shown[place]
                text = f"{factor(effect.values[row, point])} {word} {effect.labels[point]}"
                if len(effect.values) > 1:
                    text = f"“{explanation.row_classes[row]}” {text}"
                best = sure.max(), text
        found.append(best[1])
    return found[0], found[1]


def why_no_effect(explanation: Explanation, part: Part) -> str:
    """Return why a part has no clear effect, or an empty text if it matters."""
    if not part.effects:
        return "not used"
    if explanation.matters(part):
        return ""
    return NOISE_ALONE if explanation.knows_noise else "no effect"


def groups(explanation: Explanation) -> dict[str, list[tuple[int, Part]]]:
    """Group the parts, each with its rank, by what `why_no_effect` says of them."""
    found: dict[str, list[tuple[int, Part]]] = {}
    for place, part in enumerate(explanation.shown):
        found.setdefault(why_no_effect(explanation, part), []).append((place, part))
    return found


def warnings(explanation: Explanation) -> list[str]:
    """Return what a reader must know before anything else."""
    document, found = explanation.document, []
    if not document.privacy.private:
        found.append(NOT_PRIVATE)
    if explanation.learned_nothing:
        why = "no field's effect can be told from its noise"
        if not explanation.parts:
            why = "it has found no field yet"
        elif is_plainly_useless(document.quality):
            why = "it predicts no better than its base rate"
        elif all(part.size <= SMALLEST_SIZE for part in explanation.parts):
            why = "no field moves its predictions"
        found.append(f"This model has learned nothing so far: {why}. Do not base decisions on it.")
    if (names := explanation.names).records:
        found.append(
            f"The names of categories and words come from the {names.records:,} records of "
            "--values, and the shares and effects of those fields may too. They are not private: "
            f"the guarantee does not cover them. Only values that {LEAST_HOLDERS} or more of the "
            "records hold are named."
        )
    return found


def gaps(explanation: Explanation) -> list[str]:
    """Return what this document cannot tell, and why."""
    document, found = explanation.document, []
    if explanation.parts and not explanation.knows_noise:
        why = "It takes plain steps or steps that the user chose, or has not taken one yet."
        if document.spread is None:
            why = "Like any of release 1.0.0, it also lacks percentiles and rare values' shares."
        found.append(
            "This model does not hold the noise of its weights, so there is no band, and a real "
            f"effect cannot be told from noise. {why}"
        )
    if not (explanation.learned_nothing or any(map(explanation.matters, explanation.parts))):
        found.append("No single field stands out from its noise, but together they do predict.")
    if explanation.alike:
        found.append(
            "Each of these goes closely with another, so large effects among them mostly offset "
            f"each other: {', '.join(explanation.alike)}."
        )
    if hidden := len(explanation.parts) - len(explanation.shown):
        found.append(f"Left out, as they matter less than those shown: {hidden:,} more pairs.")
    if document.phase == "discovering" and explanation.parts:
        found.append("The model is still finding its fields' kinds and scales, which may change.")
    if explanation.names.wanted and not explanation.names.records:
        found.append(
            "The model holds no undeclared category and no word, only their hash buckets. To name "
            "them, give a file of records to --values."
        )
    return found


def privacy_claim(guarantee: Guarantee) -> str:
    if not guarantee.private:
        return "None. The noise was made from a seed."
    budget = f"ε = {guarantee.epsilon:g}, δ = {guarantee.delta:g}"
    if guarantee.unit == "person":
        return (
            f"{budget} per person, with at most {guarantee.max_per_person} of each person's "
            f"records used. {lifetime_claim(guarantee)}"
        ).rstrip()
    return f"{budget} per record" + (", with noise added by its owner." if guarantee.local else ".")
