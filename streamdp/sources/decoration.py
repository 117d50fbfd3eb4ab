"""Lines that people put around a table, which need no score. In a run, each takes its slot."""

import logging
import re
from collections.abc import Collection
from itertools import compress

from streamdp.formats.base import Rejection
from streamdp.formats.cells import split_cells
from streamdp.limits import MAX_TITLE_LINES
from streamdp.sources.lines import Lines
from streamdp.sources.opening import Dialect
from streamdp.values.scalars import canonical_text, to_number

log = logging.getLogger(__name__)

_FENCE = b"```"
_OPENING_FENCE = re.compile(rb"```\w*\s*")
_RULED = re.compile(r":?[-=+]{3,}:?")
_TOTALS = re.compile(rb'[\s,;|"]*(?:(?:grand )?totals?|sum):?"?[,;|\t]', re.IGNORECASE)
_BRACKETED = re.compile(r"[(\[][^\d\"'{]+\d?[)\]]")
_DIGIT = re.compile(r"(?<![^\W\d_])\d")  # but not that of m2


def undecorated(lines: Lines, dialect: Dialect, numbers: Collection[str], *, is_top: bool) -> Lines:
    """`numbers` are the columns of numbers and times. `is_top` tells that no record came before."""
    texts, places = lines
    for _ in range(MAX_TITLE_LINES if is_top else 0):
        if not (texts and (what := _decoration(texts[0], dialect, numbers))):
            break
        log.info("line %d is taken for %s, and gets no answer", places[0], what)
        texts, places = texts[1:], places[1:]
    # These may be records, so they keep their answers.
    for at in {0 if is_top else len(texts) - 1, len(texts) - 1} if texts else ():
        if dialect.delimiter and _TOTALS.match(texts[at]):
            log.warning("line %d looks like a row of totals. If so, ignore its answer", places[at])
        elif dialect.delimiter and not texts[at].strip(dialect.separators + b"-"):
            log.warning("line %d has only empty cells, so its answer means nothing", places[at])
    if _FENCE not in texts or len(dialect.columns or ()) == 1:
        return Lines(texts, places)
    kept = [text != _FENCE for text in texts]
    return Lines(list(compress(texts, kept)), list(compress(places, kept)))


def _decoration(line: bytes, dialect: Dialect, numbers: Collection[str]) -> str | None:
    if dialect.delimiter is None:
        return "a code fence" if _OPENING_FENCE.fullmatch(line) else None
    cells, columns = split_cells(line, dialect.delimiter), dialect.columns or ()
    if isinstance(cells, Rejection) or len(columns) < 2:
        return None
    filled = [cell for cell in map(str.strip, cells) if cell]
    if filled and all(map(_RULED.fullmatch, filled)):
        return "a ruled line"
    # A row of units holds no value that a model could read, so no real score is lost.
    held = [(n, c.strip()) for n, c in zip(columns, cells, strict=False) if canonical_text(c)]
    are_units = all(
        _BRACKETED.fullmatch(cell)
        or (name in numbers and to_number(cell) is None and not _DIGIT.search(cell))
        for name, cell in held
    )
    return "a row of units" if are_units and any(name in numbers for name, _ in held) else None
