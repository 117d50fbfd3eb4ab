"""Reads the learner's state as releases 1.0 and 1.1 stored it, in a folder or in a pickle."""

import numpy as np
from msgspec import Struct, field

from streamdp import codec
from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fit import Doubt, Fit, Notes
from streamdp.schema.messages import Iterate, QualityWindow, Window
from streamdp.schema.spec import USUAL_NOISE
from streamdp.training.state import LearnerState

# Those releases took one small step for each record, and remembered only the newest of them.
RECORD_WORTH, REMEMBERED_RECORDS = 1 / 3, 300_000
SEEN = 4  # standard deviations, from which a bucket's share counted as measured


class _Whitening(Struct):
    terms: list[int]
    matrix: Array


class _Shaping(Struct):
    mean: Array
    gain: Array
    whitening: _Whitening | None = None


class _Iterates(Struct):
    current: Array
    velocity: Array
    average: Array
    steps: int = 0


class _Moments(Struct):
    percentiles: dict[str, Array] = {}


class _Uncertainty(Struct):
    kept: Array


class _Parameters(Struct):
    encoding: Encoding
    shaping: _Shaping | None
    iterates: _Iterates
    moments: _Moments = field(default_factory=_Moments)
    shares: Array | None = None  # 2 × terms: how often each bucket was seen, and the noise in that
    uncertainty: _Uncertainty | None = None


class _Scores(Struct):
    windows: tuple[Window, ...] = ()


class _State(Struct):
    id: str
    basis: _Parameters
    step: int = 0
    records: int = 0
    lost: int = 0
    windows: tuple[QualityWindow, ...] = ()
    scores: _Scores = field(default_factory=_Scores)
    origin: str | None = None
    periods: int = 0


def from_release_1(stored: bytes) -> LearnerState:
    """Raises ValueError if it is no such state."""
    old = codec.decode(stored, _State)
    basis, iterates = old.basis, old.basis.iterates
    unknown_noise = np.zeros(basis.encoding.size)
    fit = Fit(
        basis.encoding, _published(basis), unknown_noise, _means(basis), basis.moments.percentiles
    )
    return LearnerState(
        old.id,
        old_fit(fit, old.records if iterates.steps else 0),
        old.step,
        records=old.records,
        lost=old.lost,
        periods=old.periods,
        origin=old.origin,
        iterate=Iterate(iterates.current, iterates.velocity, iterates.steps),
        windows=old.windows,
        scores=tuple(sorted(old.scores.windows, key=lambda window: window.records)[-1:]),
    )


def old_fit(fit: Fit, records: int) -> Fit:
    """With what those releases did not note. `records` are those behind its weights."""
    undecided = (field.name for field in fit.encoding.of(HashedField) if field.text_only)
    doubts: dict[str, Doubt] = dict.fromkeys(undecided, "kind")
    precision = (RECORD_WORTH * min(records, REMEMBERED_RECORDS) / USUAL_NOISE) ** 2
    percentiles = {
        name: each for name, each in fit.percentiles.items() if name in fit.encoding.named
    }
    return Fit(
        fit.encoding, fit.weights, fit.noise, fit.means, percentiles, Notes(doubts), precision
    )


def _means(basis: _Parameters) -> Array:
    means = basis.shaping.mean if basis.shaping else np.zeros(basis.encoding.size)
    if basis.shares is None or not basis.encoding.intercept:
        return means
    seen, std = basis.shares
    return np.where(seen > SEEN * std, np.minimum(seen, 1), means)


def _published(basis: _Parameters) -> Array:
    """Release 1.1 published each weight times a factor, in centred and whitened coordinates."""
    plain, by = basis.iterates.average, basis.shaping
    if by is None or basis.uncertainty is None:
        return plain
    weights = plain / by.gain
    weights[:, -1] += plain @ by.mean / by.gain[-1]
    at, matrix = (by.whitening.terms, by.whitening.matrix) if by.whitening else ([], np.eye(0))
    weights[:, at] = weights[:, at] @ np.linalg.inv(matrix)
    weights *= basis.uncertainty.kept
    weights[:, at] = weights[:, at] @ matrix
    weights *= by.gain
    weights[:, -1] -= weights @ by.mean
    return weights
