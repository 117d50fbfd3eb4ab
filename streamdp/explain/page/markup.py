"""Builds HTML and SVG as a tree, whose writer escapes every text and attribute."""

from collections.abc import Iterable, Mapping, Sequence
from xml.etree.ElementTree import Element

from streamdp.explain.wording import printable

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: str | float) -> Element:
    """Build an element. `name` may carry classes, as in "p.note"; _ in an attribute means -."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        text = printable(value) if isinstance(value, str) else f"{round(value, 1):g}"
        element.set(key.replace("_", "-"), text)
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def table(name: str, titles: Iterable[Child], rows: Iterable[Element]) -> Element:
    """Build a table that scrolls sideways if it is too wide for the screen."""
    head = tag("thead", tag("tr", *(tag("th", title, scope="col") for title in titles)))
    return tag("div.scroll", tag(f"table.{name}", head, tag("tbody", *rows)))


def table_row(label: str, *cells: Element, name: str = "tr") -> Element:
    return tag(name, tag("th", label, scope="row"), *cells)


def section(title: str, *children: Child) -> Element:
    return tag("section", tag("h2", title), *children)


def tiles(figures: Iterable[tuple[str, str]]) -> Element:
    return tag("div.tiles", *(tag("div", tag("b", figure), text) for figure, text in figures))


def facts(named: Mapping[str, Child]) -> Element:
    """Build a list of names and values, without those that are empty."""
    given = ((name, value) for name, value in named.items() if value not in (None, ""))
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in given))


def bullets(texts: Sequence[str]) -> Element:
    return tag("ul", *(tag("li", text) for text in texts)) if len(texts) > 1 else tag("p", *texts)


def paragraphs(name: str, texts: Iterable[str]) -> list[Element]:
    return [tag(name, text) for text in texts if text]
