"""Parses the lines that are like one sample in C, where Python would take ten times as long.

A template gives just what its format's own rules would, or raises. So the sample can change the
speed, and nothing else.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from streamdp.formats.base import Rejection
from streamdp.formats.json_text import BYTES_AT_ONCE, is_slow_for_msgspec
from streamdp.formats.rows import Picked, Values
from streamdp.limits import MAX_RECORD_BYTES, MAX_VALUES

_MISSES_PER_SAMPLE = 256  # making a template takes about as long as a few dozen of them


class Template(NamedTuple):
    parse: Callable[[Iterable[bytes]], Iterator[Values]]  # it can go on after it has raised
    unknown: tuple[str, ...]  # the same in all lines that fit


class LinePicker:
    def __init__(
        self, pick: Callable[[Any], Picked], template_like: Callable[[bytes], Template | None]
    ) -> None:
        self._pick, self._template_like = pick, template_like
        self._template: Template | None = None
        self._misses = 0

    def pick_all(self, payloads: Sequence[Any]) -> tuple[list[Values], list[tuple[str, ...]]]:
        records: list[Values] = []
        unknown: list[tuple[str, ...]] = []
        lines = _screened(payloads)
        template = self._template  # read once, as another thread may change it
        while len(records) < len(payloads):
            if template:
                # At a miss, extend keeps the records before it, and `lines` is just past it.
                with suppress(ValueError, msgspec.DecodeError):
                    records.extend(template.parse(lines))
                unknown += [template.unknown] * (len(records) - len(unknown))
                if len(records) == len(payloads):
                    break
            else:
                next(lines)
            values, names = self._pick(payload := payloads[len(records)])
            records.append(values)
            unknown.append(names)
            if not isinstance(values, Rejection) and _may_fit(payload):
                if self._misses % _MISSES_PER_SAMPLE == 0:
                    template = self._template = self._template_like(payload)
                self._misses += 1
        return records, unknown


def _screened(payloads: Sequence[Any]) -> Iterator[bytes]:
    """They come in short runs, between which another thread may take its turn."""
    are_lines = set(map(type, payloads)) == {bytes}
    if not are_lines or (longest := max(map(len, payloads))) > BYTES_AT_ONCE:
        payloads = [payload if _may_fit(payload) else b"?" for payload in payloads]
        longest = max(map(len, payloads), default=0)
    step = 1 + BYTES_AT_ONCE // (1 + longest)
    return chain.from_iterable(payloads[at : at + step] for at in range(0, len(payloads), step))


def _may_fit(line: Any) -> bool:
    """A template does not count the items of lists, so it gets no line that may have too many."""
    if type(line) is not bytes or len(line) > MAX_RECORD_BYTES or is_slow_for_msgspec(line):
        return False
    return len(line) <= MAX_VALUES // 2 or sum(map(line.count, b",[{")) <= MAX_VALUES // 2
