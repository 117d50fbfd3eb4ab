"""Lays a statement out in sections, and those as a page of text."""

import textwrap
from typing import Any

PURPOSES = {
    "learning": "learning, which includes finding and watching the fields",
    "gradient": "its gradient",
    "discovery": "finding and watching the fields",
    "quality": "quality metrics",
    "scores": "counting scores by label",
}


def sections_of(statement: dict[str, Any]) -> dict[str, list[str]]:
    """Return each title with its items, in plain text. The model card shows the same ones."""
    bound = f"ε = {statement['epsilon']:g}, δ = {statement['delta']:g}, per {statement['unit']}"
    guarantee = (
        f"Differential privacy at {bound}. It covers all that this model ever publishes, "
        "together and across restarts. It does not grow with time."
    )
    if statement["lifetime"]:
        guarantee = (
            f"Differential privacy at {bound}. {statement['lifetime']['claim']} The lifetime "
            "figure covers all that this model has published so far, together and across restarts."
        )
    if not statement["private"]:
        guarantee = f"NOT PRIVATE. A seed made the noise repeatable, so {bound} does not hold."
    comparable, budget, now = statement["add_or_remove"], statement["budget"], statement["now"]
    sections = {
        "The model": _subject(statement),
        "Guarantee": [guarantee],
        "Changes of settings": [*statement["changes"], *([now["claim"]] if now else [])],
        "What is not known": [statement["unknown"]] if statement["unknown"] else [],
        "Compared with other libraries": [comparable["claim"]] if comparable else [],
        "What an attacker can learn": [" ".join(statement["attacker"])],
        "Who is protected": [statement["protected"]],
        "Repeated events": [statement["events"]["claim"]] if statement["events"] else [],
        "Mechanism": [statement["mechanism"]] if statement["mechanism"] else [],
        "How the budget is divided": _division(budget) if budget else [],
        "What is published": statement["published"],
        "What is not covered": statement["not_covered"],
        "Deletion": [statement["deletion"]],
    }
    return {title: items for title, items in sections.items() if items}


def as_text(statement: dict[str, Any]) -> str:
    model = statement["model"]
    lines = [f"Privacy statement for model {model['id']}"]
    lines.append(f"Step {model['step']:,}, after {model['records']:,} records")
    lines.append(f"Made on {statement['date']} (UTC) by streamdp {statement['version']}")
    for title, items in sections_of(statement).items():
        lines += ["", title]
        bullet = "  - " if len(items) > 1 else "  "
        for item in items:
            lines += textwrap.wrap(
                item,
                100,
                initial_indent=bullet,
                subsequent_indent=" " * len(bullet),
                break_long_words=False,
                break_on_hyphens=False,
            )
    return "\n".join(lines)


def _subject(statement: dict[str, Any]) -> list[str]:
    """Describe the model. Names are quoted, so that none can pass for a line of the page."""
    label, fields = statement["label"], statement["fields"]
    named = "not named" if label is None else repr(label)
    classes = ", ".join(map(repr, statement["classes"]))
    return [
        f"Source: {'; '.join(statement['source']) or 'none has been read yet'}.",
        f"Label: {named}, with the classes {classes}.",
        f"Published field names: {', '.join(map(repr, fields)) or 'none so far'}.",
    ]


def _division(budget: dict[str, Any]) -> list[str]:
    shares = "; ".join(
        f"{round(100 * part, 1):g}% to {PURPOSES[name]}"
        for name, part in budget["shares_now"].items()
    )
    whole = "ε" if budget["rho"] is None else f"ρ = {budget['rho']:.4g}"
    items = [
        f"A record now gives at most, of {whole}: {shares}. The learner may divide a share among "
        "many sums, by the noisy answers so far. A sum that would take any record past its share "
        "is refused."
    ]
    if budget["delta_for_field_names"]:
        items.append(f"{budget['delta_for_field_names']:g} of δ pays for finding field names.")
    if budget["passes"] > 1:
        items.append(f"Each of the {budget['passes']} passes gets an equal part.")
    items += [f"Topic {name}: ε = {e:g}." for name, e in budget["topic_epsilon"].items()]
    if budget["topic_epsilon"]:
        items.append("Any other topic has the ε of the guarantee above.")
    return items
