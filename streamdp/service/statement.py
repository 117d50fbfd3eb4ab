"""The page for a privacy officer. Its figures come from the plan that scales the noise."""

import textwrap
from typing import Any

from streamdp.schema.budget import stage_fractions
from streamdp.schema.document import Document, guarantee_of
from streamdp.schema.spec import ModelSpec

DELETION = (
    "Deleting a record from its source does not unlearn it. Its effect stays in this model and "
    "in every published copy, within the bound above. Only a new model, trained without it, is "
    "free of it, and that model spends a new budget on all the other records."
)
NOT_COVERED = [
    "The settings, the input's format and schemas, a CSV header, lines that hold no value, and the "
    "number, order, partitions, offsets and arrival times of records. These are taken as public.",
    "The operator's own channel: the log, the exit status and the state folder. They may tell "
    "that the record at some position was rejected, though never what it held. The folder's keyed "
    "hashes let whoever reads it test a guess at a person's key, or at all of a file's records.",
    "A score, which tells about the record that was scored.",
    "Timing, and anyone who can read the process's memory or the source itself.",
    "A record that its producer sends twice, and other models trained on the same records.",
    "A file or pipe that is read again under another name, or against copied or restored state, or "
    "in another order or from another line on its first resumption after release 1.0.0. Unpaired "
    "quotes in multi-line CSV, and an early record that passes for a CSV header. With Kafka, a "
    "copied, restored or empty state, if the group's offsets are lost or reset, or it is started "
    "in another group.",
]
STATISTICS = {
    "gradient": "learning",
    "quality": "quality metrics",
    "scores": "counting scores by label",
    "names": "finding field names",
    "unknown": "counting unknown fields",
    "histograms": "finding types and scales",
    "mean": "centring",
    "correlations": "finding correlated numbers",
    "pairs": "finding pairs of fields",
    "feedback": "setting the pace of learning",
    "watch histograms": "watching for fields that change",
    "watch unknown": "watching for new fields",
}


def make_statement(spec: ModelSpec, document: Document) -> dict[str, Any]:
    plan, guarantee = spec.plan, guarantee_of(spec)
    fractions = stage_fractions(spec, document.training.stage, document.encoder)
    return {
        "model": {"id": document.id, "step": document.step, "records": document.records},
        "warm_start": document.origin,
        "private": guarantee.private,
        "epsilon": guarantee.epsilon,
        "delta": guarantee.delta,
        "unit": guarantee.unit,
        "max_per_person": guarantee.max_per_person,
        "protected": _protected(spec),
        "mechanism": _mechanism(spec),
        "budget": {
            "rho": None if spec.local else plan.rho,
            "delta_for_field_names": plan.names_delta,
            "passes": plan.passes,
            "topic_epsilon": dict(plan.topic_epsilon),
            "shares_now": {name: round(part, 6) for name, part in fractions.items() if part},
        },
        "published": _published(spec),
        "not_covered": [_person_gap(spec), *_origin_gap(document), *NOT_COVERED],
        "deletion": DELETION,
    }


def _protected(spec: ModelSpec) -> str:
    privacy = spec.settings.privacy
    if spec.local:
        return (
            "Each record, per report. Its owner adds the noise, so the daemon never sees it. "
            "Owners choose their own budget; reports that state a larger one than this are unused."
        )
    if privacy.person is not None:
        return (
            f"Each person, named by the field {privacy.person!r}. At most {spec.plan.cap} of a "
            "person's records are used. Replacing the contents of all of them changes the odds "
            "of anything published by at most the bound above."
        )
    return (
        "Each record: the guarantee is per record. Replacing one record with any other changes "
        "the odds of anything published by at most the bound above."
    )


def _person_gap(spec: ModelSpec) -> str:
    if spec.plan.max_per_person is None:
        return "People. One with k records is protected only as a group of k, which is weaker."
    return (
        "Whether a person is present, their number of records, and which of those can be parsed. "
        "One person with two keys."
    )


def _origin_gap(document: Document) -> list[str]:
    if document.origin is None:
        return []
    return [
        f"A record that was also given to the model {document.origin}, from which this one "
        "started, or to one before it. Records that only those models used are covered."
    ]


def _mechanism(spec: ModelSpec) -> str:
    clipping = "Each record's gradient is clipped, and enters one exact integer sum in each pass. "
    if spec.local:
        return (
            "The owner clips one gradient and adds independent noise: of density "
            "∝ exp(−ε‖z‖/2C) if their δ is 0, and discrete Gaussian otherwise."
        )
    if spec.plan.pure:
        return clipping + (
            "Each sum gets independent noise of density ∝ exp(−ε‖z‖/2C) (Song, Chaudhuri and "
            "Sarwate, 2013), and counts get discrete Laplace noise. This is ε-DP in exact "
            "arithmetic, hardened against known floating-point attacks."
        )
    across = f"correlated across {spec.bands} batches" if spec.bands > 1 else "independent"
    return clipping + (
        f"The sums get exact discrete Gaussian noise, {across}. This is ρ-zCDP, converted to "
        "(ε, δ) (Canonne, Kamath and Steinke, 2020)."
    )


def _published(spec: ModelSpec) -> list[str]:
    items = ["Every model: its weights, its encoder and its training state."]
    if spec.settings.features is None:
        items.append(
            "The names of common fields and their kinds, and noisy centres, scales and "
            "percentiles of the numbers and times. No word, tag or undeclared value of a "
            "category is published."
        )
    elif spec.declared.names_to_scale:
        items.append("Noisy centres, scales and percentiles of the numbers and times.")
    if not spec.local:
        items.append(
            "Where the learner has asked for them: noisy means and correlations of the terms, "
            "which pairs of fields interact, and noisy sums of how many records were usable and "
            "how sure the model was of them. From those, the share of each common hash bucket, "
            "and the noise in each weight."
        )
    if spec.settings.privacy.quality_share and not spec.local:
        items.append(
            "Noised accuracy, loss, field deviations and shares of odd records, and noised counts "
            "of scores by label, with the AUC, calibration, precision and recall that they give."
        )
    return [*items, "All HTTP responses, metrics and Kafka messages, which derive from these."]


def as_text(statement: dict[str, Any]) -> str:
    model, budget = statement["model"], statement["budget"]
    bound = f"ε = {statement['epsilon']:g}, δ = {statement['delta']:g}, per {statement['unit']}"
    guarantee = (
        f"Differential privacy at {bound}. It covers all that this model ever publishes, "
        "together and across restarts. It does not grow with time."
    )
    if not statement["private"]:
        guarantee = f"NOT PRIVATE. A seed made the noise repeatable, so {bound} does not hold."
    sections = {
        "Guarantee": [guarantee],
        "Who is protected": [statement["protected"]],
        "Mechanism": [statement["mechanism"]],
        "How the budget is divided": _division(budget),
        "What is published": statement["published"],
        "What is not covered": statement["not_covered"],
        "Deletion": [statement["deletion"]],
    }
    lines = [f"Privacy statement for model {model['id']}"]
    lines.append(f"Step {model['step']:,}, after {model['records']:,} records")
    for title, items in sections.items():
        lines += ["", title]
        bullet = "  - " if len(items) > 1 else "  "
        for item in items:
            lines += textwrap.wrap(
                item, 100, initial_indent=bullet, subsequent_indent=" " * len(bullet)
            )
    return "\n".join(lines)


def _division(budget: dict[str, Any]) -> list[str]:
    shares = ", ".join(
        f"{round(100 * part, 1):g}% to {STATISTICS[name]}"
        for name, part in budget["shares_now"].items()
    )
    whole = "ε" if budget["rho"] is None else f"ρ = {budget['rho']:.4g}"
    items = [
        f"A record now gives, of {whole}: {shares}. The shares change as fields are discovered "
        "and refined. A record's shares never add up to more than the whole."
    ]
    if budget["delta_for_field_names"]:
        items.append(f"{budget['delta_for_field_names']:g} of δ pays for finding field names.")
    if budget["passes"] > 1:
        items.append(f"Each of the {budget['passes']} passes gets an equal part.")
    items += [f"Topic {name}: ε = {e:g}." for name, e in budget["topic_epsilon"].items()]
    if budget["topic_epsilon"]:
        items.append("Any other topic has the ε of the guarantee above.")
    return items
