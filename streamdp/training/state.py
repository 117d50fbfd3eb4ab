"""All that a learner stores. It holds public and noisy values only, so it may be pickled."""

import numpy as np
from msgspec import Struct

from streamdp.schema.changes import Change
from streamdp.schema.document import Document, Spread
from streamdp.schema.fit import Fit
from streamdp.schema.messages import Iterate, QualityWindow, Window


class LearnerState(Struct):
    id: str
    fit: Fit
    step: int = 0
    stage: int = 0  # it rises whenever the encoding changes
    records: int = 0
    lost: int = 0
    periods: int = 0
    origin: str | None = None  # the id of the model that this one was warm-started from
    batch_size: int | None = None  # at which a live stream's next batch is due
    drift: float = 0.0  # how much recent batches have surprised the model, in variances
    iterate: Iterate | None = None
    windows: tuple[QualityWindow, ...] = ()
    scores: tuple[Window, ...] = ()
    changes: tuple[Change, ...] = ()  # of the settings, oldest first


def state_of(document: Document) -> LearnerState:
    """As much as a worker or a warm start needs."""
    spread, training, encoding = document.spread or Spread(), document.training, document.encoder
    stage, weights = training.stage, document.weights
    noise = np.zeros(encoding.size) if spread.noise is None else spread.noise
    fit = Fit(
        encoding,
        weights,
        noise,
        document.term_means,
        spread.percentiles,
        stage.notes,
        stage.precision,
        spread.response,
        stage.seniority,
    )
    state = LearnerState(document.id, fit, document.step, stage.number, document.records)
    state.batch_size, state.drift = training.batch_size, stage.drift
    if training.weights.shape == weights.shape:
        state.iterate = Iterate(training.weights, 0 * weights, document.step)
    return state
