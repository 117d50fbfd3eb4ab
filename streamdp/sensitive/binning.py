"""The one bin in which a record falls, in each histogram of a survey."""

from collections.abc import Sequence

import numpy as np

from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.base import FIRST_NUMBER_BIN, MISSING_BIN, Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.messages import Stage
from streamdp.schema.shapes import ShapeProbe

# With so few, comparing all fields with each edge is much quicker than a search for each field.
FEW_EDGES = 16


class Binner:
    """`read` are the rows' cells. Fields of one name share a histogram, and the last decides."""

    def __init__(self, stage: Stage, read: Sequence[Field]) -> None:
        self._stage = stage
        numbers = {field.name for field in read if field.numeric}
        binned = [
            (cell, field)
            for cell, field in enumerate(read)
            if field.name in (stage.shapes if isinstance(field, ShapeProbe) else stage.edges)
            and not (
                isinstance(field, HashedField) and field.name in numbers and not field.text_only
            )
        ]
        first = {field.name: cell for cell, field in reversed(binned)}
        coarse = {
            cell: field.name
            for cell, field in binned
            if cell == first[field.name]
            and type(field).bins is Field.bins
            and len(stage.edges[field.name]) <= FEW_EDGES
        }
        self._others = [(cell, field) for cell, field in binned if cell not in coarse]
        places = {name: place for place, name in enumerate(stage.edges)}
        self._cells, self._histograms = list(coarse), [places[name] for name in coarse.values()]
        inner = [stage.edges[name][1:-1] for name in coarse.values()]
        # No value passes NaN, so it pads the fields that have fewer edges.
        self._edges = np.full((max(map(len, inner), default=0), len(inner), 1), np.nan)
        for column, edges in enumerate(inner):
            self._edges[: len(edges), column, 0] = edges

    def bins(self, cells: Array) -> Integers:
        """Records × histograms."""
        edges = self._stage.edges
        bins = np.full((len(edges), len(cells)), MISSING_BIN)
        if self._cells:
            values = cells.T[self._cells]
            passed = np.full(values.shape, FIRST_NUMBER_BIN, np.uint8)
            for edge in self._edges:
                passed += (values >= edge).view(np.uint8)
            passed[np.isnan(values)] = MISSING_BIN
            bins[self._histograms] = passed
        by_name, width = dict(zip(edges, bins, strict=True)), self._stage.histograms_shape[1]
        for cell, field in self._others:
            held = cells[:, cell] == cells[:, cell]
            by_name[field.name][held] = field.bins(cells[held, cell], edges[field.name]) % width
        return bins.T
