"""The local model's client: one record in, one noisy report out."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from streamdp import codec
from streamdp.errors import SettingsError
from streamdp.formats.base import REJECTED
from streamdp.formats.mappings import MappingDecoder, labelled
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import ClippedSum
from streamdp.privacy.plan import Plan
from streamdp.schema.encoding import Encoding
from streamdp.schema.layout import LABEL, Layout
from streamdp.schema.messages import Message, Update
from streamdp.scoring.model import Model, document_of
from streamdp.sensitive.gradients import gradients_of, training_encoder
from streamdp.values.notation import notation_for


@lru_cache(maxsize=4)
def _reader(encoding: Encoding, classes: tuple[str, ...]) -> tuple[MappingDecoder, Layout]:
    notation = notation_for(encoding.reading)
    return MappingDecoder(), Layout(encoding.read_fields, LABEL, classes, notation=notation)


def local_report(
    x: Mapping[Any, Any], y: Any, model: Model, *, epsilon: float, delta: float = 0.0
) -> str:
    """One line of JSON for `streamdp run --format reports`, to be made where the record lives.

    Each call is (epsilon, delta)-private for the record, whatever the model says, and calls add
    up. A record that cannot be read gives a report of pure noise.
    """
    plan = Plan(float(epsilon), float(delta))
    document = document_of(model)
    training, by = document.training, document.training.preconditioner
    if not document.privacy.local:
        raise SettingsError("this model does not learn from reports: run it with --format reports")

    share = plan.divide({"gradient": 1.0})["gradient"]
    total = ClippedSum(share, Entropy(), (len(document.weights), document.encoder.size))
    # A hostile model could make this fail, or warn, for some records and not for others.
    with suppress(Exception), np.errstate(all="ignore"):
        decoder, layout = _reader(document.encoder, document.classes)
        rows = decoder.decode([labelled(x, y)], layout)
        terms = training_encoder(document.encoder, by).encode(rows)
        usable = 1.0 * (rows.labels != REJECTED)
        total.add(*gradients_of(terms, rows.labels, usable, training.weights, by), training.clip)
    message = Message(
        model=document.id,
        settings_digest=training.settings_digest,
        epsilon=plan.epsilon,
        delta=plan.delta,
        update=Update(
            1, training.stage.number, document.step, gradient=total.release(training.clip)
        ),
    )
    return codec.encode(message).decode()
