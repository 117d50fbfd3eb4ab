"""One record's logits, in as few NumPy calls as can be. Tests hold it equal to the Encoder."""

from collections.abc import Callable

import numpy as np
from numpy import arccos, arctan2, cos, maximum, minimum

from streamdp.learning.encoder import LARGEST_RAW, TREND_REACH, Array, Encoder
from streamdp.learning.encoding import DEGREES


def single_encoder(encoder: Encoder) -> Callable[[Array], Array]:
    """Cells → terms, except that a missing number's terms are NaN."""
    encoding = encoder.encoding
    number_terms = _number_encoder(encoder)
    if encoding.numbers and len(encoding.numbers) == len(encoding.columns()):
        return number_terms

    raw, place = slice(len(encoding.raw)), encoding.number_terms
    blank = np.zeros(encoder.size)
    blank[encoder.size - encoding.intercept :] = 1

    def encode(cells: Array) -> Array:
        terms = blank.copy()
        if encoding.raw:
            terms[raw] = minimum(maximum(cells[raw], -LARGEST_RAW), LARGEST_RAW)
        if encoding.numbers:
            terms[place] = number_terms(cells)[: place.stop - place.start]
        values = cells.tolist()
        for index, start in zip(values[encoder.listed_cells], encoder.listed_starts, strict=True):
            if index == index:
                terms[start + int(index)] = 1
        codes = values[encoder.hashed_cells]
        for code, salt, muted in zip(codes, encoder.salts, encoder.muted, strict=True):
            if code == code and not muted:
                terms[encoder.bucket(int(code), salt)] += 1
        return terms

    return encode


def _number_encoder(encoder: Encoder) -> Callable[[Array], Array]:
    """Gives the numbers' terms, then the intercept. With u = cos θ, T_k(u) is cos kθ."""
    count = len(encoder.scales)
    each, intercept = np.arange(count), np.zeros(int(encoder.encoding.intercept), np.intp)
    # Each number has two angles: its trend's, and its curves'.
    twice = encoder.number_cells.start + np.tile(each, 2)
    centres = np.tile(encoder.centres, 2)
    reaches = np.append(TREND_REACH * encoder.scales, encoder.scales)
    bounded = np.append(encoder.bounded, encoder.bounded + count)
    widths, any_bounded = np.tile(encoder.scales, 2)[bounded], bool(len(bounded))
    angle_of_term = np.concatenate([each, np.tile(each + count, len(DEGREES)), intercept])
    degrees = np.append(np.repeat([1.0, *DEGREES], count), intercept)

    def encode(cells: Array) -> Array:
        offsets = cells[twice]
        offsets -= centres
        angles = arctan2(reaches, offsets)
        if any_bounded:
            angles[bounded] = arccos(minimum(maximum(offsets[bounded], -widths), widths) / widths)
        terms: Array = angles[angle_of_term]
        terms *= degrees
        cos(terms, terms)
        return terms

    return encode
