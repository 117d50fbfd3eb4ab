"""The page's sections on the fields: their ranking, and a chart of each."""

from xml.etree.ElementTree import Element

from streamdp.explain import wording
from streamdp.explain.explanation import Explanation
from streamdp.explain.page.cards import card
from streamdp.explain.page.markup import paragraphs, section, table, tag
from streamdp.explain.parts import Part
from streamdp.explain.wording import factor, percent
from streamdp.scoring.logistic import probabilities

MOST_CARDS = 200
MIN_FULL_BAR = 0.5  # in log-odds, so that no faint effect gets a full bar


def field_sections(explanation: Explanation) -> list[Element | None]:
    if not explanation.parts:
        return []
    return [_ranking(explanation), _clear_effects(explanation), _idle_effects(explanation)]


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
    gaps = paragraphs("p.gap", wording.gaps(explanation))
    return section("What matters most", tag("p.lead", lead), table("ranking", titles, rows), *gaps)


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
    if explanation.names.records:
        marks += " Values that share a hash bucket share a factor: “a | b (+3)” is five of them."
    return [start, marks.strip()]
