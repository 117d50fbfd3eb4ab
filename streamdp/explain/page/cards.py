"""One card for each field or pair, with a chart of each of its effects."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np

from streamdp.explain import axes, wording
from streamdp.explain.effects import BAND, Bars, Curve, Effect, Grid
from streamdp.explain.explanation import Explanation
from streamdp.explain.page.markup import paragraphs, table, table_row, tag
from streamdp.explain.page.plot import Plot, Scale, legend
from streamdp.explain.parts import MISSING, Part
from streamdp.explain.wording import factor, percent
from streamdp.privacy.matrix import Array

# Every chart spans at least these log-odds, so that a faint effect looks faint.
LEAST_REACH = math.log(4.5)
MOST_LINES, MOST_COLUMNS, MOST_GRIDS = 4, 6, 2  # classes
WIDE = 7  # columns, from which a card takes the page's whole width
DARKEST = math.log(10)


def card(explanation: Explanation, part: Part, anchor: str) -> Element:
    matters, classes = explanation.matters(part), explanation.row_classes
    summary = wording.why_no_effect(explanation, part) or f"usual effect {factor(part.size)}"
    header = tag("h3", part.name), tag("span.kind", part.kind), tag("span.size", summary)
    figures = []
    for effect in part.effects:
        name = f"{part.name}: {effect.title}" if effect.title else part.name
        title = tag("h4", effect.title) if effect.title else None
        notes = paragraphs("p.note", [effect.note])
        is_noise = explanation.knows_noise and not effect.stands_out(part.tests)
        figures.append(
            tag("figure" + ".idle" * is_noise, title, *_charts(effect, classes, name), *notes)
        )
    several = sum(bool(effect.title) for effect in part.effects) > 1
    wide = several or any(len(e.column_labels) >= WIDE for e in part.effects if isinstance(e, Grid))
    return tag(
        "article" + ".idle" * (not matters) + ".wide" * wide,
        tag("header", *header),
        tag("div.panels" if several else "div", *figures),
        *paragraphs(
            "p.note", ["" if explanation.is_watched(part.name) else _if_missing(part), part.note]
        ),
        id=anchor,
    )


def _if_missing(part: Part) -> str:
    shown = any(effect.labels == [MISSING] for effect in part.effects)
    if shown or len(part.level) > 1 or abs(part.level[0]) < 0.1 or part.kind == "categories":
        return ""
    return f"A record without a value gets {factor(-part.level[0])}."


def _charts(effect: Effect, classes: Sequence[str], name: str) -> list[Element]:
    shares = effect.shares if effect.shares.any() else np.ones(len(effect.shares))
    rows = np.argsort(-(effect.values**2 @ shares), kind="stable").tolist()
    if isinstance(effect, Curve):
        return _curve(effect, classes, rows, name)
    if isinstance(effect, Grid):
        return [_grid(effect, row, classes) for row in rows[:MOST_GRIDS]]
    assert isinstance(effect, Bars)
    if not len(effect.usual):
        return paragraphs("p.note", ["No value has an effect of its own yet."])
    return [_forest(effect) if len(rows) == 1 else _by_class(effect, classes, rows[:MOST_COLUMNS])]


def _odds_scale(values: Array, errors: Array) -> Scale:
    """Return an axis of odds, with room for the band unless that would dwarf the effect."""
    reach = max(LEAST_REACH, 1.5 * float(np.abs(values).max()))
    low = max(-reach, min(-LEAST_REACH, float((values - BAND * errors).min())))
    high = min(reach, max(LEAST_REACH, float((values + BAND * errors).max())))
    low, high = max(low, -wording.LARGEST_LOG_ODDS), min(high, wording.LARGEST_LOG_ODDS)
    base = next((b for b in (2, 4, 10, 100) if high - low < 5.5 * math.log(b)), 1000)
    powers = range(math.ceil(low / math.log(base)), math.floor(high / math.log(base)) + 1)
    ticks = {p * math.log(base): f"×{base**p:.2g}" if p < 0 else f"×{base**p:,}" for p in powers}
    return Scale(low, high, ticks)


def _curve(curve: Curve, classes: Sequence[str], rows: list[int], name: str) -> list[Element]:
    points, drawn, margins = curve.points, sorted(rows[:MOST_LINES]), BAND * curve.errors
    low, high = float(points[0]), float(points[-1])
    x = Scale(low, high, axes.ticks(curve.axis, low, high), logarithmic=curve.axis == "logarithm")
    plot = Plot(f"The odds by {name}", x, _odds_scale(curve.values, curve.errors), 200)
    plot.line("level", [low, high], [0, 0])
    for row in rows[MOST_LINES:][:30]:
        plot.line("other", points[::2], curve.values[row, ::2])
    for place, row in enumerate(drawn if margins.any() else ()):
        values, margin = curve.values[row], margins[row]
        plot.band(f"c{place}", (points, values + margin), (points, values - margin))
    for place, row in enumerate(drawn):
        plot.line(f"curve.c{place}", points, curve.values[row])
    if curve.is_surveyed:
        for style, levels in ("most", [0.05, 0.95]), ("half", [0.25, 0.75]):
            start, end = plot.x(points[curve.shares.cumsum().searchsorted(levels)]).tolist()
            at = plot.bottom + 7
            plot.add(tag(f"line.{style}", x1=start, x2=end, y1=at, y2=at))
    if len(rows) == 1:
        return [plot.svg]
    keys = [(f"curve.c{place}", classes[row]) for place, row in enumerate(drawn)]
    return [plot.svg, legend(keys + [("other", "other classes")] * (len(rows) > len(drawn)))]


def _forest(bars: Bars) -> Element:
    """Draw a forest plot: a row for each value, with its odds as a dot and its band as a bar."""
    values, errors, cutoffs = bars.values[0], bars.errors[0], bars.cutoffs
    scale = _odds_scale(values[bars.usual], errors[bars.usual])

    def at(value: float) -> str:
        return f"{scale.fraction(value):.1%}"

    def row(place: int) -> Element:
        value, margin = values[place], BAND * errors[place]
        style = "faint" if abs(value) <= cutoffs[place] else "c0"
        marks = [
            tag("line.grid" if tick else "line.level", x1=at(tick), x2=at(tick), y1=0, y2="100%")
            for tick in scale.ticks
        ]
        if margin:
            ends = {"x1": at(value - margin), "x2": at(value + margin)}
            marks.append(tag(f"line.range.{style}", y1="50%", y2="50%", **ends))
        marks.append(tag(f"circle.{style}", cx=at(value), cy="50%", r=4))
        chart, odds = tag("td.marks", tag("svg", *marks)), tag("td", factor(value))
        name = "tr.unsure" if style == "faint" else "tr"
        return table_row(bars.labels[place], _share_cell(bars, place), chart, odds, name=name)

    ticks = [tag("text.middle", text, x=at(tick), y=11) for tick, text in scale.ticks.items()]
    home = list(scale.ticks).index(0)
    axis = tag("svg", *(ticks if len(ticks) < 4 else ticks[home % 2 :: 2]))
    return table(
        "forest", ["", "Share" * bars.is_surveyed, axis, "Odds"], map(row, bars.usual.tolist())
    )


def _share_cell(bars: Bars, place: int) -> Element:
    share = percent(bars.shares[place]) if bars.shares[place] else "rare"
    return tag("td.share", share if bars.is_surveyed else "")


def _by_class(bars: Bars, classes: Sequence[str], rows: list[int]) -> Element:
    def line(place: int) -> Element:
        odds = (_shaded(bars, row, place) for row in sorted(rows))
        return table_row(bars.labels[place], _share_cell(bars, place), *odds)

    titles = ["", "Share" * bars.is_surveyed, *(classes[row] for row in sorted(rows))]
    return table("shaded", titles, map(line, bars.usual.tolist()))


def _grid(grid: Grid, row: int, classes: Sequence[str]) -> Element:
    places = np.arange(len(grid.labels)).reshape(len(grid.row_labels), -1).tolist()
    lines = [
        table_row(label, *(_shaded(grid, row, place) for place in along))
        for label, along in zip(grid.row_labels, places, strict=True)
    ]
    of_class = f", for “{classes[row]}”" if len(classes) > 1 else ""
    caption = tag("h4", "{} ↓ and {} →".format(*grid.names) + of_class)
    return tag("div", caption, table("shaded", ["", *grid.column_labels], lines))


def _shaded(effect: Effect, row: int, place: int) -> Element:
    value, margin = effect.values[row, place], BAND * effect.errors[row, place]
    band = f"{factor(value - margin)}–{factor(value + margin)}".replace("×", "")
    content = factor(value), tag("small", band) if margin else None
    if place not in effect.usual:
        return tag("td.unsure", factor(value), tag("small", "rare"))
    if abs(value) <= effect.cutoffs[place]:
        return tag("td.unsure", *content)
    hue, depth = "up" if value > 0 else "down", 0.03 + 0.6 * min(1, abs(value) / DARKEST)
    return tag("td", *content, style=f"background:rgb(var(--{hue})/{depth:.2f})")
