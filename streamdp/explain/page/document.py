"""The model card: one HTML page, which loads nothing and runs no script."""

import hashlib
import json
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

from streamdp.explain import wording
from streamdp.explain.explanation import Explanation
from streamdp.explain.limits import limits
from streamdp.explain.page.evaluation_section import evaluation_section
from streamdp.explain.page.field_sections import field_sections
from streamdp.explain.page.markup import bullets, facts, paragraphs, section, tag, tiles
from streamdp.explain.page.quality_section import quality_section
from streamdp.explain.wording import with_noise
from streamdp.schema.document import Document
from streamdp.schema.evaluation import Evaluation
from streamdp.schema.verdict import beats_base_rate, verdict
from streamdp.statement.facts import make_statement
from streamdp.statement.page import sections_of

TITLE = "Model card"
POLICY = "default-src 'none'; style-src 'unsafe-inline'"
SIGNERS = "Model owner", "Privacy officer"
BLANKS = "Name", "Date", "Signature"


def page(explanation: Explanation, text: bytes, evaluation: Evaluation | None, now: float) -> str:
    """`text` is the model's document as it was read."""
    document, style = explanation.document, Element("style")
    style.text = files(__package__).joinpath("page.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{TITLE}: {document.id}, step {document.step:,}"),
        style,
    )
    statement = make_statement(document, now)
    digest = hashlib.sha256(text + b"\n").hexdigest()  # as model.json and /v1/model end
    main = tag(
        "main",
        _opening(explanation, evaluation, statement, digest),
        evaluation_section(evaluation) if evaluation else None,
        # Two tables of thresholds would leave a reader to guess which one to use.
        None if evaluation and evaluation.thresholds else quality_section(document),
        *field_sections(explanation),
        _privacy(statement),
        _settings(document),
        section("Limits", bullets(limits(explanation, evaluation))),
        _signatures(document, digest),
    )
    is_exact = evaluation is not None and not evaluation.private
    is_covered = document.privacy.private and not (is_exact or explanation.names.records)
    # Each printed sheet carries these. They are CSS, so they hold no text of the model's.
    margins = f'--sheet:"{TITLE}, SHA-256 {digest[:16]}"'
    margins += "" if is_covered else ';--flag:"NOT PRIVATE"'
    html = tag("html", head, tag("body", main), lang="en", style=margins)
    return f"<!doctype html>\n{tostring(html, 'unicode', method='html')}\n"


def _opening(
    explanation: Explanation, evaluation: Evaluation | None, statement: dict[str, Any], digest: str
) -> Element:
    document = explanation.document
    summary = {
        "Label": statement["label"],
        "Model": tag("span", tag("code", document.id), f", step {document.step:,}"),
        "Started from": document.origin and tag("code", document.origin),
        "SHA-256": tag("code", digest),
        "Privacy": wording.privacy_claim(document.privacy),
        "In training": " ".join(wording.quality_text(document)),
        "Evaluation": _judged(evaluation),
        "Card made": f"On {statement['date']} (UTC), by streamdp {statement['version']}",
    }
    return tag(
        "section",
        tag("h1", TITLE),
        tag("p.lead", wording.subject(explanation)),
        *paragraphs("p.alert", _alerts(explanation, evaluation)),
        tiles(_headlines(explanation)),
        facts(summary),
    )


def _judged(evaluation: Evaluation | None) -> str:
    if evaluation is None:
        return "None was given."
    if not evaluation.private:
        return evaluation.verdict
    return f"{evaluation.verdict} The figures are noised, at their own ε = {evaluation.epsilon:g}."


def _alerts(explanation: Explanation, evaluation: Evaluation | None) -> list[str]:
    document, alerts = explanation.document, wording.warnings(explanation)
    if beats_base_rate(document.quality) is False and not explanation.learned_nothing:
        alerts.append(verdict(document.quality))
    if evaluation is None:
        return alerts
    if not evaluation.private:
        alerts.append(
            "The evaluation's figures are exact, and the guarantee does not cover them. So this "
            "card is NOT private: guard it like the records that were judged."
        )
    if evaluation.model.step != document.step:
        alerts.append(
            f"The evaluation is of step {evaluation.model.step:,}, and this card is of step "
            f"{document.step:,}. Its figures may not hold for this model."
        )
    return alerts if evaluation.beats_constant else [*alerts, evaluation.verdict]


def _headlines(explanation: Explanation) -> list[tuple[str, str]]:
    quality, privacy = explanation.document.quality, explanation.document.privacy
    found = []
    if quality and (auc := quality.auc):
        found.append((f"{auc.value:.2f} ± {auc.std:.2f}", "AUC in training; guessing is 0.5"))
    elif quality and quality.gain:
        found.append((with_noise(quality.gain), "accuracy over guessing, in training"))
    if quality and quality.positive_ratio:
        positive = explanation.document.classes[1]
        found.append((with_noise(quality.positive_ratio), f"of the records are “{positive}”"))
    if explanation.knows_noise:
        clear = sum(map(explanation.matters, explanation.parts))
        found.append((f"{clear:,} of {len(explanation.parts):,}", "effects stand out from noise"))
    if not privacy.private:
        return [*found, ("NOT PRIVATE", "made with a seed")]
    unit = privacy.unit + " and period" * bool(privacy.period_seconds)
    return [*found, (f"ε = {privacy.epsilon:g}", f"privacy loss per {unit}")]


def _privacy(statement: dict[str, Any]) -> Element:
    alert = None if statement["private"] else tag("p.alert", wording.NOT_PRIVATE)
    terms = {title: bullets(items) for title, items in sections_of(statement).items()}
    return section("Privacy statement", alert, facts(terms))


def _settings(document: Document) -> Element:
    if not document.settings:
        return section("Settings", tag("p", "This model's document does not hold its settings."))

    def listed(values: dict[str, Any]) -> Element:
        pairs = (
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()
        )
        return tag("div.settings", *(tag("code", pair) for pair in pairs))

    lead = (
        "These are the settings under which this step was made. It does not publish a seed, the "
        "path of a warm start, how its input was read, whether new_records turned off the check "
        "for used records, or the settings of Kafka and the service. Any other that is not listed "
        "was not set."
    )
    if document.privacy.changes:
        lead += " Earlier records were used under other settings, as the privacy statement tells."
    tables = {f"[{name}]": listed(values) for name, values in document.settings.items() if values}
    return section("Settings", tag("p.lead", lead), facts(tables))


def _signatures(document: Document, digest: str) -> Element:
    lines = [tag("tr", tag("th", "Approved use", scope="row"), tag("td", colspan=3))]
    lines += [
        tag(
            "tr",
            tag("th", role, scope="row"),
            *(tag("td", tag("small", blank)) for blank in BLANKS),
        )
        for role in SIGNERS
    ]
    subject = tag(
        "p",
        "We have read this card, and approve the model ",
        tag("code", document.id),
        f" at step {document.step:,} for the use below. Its document has the SHA-256 ",
        tag("code", digest),
        ".",
    )
    return tag("section.signing", tag("h2", "Approval"), subject, tag("table", *lines))
