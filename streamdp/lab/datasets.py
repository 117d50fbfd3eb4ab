"""Data for a study: rows on the unit sphere, in two classes. Nothing here is private."""

import logging
from collections.abc import Collection
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from streamdp.config import make_settings
from streamdp.errors import SettingsError
from streamdp.formats.base import REJECTED, Rows
from streamdp.limits import MAX_FIELDS
from streamdp.privacy.matrix import Array, Integers
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.layout import Layout
from streamdp.settings import InputSettings
from streamdp.sources.columns import Wanted
from streamdp.sources.file import FileSource
from streamdp.sources.preview import Pieces, preview
from streamdp.training.discovery.names import undecided_fields

log = logging.getLogger(__name__)

SYNTHETIC_DIMENSIONS = 5
MOST_CATEGORIES = 100  # of one field; rarer values get no column


class Dataset(NamedTuple):
    rows: Array
    labels: Integers  # 0 or 1


def load(
    path: str | None, rows: int, dimensions: int | None, seed: int, positive: str | None, **how: Any
) -> Dataset:
    """Read a file by the input settings in `how` or, without one, make synthetic data."""
    random = np.random.default_rng(seed)
    if path is None:
        if positive is not None:
            raise SettingsError("--positive needs a FILE")
        return sphere(rows, dimensions or SYNTHETIC_DIMENSIONS, random)
    # Settings insist on a budget, though reading a file needs none.
    data = read_file(path, make_settings(epsilon=1, **how).input, positive, rows)
    return project(data, dimensions, random) if dimensions else data


def sphere(count: int, dimensions: int, random: np.random.Generator) -> Dataset:
    """Draw uniform points on the unit sphere, labelled by a random plane through the origin."""
    rows = _unit_rows(random.standard_normal((count, dimensions)))
    return Dataset(rows, (rows @ random.standard_normal(dimensions) > 0).astype(np.int64))


def project(data: Dataset, dimensions: int, random: np.random.Generator) -> Dataset:
    directions = random.standard_normal((data.rows.shape[1], dimensions))
    return Dataset(_unit_rows(data.rows @ directions), data.labels)


def read_file(path: str, settings: InputSettings, positive: str | None, limit: int) -> Dataset:
    """Read the first `limit` records. Given `positive`, every other label is the negative class."""
    label = settings.label
    if label is None:
        raise SettingsError("name the field to predict with --label")
    with closing(FileSource([path], settings, Wanted((label,), (label,)))) as source:
        if not (pieces := preview(source, limit)):
            raise SettingsError("the input holds no records")
    labels = _read_labels(pieces, label, positive)
    usable = labels != REJECTED
    if len(np.unique(labels[usable])) < 2:
        raise SettingsError(
            f"the records do not hold two classes in {label!r}: name one value with --positive"
        )
    if not usable.all():
        log.warning("left out %d records that are unreadable or have no label", (~usable).sum())

    names = _field_names(pieces, label, settings.ignore)
    layout = Layout(tuple(undecided_fields(names, buckets=1)))
    numbers, texts = np.hsplit(_cells(pieces, layout)[usable], 2)
    rows = np.hstack([_scaled(numbers), *map(_one_hot, texts.T)])
    if not 0 < rows.shape[1] <= MAX_FIELDS:
        raise SettingsError(
            f"the fields make {rows.shape[1]:,} columns, and a study takes 1 to {MAX_FIELDS:,}"
        )
    return Dataset(_unit_rows(rows), labels[usable])


def _decoded(pieces: Pieces, layout: Layout) -> list[Rows]:
    return [decoder.decode(chunk.payloads, layout) for chunk, decoder in pieces]


def _cells(pieces: Pieces, layout: Layout) -> Array:
    return np.vstack([rows.cells for rows in _decoded(pieces, layout)])


def _read_labels(pieces: Pieces, label: str, positive: str | None) -> Integers:
    if positive is None:
        return np.concatenate([rows.labels for rows in _decoded(pieces, Layout((), label))])
    layout = Layout((HashedField(label, buckets=1), ListedField(label, (positive,))))
    present, matches = ~np.isnan(_cells(pieces, layout).T)
    return np.where(present, matches, REJECTED).astype(np.int64)


def _field_names(pieces: Pieces, label: str, ignored: Collection[str]) -> list[str]:
    layout = Layout((), ignored=frozenset({label, *ignored}), list_unknown=True)
    shapes = {shape for rows in _decoded(pieces, layout) for shape in rows.unknown or ()}
    return sorted({name for shape in shapes for name in shape})


def _scaled(numbers: Array) -> Array:
    """Scale each column by its largest magnitude. Missing is 0, and empty columns are dropped."""
    finite = np.where(np.isfinite(numbers), numbers, 0.0)
    largest = np.abs(finite).max(axis=0)
    scaled: Array = finite[:, largest > 0] / largest[largest > 0]
    return scaled


def _one_hot(codes: Array) -> Array:
    values, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    commonest = values[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]]
    return np.equal.outer(codes, commonest).astype(np.float64)


def _unit_rows(rows: Array) -> Array:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1.0)
