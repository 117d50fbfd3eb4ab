"""Gathers the facts of a privacy statement. The figures come from the noise's own plan."""

import datetime
from importlib.metadata import version
from typing import Any

from streamdp.privacy.plan import Plan
from streamdp.schema.budget import fractions, removal_part
from streamdp.schema.changes import plan_after
from streamdp.schema.document import Document, Guarantee
from streamdp.schema.guarantee import lifetime_claim, rounded_up, what_an_attacker_learns
from streamdp.schema.public_settings import spec_of
from streamdp.schema.spec import ModelSpec
from streamdp.sources.ledger import APPENDED, INHERITED, UNNAMED, topic_of
from streamdp.sources.passes import without_pass
from streamdp.statement.changes import budget_now, changes_told, former_fields

DELETION = (
    "Deleting a record from its source does not unlearn it. Its effect stays in this model and "
    "in every published copy, within the bound above. Only a new model, trained without it, is "
    "free of it, and that model spends a new budget on all the other records."
)
UNKNOWN = (
    "This model's document holds no settings that this version can read. Releases 1.0 and 1.1 "
    "published none. So it does not tell the names of the label and of any key, the mechanism, how "
    "the budget was divided, or which statistics were published. `streamdp statement` tells them "
    "from the model's state folder."
)
NOT_COVERED = [
    "The settings and their changes, the input's format and schemas, a table's header, lines that "
    "hold no value, and the number, order, partitions, offsets and arrival times of records. These "
    "are taken as public, even where records were sorted or put into folders by a field.",
    "The operator's own channel: the log, the exit status and the state folder. They may tell "
    "that the record at some position was rejected, though never what it held. A message about a "
    "whole file gives its path. The folder's keyed hashes let whoever reads it test a guess at a "
    "person's key, at an event's id, or at a file's path or a run of its records.",
    "A score and its reasons, which tell about the record that was scored. A scorer's metrics of "
    "its scores and of missing fields, and an evaluation without --epsilon, which are exact.",
    "Anyone who can read the source itself, or the process's memory, where a batch is held.",
    "Timing, such as how far reading has come and when a batch closes. When a pipe's writer sends "
    "whole blocks, arrival times tell of the records' lengths.",
    "Other models trained on the same records.",
    "With a file or pipe: used records that come again shuffled, edited, in a short stretch or "
    "with --new-records; copied or restored state; the first resumption after release 1.0.0; and "
    "an early record that passes for a CSV header. With Kafka: a copied, restored or empty state, "
    "if the group's offsets are lost or reset, or it is started in another group.",
    "CSV with an unpaired quote, which stops the run, or with a line break in a cell under "
    "--no-multiline. Where a run stopped, for such a quote or for used records that came again. "
    "That a topic was refused because it shared no event id with its history.",
    "In a change stream: a row that has no key, or that comes under a new key, unless Debezium "
    "marks that as a change of key. Debezium for SQL Server does so only by the event_serial_no "
    "of its envelope.",
]


def make_statement(document: Document, now: float) -> dict[str, Any]:
    """Whatever rests on the settings is None if the document holds none that can be read."""
    spec, guarantee = spec_of(document.settings), document.privacy
    plan = plan_after(guarantee.changes, spec.plan) if spec else None
    return {
        "model": {"id": document.id, "step": document.step, "records": document.records},
        "date": datetime.datetime.fromtimestamp(now, datetime.UTC).date().isoformat(),
        "version": version("streamdp"),
        "source": _sources(spec, document),
        "label": spec and spec.settings.input.label,
        "classes": document.classes,
        "fields": list(document.encoder.names),
        "former_fields": former_fields(document),
        "warm_start": document.origin,
        "private": guarantee.private,
        "epsilon": guarantee.epsilon,
        "delta": guarantee.delta,
        "now": budget_now(guarantee, plan),
        "changes": changes_told(document, plan),
        "unit": guarantee.unit,
        "max_per_person": guarantee.max_per_person,
        "add_or_remove": spec and plan and _add_or_remove(spec, plan.stated, guarantee),
        "lifetime_epsilon": guarantee.lifetime_epsilon,
        "lifetime": _lifetime(plan, guarantee),
        "events": _events(spec, guarantee),
        "attacker": what_an_attacker_learns(guarantee),
        "protected": _protected(spec, guarantee),
        "mechanism": spec and _mechanism(spec),
        "budget": spec and plan and _budget(spec, plan.stated),
        "published": spec and _published(spec, guarantee),
        "not_covered": [
            _person_gap(guarantee),
            *_origin_gap(document),
            _repeat_gap(guarantee),
            *NOT_COVERED,
        ],
        "deletion": DELETION,
        "unknown": None if spec else UNKNOWN,
    }


def _budget(spec: ModelSpec, plan: Plan) -> dict[str, Any]:
    return {
        "rho": None if spec.local else plan.rho,
        "delta_for_field_names": plan.names_delta,
        "passes": plan.passes,
        "topic_epsilon": dict(plan.topic_epsilon),
        "shares_now": {name: round(part, 6) for name, part in fractions(spec).items() if part},
    }


def _sources(spec: ModelSpec | None, document: Document) -> list[str]:
    """List the inputs from the model's own offsets, since a state may have read several."""
    sources = []
    for stream in sorted(stream for stream, offset in document.offsets.items() if offset):
        name = without_pass(stream) if spec and spec.plan.passes > 1 else stream
        if stream.startswith(UNNAMED):
            sources.append("a file or standard input")
        elif stream.startswith(APPENDED):
            sources.append(f"the appended input {name.removeprefix(APPENDED)!r}")
        elif not stream.startswith(INHERITED):
            sources.append(f"the Kafka topic {topic_of(stream)!r}")
    if document.records and not document.offsets:
        return ["records that a Python program gave it"]
    return list(dict.fromkeys(sources))


def _add_or_remove(spec: ModelSpec, plan: Plan, guarantee: Guarantee) -> dict[str, Any] | None:
    if spec.local or not guarantee.private:
        return None
    unit = guarantee.unit
    epsilon = plan.epsilon_for(removal_part(spec))
    gradients = plan.epsilon_for(1 / 2 if plan.pure else 1 / 4)
    claim = (
        f"The guarantee is for replacing one {unit}'s data. Opacus and InterpretML state ε for "
        f"adding or removing one {unit}. In those terms, the same noise gives ε = "
        f"{rounded_up(epsilon)} at the same δ{' in each period' * bool(plan.period_seconds)}. "
        "For the gradients alone, which is all that Opacus accounts for, it gives ε = "
        f"{rounded_up(gradients)}. Both figures assume that the number and order of records are "
        "public, and that a removed record leaves an empty slot in its batch."
    )
    return {"epsilon": epsilon, "delta": plan.delta, "gradients_epsilon": gradients, "claim": claim}


def _lifetime(plan: Plan | None, guarantee: Guarantee) -> dict[str, Any] | None:
    if guarantee.period_seconds is None:
        return None
    return {
        "period_seconds": guarantee.period_seconds,
        "periods": guarantee.periods,
        "epsilon": guarantee.lifetime_epsilon,
        "delta": guarantee.lifetime_delta,
        "epsilon_limit": guarantee.lifetime_epsilon_limit,
        "most_periods": plan and plan.most_periods,
        "claim": lifetime_claim(guarantee),
    }


def _events(spec: ModelSpec | None, guarantee: Guarantee) -> dict[str, Any] | None:
    field, window = spec and spec.settings.privacy.event_id, guarantee.event_window
    if window is None:
        return None
    name = f"the field {field!r}" if field else "its message's topic and key" if spec else "an id"
    claim = (
        f"An event is named by {name}. Only its first copy counts, so the guarantee "
        f"covers all its copies together. An id is remembered for at least {window:,} further "
        "records after each copy, and across restarts."
    )
    if field:
        claim += " A record without an id is not used."
    elif spec:
        claim += (
            " A message without a key is an event of its own. So is each that was read with "
            "--new-records, from a file, or by release 1.1 or earlier."
        )
    return {"field": field, "window": window, "claim": claim}


def _protected(spec: ModelSpec | None, guarantee: Guarantee) -> str:
    if not guarantee.private:
        return "Nobody. What follows tells how the same settings would work without a seed."
    if guarantee.local:
        return (
            "Each record, per report. Its owner adds the noise, so the daemon never sees it. "
            "Owners choose their own budget; reports that state a larger one than this are unused."
        )
    if guarantee.unit == "person":
        key = f"the field {spec.settings.privacy.person!r}" if spec else "a key"
        has_periods = guarantee.period_seconds is not None
        scope = " in one period" * has_periods
        each = " in each period" * has_periods
        bound = "that period's bound" if has_periods else "the bound above"
        return (
            f"Each person, named by {key}. At most {guarantee.max_per_person} of a "
            f"person's records are used{each}. Replacing the contents of all their records{scope} "
            f"changes the odds of anything published by at most {bound}. So does putting "
            "empty records in their places, key and all"
            + ", and in those of every copy of them" * bool(guarantee.event_window)
            + ": a person's presence is covered, given the stream's length and times."
            + " The lifetime figure is for their records in all periods." * has_periods
        )
    if guarantee.event_window is not None:
        return (
            "Each event: the guarantee is per record, and an event's copies are one record. "
            "Replacing the contents of all of them, apart from the id, changes the odds of "
            "anything published by at most the bound above."
        )
    return (
        "Each record: the guarantee is per record. Replacing one record with any other changes "
        "the odds of anything published by at most the bound above."
    )


def _person_gap(guarantee: Guarantee) -> str:
    if guarantee.max_per_person is None:
        return "People. One with k records is protected only as a group of k, which is weaker."
    return (
        "One person with two keys, or a change that takes the key from only some of their "
        "records. A person's presence, against someone who can tell it from the "
        "number, partitions or times of the records; or if their key, or an id of their events, "
        "is also another's or has the same 64-bit hash."
    )


def _repeat_gap(guarantee: Guarantee) -> str:
    if guarantee.event_window is None:
        return "A record that its producer sends twice, or that is in both a file and a topic."
    return (
        "An event that is sent under two ids, or again after its id was forgotten. The ids "
        "themselves, which are taken to say nothing of what an event holds."
    )


def _origin_gap(document: Document) -> list[str]:
    if document.origin is None:
        return []
    return [
        f"A record that was also given to the model {document.origin}, from which this one "
        "started, or to one before it. Records that only those models used are covered."
        + " An event is not, if it has a copy on each side of that start, or if a model without "
        "event ids used it twice." * bool(document.privacy.event_window)
    ]


def _mechanism(spec: ModelSpec) -> str:
    if spec.local:
        return (
            "The owner clips one gradient and adds independent noise: of density "
            "∝ exp(−ε‖z‖/2C) if their δ is 0, and discrete Gaussian otherwise."
        )
    concentrated = "This is ρ-zCDP, converted to (ε, δ) (Canonne, Kamath and Steinke, 2020)."
    if not spec.plain:
        return (
            "Each record is in one batch in each pass, which is held in memory. The learner takes "
            "many sums over a batch: counts, means, and a gradient for each of its steps. Each "
            "record's term is clipped, and each exact integer sum gets fresh, independent discrete "
            "Gaussian noise. A sum may be chosen from the answers before it, and their costs add "
            f"up within the record's budget (Feldman and Zrnic, 2021). {concentrated} An earlier "
            "run on the same state may have taken one step on each batch, with noise that is "
            "correlated across batches, within the same budget."
        )
    clipping = "Each record's gradient is clipped, and enters one exact integer sum in each pass. "
    if spec.plan.pure:
        return clipping + (
            "Each sum gets independent noise of density ∝ exp(−ε‖z‖/2C) (Song, Chaudhuri and "
            "Sarwate, 2013), and counts get discrete Laplace noise. This is ε-DP in exact "
            "arithmetic, hardened against known floating-point attacks."
        )
    across = f"correlated across {spec.bands} batches" if spec.bands > 1 else "independent"
    return clipping + (
        f"Those sums get exact discrete Gaussian noise, {across}. Any other count or sum gets "
        f"independent noise of that kind. {concentrated} An earlier run on the same state may "
        "have taken many steps on each batch, and published more noisy statistics of the fields, "
        "within the same budget."
    )


def _published(spec: ModelSpec, guarantee: Guarantee) -> list[str]:
    items = ["Every model: its weights, its encoder and its training state."]
    if spec.settings.features is None:
        items.append(
            "The names of common fields, and their kinds. No word, tag or undeclared value of a "
            "category is published."
        )
    had_others = any(change.dropped for change in guarantee.changes) and not spec.local
    if spec.discovers or not spec.plain or had_others:
        items.append(
            "Noisy centres, scales, magnitudes and percentiles of the numbers and times, and noisy "
            "means of the terms. Those give the share of each common hash bucket or declared "
            "value. The noisy share of each class, and so of the records that were usable, and "
            "of the records that lack each field."
        )
    if not spec.plain:
        items.append(
            "Noisy correlations of the numbers, which pairs of fields interact, how far the stream "
            "has drifted, and the noise in each weight. The size of each batch, which follows "
            "from those noisy values and from arrival times."
        )
    if spec.settings.privacy.quality_share and not spec.local:
        items.append(
            "Noised accuracy, loss, field deviations and shares of odd records, and noised counts "
            "of scores by label, with the AUC, calibration, precision and recall that they give."
        )
    return [*items, "All HTTP responses, metrics and Kafka messages, which derive from these."]
