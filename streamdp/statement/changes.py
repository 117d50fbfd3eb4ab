"""What a statement says of a model whose settings have changed."""

from collections.abc import Mapping
from typing import Any

from streamdp.privacy.plan import Plan
from streamdp.schema.document import Document, Guarantee


def former_fields(document: Document) -> list[str]:
    dropped = (name for change in document.privacy.changes for name in change.dropped)
    return [name for name in dict.fromkeys(dropped) if name not in document.encoder.named]


def changes_told(document: Document, plan: Plan | None) -> list[str]:
    told, changes = [], document.privacy.changes
    budgets = [_budget(each.epsilon, each.delta, each.topic_epsilon) for each in changes]
    budgets += [_budget(plan.epsilon, plan.delta, plan.topic_epsilon) if plan else "another"]
    for change, before, after in zip(changes, budgets, budgets[1:], strict=False):
        if before != after:
            told.append(
                f"After {change.records:,} records, the budget went from {before} to {after}."
            )
    if former := former_fields(document):
        told.append(
            f"Earlier models used {', '.join(map(repr, former))}, which this one does not read. "
            "Those models stay published"
            + ", and the guarantee above covers them"
            * document.privacy.private
            + ". The weights that this one has kept were learned beside those fields, so they are "
            "not unlearned."
        )
    return told


def budget_now(guarantee: Guarantee, plan: Plan | None) -> dict[str, Any] | None:
    """The budget of new records, or None if it is that of all the others."""
    if plan is None or not guarantee.private:
        return None
    budget = plan.epsilon, plan.delta, dict(plan.topic_epsilon)
    looser = [c for c in guarantee.changes if (c.epsilon, c.delta, c.topic_epsilon) != budget]
    if not looser:
        return None
    since = looser[-1].records
    whom = f"each record that the model has used only after its first {since:,}"
    if guarantee.unit == "person":
        whom = f"each person who has none of the model's first {since:,} records"
    if guarantee.period_seconds:
        whom += ", and for everyone in each period that begins after those"
    claim = (
        f"{_budget(*budget)} holds{' in each period' * bool(guarantee.period_seconds)} for {whom}. "
        "Only the guarantee above holds for all. Once it has used a record under this budget, the "
        "state refuses a looser one."
    )
    facts = dict(zip(("epsilon", "delta", "topic_epsilon"), budget, strict=True))
    return facts | {"after_records": since, "claim": claim}


def _budget(epsilon: float, delta: float, topics: Mapping[str, float]) -> str:
    own = ", ".join(f"ε = {each:g} for {topic!r}" for topic, each in sorted(topics.items()))
    return f"ε = {epsilon:g}, δ = {delta:g}" + f" ({own})" * bool(own)
