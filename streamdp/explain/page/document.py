"""The explanation as one HTML page, which loads nothing and runs no script."""

from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from streamdp.explain import wording
from streamdp.explain.explanation import Explanation
from streamdp.explain.page.cards import card
from streamdp.explain.page.markup import paragraphs, section, table, tag
from streamdp.explain.page.quality_section import quality_section
from streamdp.explain.parts import Part
from streamdp.explain.wording import factor, percent, with_noise
from streamdp.schema.document import Guarantee
from streamdp.schema.verdict import beats_base_rate, verdict
from streamdp.scoring.logistic import probabilities

TITLE = "What this model has learned"
MOST_CARDS = 200
MIN_FULL_BAR = 0.5  # in log-odds, so that no faint effect gets a full bar
POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(explanation: Explanation) -> str:
    document, style = explanation.document, Element("style")
    style.text = files(__package__).joinpath("page.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", TITLE),
        style,
    )
    origin = f"Made by streamdp explain from the model {document.id}, at step {document.step:,}."
    main = tag(
        "main",
        _opening(explanation),
        _ranking(explanation) if explanation.parts else None,
        _clear_effects(explanation),
        quality_section(document),
        _idle_effects(explanation),
        _privacy(document.privacy),
        tag("footer", origin),
    )
    html = tag("html", head, tag("body", main), lang="en")
    return f"<!doctype html>\n{tostring(html, 'unicode', method='html')}\n"


def _opening(explanation: Explanation) -> Element:
    quality, privacy = explanation.document.quality, explanation.document.privacy
    tiles = []
    if quality and (auc := quality.auc):
        tiles.append((f"{auc.value:.2f} ± {auc.std:.2f}", "AUC; guessing gives 0.5"))
    elif quality and quality.gain:
        tiles.append((with_noise(quality.gain), "accuracy gained over guessing"))
    if quality and quality.positive_ratio:
        positive = explanation.document.classes[1]
        tiles.append((with_noise(quality.positive_ratio), f"of the records are “{positive}”"))
    if explanation.knows_noise:
        clear = sum(map(explanation.matters, explanation.parts))
        tiles.append((f"{clear:,} of {len(explanation.parts):,}", "effects stand out from noise"))
    if privacy.private:
        tiles.append((f"ε = {privacy.epsilon:g}", f"privacy loss per {privacy.unit}"))
    else:
        tiles.append(("NOT private", "made with a seed"))
    alerts = wording.warnings(explanation)
    if beats_base_rate(quality) is False and not explanation.learned_nothing:
        alerts.append(verdict(quality))
    return tag(
        "section",
        tag("h1", TITLE),
        tag("p.lead", wording.subject(explanation)),
        *paragraphs("p.alert", alerts),
        tag("div.tiles", *(tag("div", tag("b", figure), text) for figure, text in tiles)),
        *paragraphs("p.gap", wording.gaps(explanation)),
    )


def _ranking(explanation: Explanation) -> Element:
    longest = max(MIN_FULL_BAR, *(part.size for part in explanation.parts))

    def row(place: int, part: Part) -> Element:
        matters, drawn = explanation.matters(part), part.effects and place < MOST_CARDS
        name = tag("a", part.name, href=f"#part-{place}") if drawn else part.name
        bar = tag(
            "svg",
            tag("rect.size", width=f"{part.size / longest:.1%}", y=3, height=14, rx=2),
            tag("rect.noise", width=f"{min(1, part.noise / longest):.1%}", y=8, height=4),
        )
        lowest, highest = wording.extremes(explanation, part) if matters else ("", "")
        return tag(
            "tr" if matters else "tr.idle",
            tag("th", name, tag("span.kind", part.kind), scope="row"),
            tag("td.marks", bar),
            tag("td", factor(part.size) if part.effects else ""),
            tag("td.end", highest),
            tag("td.end", lowest),
        )

    titles = "Field", "Usual effect", "", "Raises the odds most", "Lowers them most"
    lead = "The bar is the usual factor, up or down, by which a field changes a record's odds."
    lead += " The dark line in it is what noise alone could give." * explanation.knows_noise
    if len(explanation.shown) > MOST_CARDS:
        lead += f" Only the first {MOST_CARDS} have a chart."
    rows = []
    for why, group in wording.groups(explanation).items():
        rows += [tag("tr", tag("th.why", why.capitalize(), colspan=len(titles)))] if why else []
        rows += [row(place, part) for place, part in group]
    return section("What matters most", tag("p.lead", lead), table("ranking", titles, rows))


def _cards(explanation: Explanation, *, mattering: bool) -> list[Element]:
    return [
        card(explanation, part, f"part-{place}")
        for place, part in enumerate(explanation.shown[:MOST_CARDS])
        if part.effects and explanation.matters(part) == mattering
    ]


def _clear_effects(explanation: Explanation) -> Element | None:
    if not (cards := _cards(explanation, mattering=True)):
        return None
    guide = paragraphs("p.lead", _guide(explanation))
    return section("How each field changes the odds", *guide, tag("div.cards", *cards))


def _idle_effects(explanation: Explanation) -> Element | None:
    if not (cards := _cards(explanation, mattering=False)):
        return None
    lead = "These change no prediction by much."
    if explanation.knows_noise:
        lead = (
            "Noise alone could have drawn these. Either they do not matter, or other fields tell "
            "the same, or it takes more records to see their effect."
        )
    return section("Fields with no clear effect", tag("p.lead", lead), tag("div.cards", *cards))


def _guide(explanation: Explanation) -> list[str]:
    classes = explanation.document.classes
    if len(classes) == 2:
        chance = probabilities(explanation.baseline[None])[0, 1]
        start = (
            f"A record that is average in every field has a {percent(chance)} chance of "
            f"“{classes[1]}”. Each field multiplies those odds by the factor in its chart."
        )
    else:
        start = (
            "Each field multiplies the odds of each class, against the average class, by the "
            "factor in its chart. A chart names the classes that its field moves most."
        )
    start += (
        " That is how the model predicts, with the other fields held fixed. It is no proof of a "
        "cause, and fields that are alike share their effect."
    )
    marks = ""
    if (spread := explanation.document.spread) and spread.percentiles:
        marks = "The grey bar under a curve spans about the middle 50% and 90% of the records."
    if explanation.knows_noise:
        holds = "the true effect, given the other fields"
        if not (spread and spread.response is not None):
            holds = "the curve that the same training finds on average, which may be too flat"
        marks = (
            f"About 9 times in 10, the band holds {holds}. A factor is grey if noise alone could "
            f"explain it. {marks}"
        )
    if explanation.names.records and explanation.names.wanted:
        marks += " Values that share a hash bucket share a factor: “a | b (+3)” is five of them."
    return [start, marks.strip()]


def _privacy(guarantee: Guarantee) -> Element:
    if not guarantee.private:
        return section("Privacy", tag("p.alert", wording.NOT_PRIVATE))
    changed = "the contents of one person's records" if guarantee.unit == "person" else "one record"
    changed += " in one period" * bool(guarantee.period_seconds)
    slack = f", but for a chance of {guarantee.delta:g}" if guarantee.delta else ""
    bound = factor(guarantee.epsilon).replace("×", "")
    texts = [
        f"The model is differentially private: {wording.privacy_claim(guarantee)} Replacing "
        f"{changed} changes the probability of any published result by at most the factor "
        f"exp(ε), which is about {bound}{slack}.",
        "Someone who has k records is protected only as a group of k, which is weaker."
        * (guarantee.unit == "record"),
        "This page was made from the published model, so it spent no budget. What is taken from "
        "--values, and the score of any one record, are not covered. For all the terms, run "
        "streamdp statement.",
    ]
    return section("Privacy", *paragraphs("p", texts))
