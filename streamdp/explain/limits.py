"""What a reviewer must not expect of a model: first of this one, and then of any."""

from collections import defaultdict

from streamdp.explain.explanation import Explanation
from streamdp.explain.wording import with_noise
from streamdp.field_log import DRIFTING, RARE
from streamdp.schema.evaluation import LARGE_EPSILON, Evaluation
from streamdp.schema.meanings import rarely_held, verdicts
from streamdp.schema.verdict import DEVIATIONS, beats_base_rate
from streamdp.training.state import state_of

MANY_REJECTED, MOST_NAMED = 0.02, 10
OF_ANY_MODEL = [
    "It has not been checked for fairness. Any field can stand in for a protected trait, and "
    "privacy noise costs small groups the most accuracy.",
    "It shows how it predicts, and not what causes the label.",
    "Its figures hold for records like those that were measured. They tell nothing of a changed "
    "population, or of records that never get a label.",
    "A model that goes on learning changes at each step. This card is for one step.",
]


def limits(explanation: Explanation, evaluation: Evaluation | None) -> list[str]:
    return [
        *_of_quality(explanation, evaluation),
        *_of_fields(explanation),
        *_of_lost_fields(explanation),
        *_of_privacy(explanation),
        *OF_ANY_MODEL,
    ]


def _of_quality(explanation: Explanation, evaluation: Evaluation | None) -> list[str]:
    document, quality, found = explanation.document, explanation.document.quality, []
    if not (evaluation.beats_constant if evaluation else beats_base_rate(quality)):
        found.append("It has not been shown to beat a constant answer.")
    found.append(
        "The evaluation flatters it if it learned from those records, which streamdp cannot tell."
        if evaluation
        else "This card has no evaluation on held-out records."
    )
    rejected = quality.estimates.get("rejected") if quality else None
    if rejected and rejected.value > MANY_REJECTED + DEVIATIONS * rejected.std:
        found.append(f"Of its recent records, {with_noise(rejected)} were rejected.")
    if document.training.stage.drift > DRIFTING:
        found.append("Its stream has lately changed, and it no longer fitted the new records.")
    return found


def _of_fields(explanation: Explanation) -> list[str]:
    fit, found = state_of(explanation.document).fit, []
    used = [part for part in explanation.parts if part.effects]
    if explanation.knows_noise and (unclear := sum(not part.stands_out for part in used)):
        found.append(
            f"Noise alone could have given {unclear:,} of its {len(used):,} effects. Those still "
            "enter every score."
        )
    doubts = verdicts(fit, patient=False) | dict.fromkeys(rarely_held(fit), RARE)
    alike = defaultdict(list)
    for name, doubt in doubts.items():
        if doubt.worrying:
            alike[doubt.text].append(f"“{name}”")
    found += [f"{', '.join(names)}: {text}." for text, names in alike.items()]
    if fit.notes.left_out:
        found.append(f"It had no room for {fit.notes.left_out:,} further fields or more.")
    return found


def _of_lost_fields(explanation: Explanation) -> list[str]:
    unused = {part.name for part in explanation.parts if not part.effects}
    read = (field.name for field in explanation.document.encoder.fields if not field.holds_json)
    fields = [name for name in dict.fromkeys(read) if name not in unused]
    found, others = [], [f"“{name}”" for name in fields if not explanation.is_watched(name)]
    if len(others) < len(fields):
        found.append(
            "A field that records nearly always held scores as a typical value when it is lost, so "
            "that score rests on less. If the model relies on it, the answer lists it as missing."
        )
    if others:
        named = ", ".join(others[:MOST_NAMED]) + " and others" * (len(others) > MOST_NAMED)
        found.append(
            f"Records often lacked {named}, or that was not measured. So no answer tells of such a "
            "field's absence, though it may move the score."
        )
    return found


def _of_privacy(explanation: Explanation) -> list[str]:
    privacy, found = explanation.document.privacy, []
    if not privacy.private:
        return ["It protects no one, since its noise was made from a seed."]
    if (privacy.lifetime_epsilon or privacy.epsilon) >= LARGE_EPSILON:
        found.append("Its ε is so large that the guarantee promises little.")
    if privacy.unit == "record":
        found.append("It protects each record. A person who has several is protected less.")
    if privacy.period_seconds:
        found.append("Its privacy loss grows with each period in which it learns.")
    return found
