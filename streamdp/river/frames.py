"""Cuts a pandas, polars or pyarrow frame into rows. formats/frames.py reads them."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from river.utils import dataframe

from streamdp.errors import PrivacyError
from streamdp.formats.flattening import is_filler
from streamdp.privacy.entropy import Secret
from streamdp.schema.layout import Layout
from streamdp.schema.shapes import is_padded
from streamdp.values.scalars import canonical_text, may_have_lost_digits

log = logging.getLogger(__name__)

Row = dict[Any, Any]

_NUMBERS, _ROWS_SEEN = frozenset({bool, int, float}), 64
_WHOLE = re.compile(r"(-?)([0-9]+)")

ZEROS_COME_AND_GO = (
    "a column that is filled with zeros is in some frames and not in others, as after get_dummies "
    "on each minibatch. One row could then change how all the others are read. Pass the category "
    "itself, which DPClassifier encodes privately, or give every frame the same columns"
)
UNUSED_COLUMNS = (
    "some columns are not used so far, because too few rows have held a value other than zero in "
    "them. If their names are public, declare them in `fields`"
)


def split_rows(
    native: Any, identifiers: Collection[str | None] = (), *, to_learn: bool = True
) -> list[Row]:
    """A sparse column is absent from the rows that hold its fill value."""
    frame = dataframe.into_frame(native)
    rows: list[Row] = [{} for _ in range(len(frame))]
    for label, cells in _columns(frame, to_learn):
        # One row's label, such as 2.5, turns pandas' labels 0 and 1 into 0.0 and 1.0.
        name = int(label) if isinstance(label, float) and label.is_integer() else label
        # How many digits a key can have lost depends on the width of its float.
        narrow = str(name) in identifiers and str(frame.schema[label]) == "Float32"
        for index, value in cells:
            rows[index][name] = np.float32(value) if narrow and type(value) is float else value
    return rows


def _columns(frame: Any, to_learn: bool) -> Iterator[tuple[Any, Iterable[tuple[int, Any]]]]:
    def cells(values: list[Any], is_category: bool) -> Iterable[tuple[int, Any]]:
        respell = _as_code if is_category else _unpadded
        return enumerate(map(respell, values) if to_learn else values)

    if not frame.implementation.is_pandas():
        for label, values in frame.to_dict(as_series=False).items():
            is_category = str(frame.schema[label]).startswith(("Categorical", "Enum"))
            yield label, cells(values, is_category)
        return
    for label, column in frame.to_native().items():
        # River's OneHotEncoder gives sparse bytes for a frame, where it gives zeros for a dict.
        if not hasattr(column, "sparse") or column.dtype.subtype == np.uint8:
            yield label, cells(column.tolist(), str(column.dtype) == "category")
            continue
        array = column.array
        stored = zip(array.sp_index.to_int_index().indices, array.sp_values.tolist(), strict=True)
        # The fill value is 0 or NaN by the dtype, so either one means absent.
        yield label, [(index, value) for index, value in stored if not is_filler(value)]


def _as_code(value: Any) -> Any:
    """A leading zero changes no value, and tells discovery that a whole number is a code."""
    if isinstance(value, bool) or may_have_lost_digits(value):
        return value
    whole = _WHOLE.fullmatch(canonical_text(value) or "")
    return f"{whole[1]}0{whole[2]}" if whole else value


def _unpadded(value: Any) -> Any:
    """A parser keeps the zeros of 007 only if some other row holds text, so they tell nothing."""
    return canonical_text(value) if type(value) is str and is_padded(value) else value


class ColumnWatch(Secret):
    """Watches for two things that reading a frame cannot mend. It names no column."""

    def __init__(self) -> None:
        self._last: Sequence[Row] | None = None  # the first rows of the last frame
        self._warned = False

    def refuse_changed_zeros(self, rows: Sequence[Row], layout: Layout) -> None:
        """A zero is a value and an absent column is not, so neither can stand for the other."""
        last = self._last or rows
        for name in last[0].keys() ^ rows[0].keys():
            cells = [row.get(name) for row in (last if name in last[0] else rows)[:_ROWS_SEEN]]
            if _is_zero_filled(cells) and _may_be_read(str(name), cells, layout):
                raise PrivacyError(ZEROS_COME_AND_GO)
        self._last = rows[:_ROWS_SEEN]

    def warn_of_unused(self, row: Row, settled: Collection[str]) -> None:
        """`row` is any row of a frame. `settled` has the names in use, once discovery is over."""
        if self._warned:
            return
        roots = {name.partition(".")[0] for name in settled}
        if any(str(name).partition(".")[0] not in roots for name in row):
            self._warned = True
            log.warning(UNUSED_COLUMNS)


def _is_zero_filled(cells: list[Any]) -> bool:
    are_numbers = _NUMBERS.issuperset(map(type, cells)) and all(x == x for x in cells)
    return are_numbers and 2 * cells.count(0) >= len(cells) > 1


def _may_be_read(name: str, cells: list[Any], layout: Layout) -> bool:
    """In a way that tells zero from missing. Flags are refused at once, and not months later."""
    if fields := [field for field in layout.fields if layout.key(field.name) == layout.key(name)]:
        return not all(field.unscaled for field in fields)
    return layout.list_unknown and not layout.ignores(name) and float not in map(type, cells)
