"""A chart with two axes, in SVG."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import ArrayLike

from streamdp.explain.page.markup import tag
from streamdp.privacy.matrix import Array

WIDTH, LEFT, RIGHT, TOP, BOTTOM, TITLE = 420, 48, 16, 8, 30, 16


class Scale(NamedTuple):
    low: float
    high: float
    ticks: Mapping[float, str]
    title: str = ""
    logarithmic: bool = False

    def fraction(self, values: ArrayLike) -> Array:
        """Return each value's position along the axis, clipped to between 0 and 1."""
        warp = np.log if self.logarithmic else np.asarray
        low, high = warp(self.low), warp(self.high)
        return np.asarray((warp(np.clip(values, self.low, self.high)) - low) / (high - low))


class Plot:
    def __init__(self, description: str, x: Scale, y: Scale, height: int) -> None:
        self._x, self._y = x, y
        self._left = LEFT + TITLE * bool(y.title)
        self.bottom = bottom = height - BOTTOM - TITLE * bool(x.title)
        box = f"0 0 {WIDTH} {height}"
        self.svg = tag("svg.plot", viewBox=box, role="img", aria_label=description)
        for value, text in y.ticks.items():
            at = float(self.y(value))
            self.add(tag("line.grid", x1=self._left, x2=WIDTH - RIGHT, y1=at, y2=at))
            self.add(tag("text.end", text, x=self._left - 6, y=at + 4))
        for value, text in x.ticks.items():
            at = float(self.x(value))
            self.add(tag("line.grid", x1=at, x2=at, y1=TOP, y2=bottom))
            half = 3.3 * len(text)
            self.add(tag("text.middle", text, x=min(at, WIDTH - half), y=bottom + 25))
        if x.title:
            self.add(tag("text.middle", x.title, x=(self._left + WIDTH - RIGHT) / 2, y=height - 4))
        if y.title:
            self.add(tag("text.middle", y.title, x=-bottom / 2, y=12, transform="rotate(-90)"))

    def x(self, values: ArrayLike) -> Array:
        return self._left + (WIDTH - RIGHT - self._left) * self._x.fraction(values)

    def y(self, values: ArrayLike) -> Array:
        return self.bottom - (self.bottom - TOP) * self._y.fraction(values)

    def add(self, element: Element) -> None:
        self.svg.append(element)

    def line(self, style: str, xs: ArrayLike, ys: ArrayLike) -> None:
        self.add(tag(f"polyline.{style}", points=self._points(xs, ys)))

    def band(self, style: str, upper: tuple[Array, Array], lower: tuple[Array, Array]) -> None:
        """Fill the area between two lines, each given as its xs and its ys."""
        xs, ys = np.hstack([upper, np.fliplr(lower)])
        self.add(tag(f"polygon.band.{style}", points=self._points(xs, ys)))

    def dot(self, style: str, x: float, y: float, hint: str) -> None:
        at = {"cx": float(self.x(x)), "cy": float(self.y(y))}
        self.add(tag(f"circle.{style}", tag("title", hint), r=3.5, **at))

    def _points(self, xs: ArrayLike, ys: ArrayLike) -> str:
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(self.x(xs), self.y(ys), strict=True))


def legend(entries: Iterable[tuple[str, str]]) -> Element:
    """Build a legend from pairs of a line's style and its name."""
    keys = [
        tag("span", tag("svg", tag(f"line.{style}", x1=0, x2=22, y1=5, y2=5)), name)
        for style, name in entries
    ]
    return tag("p.legend", *keys)
