"""Splits one record of a delimited file into the texts of its columns."""

import codecs
import csv
import re
from functools import lru_cache

from streamdp.formats import reasons
from streamdp.formats.base import Rejection


def split_cells(line: bytes, delimiter: str) -> list[str] | Rejection:
    """The cells, without their quotes but not trimmed."""
    try:
        text = line.removeprefix(codecs.BOM_UTF8).decode()
    except UnicodeDecodeError:
        return reasons.NOT_UTF8
    if '"' not in text:
        return text.split(delimiter)
    if text.count('"') % 2:
        return reasons.STRAY_QUOTE
    if '="' not in text and delimiter != " ":
        try:
            return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            pass
    return _split_padded(text, delimiter)


def _split_padded(text: str, delimiter: str) -> list[str] | Rejection:
    """Slower than csv, but it takes spaces after a closing quote, and cells of any length."""
    pattern, text = _cell_pattern(delimiter), text + delimiter
    cells, position = [], 0
    while position < len(text):
        cell = pattern.match(text, position)
        if cell is None:
            return reasons.STRAY_QUOTE
        cells.append(cell[2] if cell[1] is None else cell[1].replace('""', '"'))
        position = cell.end()
    return cells


@lru_cache(maxsize=16)
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    end = re.escape(delimiter)
    padding = rf"[^\S{end}]*+"
    quoted = rf'=?"((?:[^"]++|"")*+)"{padding}'  # ="007" is how exports keep zeros from Excel
    return re.compile(rf'{padding}(?:{quoted}|(?!")([^{end}]*+)){end}')
