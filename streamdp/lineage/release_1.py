"""Reads the learner's state as releases 1.0 and 1.1 stored it, in a folder or in a pickle."""

import numpy as np
from msgspec import Struct, field

from streamdp import codec
from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fit import Doubt, Fit, Notes
from streamdp.schema.messages import QualityWindow, Window
from streamdp.schema.spec import USUAL_NOISE
from streamdp.training.state import Iterate, LearnerState


class _Whitening(Struct):
    terms: list[int]
    matrix: Array


class _Shaping(Struct):
    mean: Array
    gain: Array
    whitening: _Whitening | None = None


class _Parameters(Struct):
    encoding: Encoding
    shaping: _Shaping | None
    iterates: dict[str, Array]
    moments: dict[str, object] = {}
    uncertainty: dict[str, Array] | None = None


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
    old = codec.decode(stored, _State)
    encoding, by, iterates = old.basis.encoding, old.basis.shaping, old.basis.iterates
    weights, steps = iterates["average"], int(iterates.get("steps", 0))
    if by and old.basis.uncertainty:
        weights = _shrunk(weights, by, old.basis.uncertainty["kept"])
    known = codec.decode(codec.encode(old.basis.moments.get("percentiles", {})), dict[str, Array])
    zeros = np.zeros(encoding.size)
    fit = old_fit(
        Fit(encoding, weights, zeros, by.mean if by else zeros, known), old.records * bool(steps)
    )
    return LearnerState(
        old.id,
        fit,
        old.step,
        records=old.records,
        lost=old.lost,
        periods=old.periods,
        origin=old.origin,
        iterate=Iterate(iterates["current"], iterates["velocity"], steps),
        windows=old.windows,
        scores=max(reversed(old.scores.windows), key=lambda window: window.records, default=None),
    )


def old_fit(fit: Fit, records: int) -> Fit:
    """With what those releases did not note. One of their models is worth a third of its records."""
    undecided = (field.name for field in fit.encoding.of(HashedField) if field.text_only)
    doubts: dict[str, Doubt] = dict.fromkeys(undecided, "kind")
    precision = (min(records / 3, 100_000) / USUAL_NOISE) ** 2
    percentiles = {
        name: each for name, each in fit.percentiles.items() if name in fit.encoding.named
    }
    return Fit(
        fit.encoding, fit.weights, fit.noise, fit.means, percentiles, Notes(doubts), precision
    )


def _shrunk(plain: Array, by: _Shaping, kept: Array) -> Array:
    """Release 1.1 published each weight times a factor, in centred and whitened coordinates."""
    weights = plain / by.gain
    weights[:, -1] += plain @ by.mean / by.gain[-1]
    at, matrix = (by.whitening.terms, by.whitening.matrix) if by.whitening else ([], np.eye(0))
    weights[:, at] = weights[:, at] @ np.linalg.inv(matrix)
    weights *= kept
    weights[:, at] = weights[:, at] @ matrix
    weights *= by.gain
    weights[:, -1] -= weights @ by.mean
    return weights
