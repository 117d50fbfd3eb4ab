"""Sends canaries through the real learner, and reads their traces from the published weights.

A canary is a record, an event's copies or a person's records, with a coin toss for a label and one
huge field. Its clipped gradient is ±C along that field's axis, and the two signs are neighbouring
streams. While a canary can still affect its axis, no other canary uses that axis. Against many
steps on a held batch, a canary's axes are values of categories that it alone holds.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from streamdp.clock import ManualClock
from streamdp.config import make_settings
from streamdp.formats.mappings import MappingDecoder
from streamdp.lab.training import Trainer, plain_update
from streamdp.privacy.matrix import Array, Integers
from streamdp.privacy.mechanisms import band_coefficients
from streamdp.privacy.plan import Loss

# Far past the clip, so that a clip that is too wide shows.
CANARY_SIZE = 100.0
# The weights stay near zero, so every canary's gradient stays past the clip.
STEP_SIZE = 1e-15
# Against many steps. The intercept takes a part of each row, and these fields take the rest.
CATEGORIES = "a", "b", "c", "d"
SMALL_CLIP = 0.05  # a canary's error stays past it, however far the steps go


class Design(NamedTuple):
    """One experiment of the audit: the mechanism to test, and how canaries are sent to it."""

    name: str
    batches: int
    width: int = 1  # canaries that begin in each batch
    pure: bool = False
    bands: int = 1
    cap: int | None = None
    visits: int = 1  # successive batches in which a canary has records
    periods: bool = False  # each batch is one, so every visit counts
    event_ids: bool = False  # a canary's records are copies of one event
    many_steps: bool = False  # by the default learner, and not one plain step for each batch

    @property
    def repeats(self) -> int:
        """How many records a canary sends in each visit: one more than the rules let count."""
        return (self.cap or self.event_ids) + 1

    @property
    def window(self) -> int:
        """How many noisy sums one canary can affect."""
        return self.visits + self.bands - 1

    @property
    def axes(self) -> int:
        return self.width * self.window

    @property
    def batch_size(self) -> int:
        return self.width * self.visits * self.repeats


class Traces(NamedTuple):
    claim: Loss  # as the model states it, for as many periods as a canary is in
    signs: Integers  # each canary's secret: 1 or −1
    sums: Array  # canaries × window: what was released on its axis, in units of C if it is plain
    steps: Array  # canaries × visits: the same, if each batch began a segment of its own


def collect(
    design: Design, epsilon: float, delta: float, seed: int | None, advance: Callable[[float], None]
) -> Traces:
    random = np.random.default_rng(None if seed is None else [seed, 1])  # apart from the noise's
    labels = random.integers(2, size=(design.batches + design.visits) * design.width)
    send = _to_many_steps if design.many_steps else _to_plain_steps
    return send(design, labels, Loss(epsilon, delta), seed, advance)


def _to_many_steps(
    design: Design,
    labels: Integers,
    budget: Loss,
    seed: int | None,
    advance: Callable[[float], None],
) -> Traces:
    """Each batch makes a model of its own, in which a canary's trace is the sum of its weights."""
    values = tuple(f"v{axis}" for axis in range(design.width))
    by_batch, traces = labels.reshape(-1, design.width)[: design.batches], []
    for number, own in enumerate(by_batch.tolist()):
        settings = make_settings(
            features=dict.fromkeys(CATEGORIES, values),
            label="y",
            epsilon=budget.epsilon,
            delta=budget.delta,
            clip=SMALL_CLIP,
            seed=None if seed is None else seed * design.batches + number,
        )
        trainer = Trainer(settings, MappingDecoder())
        pairs = zip(values, own, strict=True)
        trainer.feed([dict.fromkeys(CATEGORIES, value) | {"y": y} for value, y in pairs])
        trainer.finish()
        encoding = trainer.learner.encoding
        weights = trainer.weights[encoding.value_sets].sum(axis=0)
        traces.append((weights - weights.mean()) / (weights.std() or 1))
        advance(1)
    stated, sums = trainer.learner.document().privacy, np.concatenate(traces)[:, None]
    return Traces(Loss(stated.epsilon, stated.delta), 2 * by_batch.ravel() - 1, sums, sums)


def _to_plain_steps(
    design: Design,
    labels: Integers,
    budget: Loss,
    seed: int | None,
    advance: Callable[[float], None],
) -> Traces:
    names = [f"x{axis}" for axis in range(design.axes)]
    settings = make_settings(
        **plain_update(names),
        epsilon=budget.epsilon,
        delta=0 if design.pure else budget.delta,
        seed=seed,
        person="person" if design.cap else None,
        max_per_person=design.cap,
        per="1s" if design.periods else None,
        event_id="event" if design.event_ids else None,
        bands=design.bands,
        batch_size=design.batch_size,
        step_size=STEP_SIZE,
        schedule="constant",
        l2=0.0,
        averaging="none",
    )
    trainer = Trainer(settings, MappingDecoder(), clock := ManualClock())
    published, stated = [trainer.weights], trainer.learner.document().privacy
    for batch in _batches(design, names, labels.tolist()):
        published += trainer.feed(batch)
        if design.periods:
            clock.sleep(1)
            trainer.finish()
            if trainer.learner.state.periods <= design.visits:
                stated = trainer.learner.document().privacy
        advance(1)

    claim = Loss(stated.lifetime_epsilon or stated.epsilon, stated.lifetime_delta or stated.delta)
    steps = np.diff(published, axis=0) * design.batch_size / STEP_SIZE
    # Undo the decoding of correlated noise, so that the noise is independent.
    sums = _by_canary(design, signal.lfilter(_coefficients(design), 1, steps, axis=0))
    signs = 2 * labels[(design.visits - 1) * design.width :][: len(sums)] - 1
    return Traces(claim, signs, sums, _by_canary(design, steps)[:, : design.visits])


def footprint(design: Design, visits: int) -> Array:
    """The shape of a canary's trace, if its first `visits` visits count alike."""
    return np.convolve(np.arange(design.visits) < visits, _coefficients(design))


def _batches(design: Design, names: list[str], labels: list[int]) -> Iterator[list[Any]]:
    """Yield the batches. Each holds a sliding window of canaries, from the oldest to the newest."""
    zeros: dict[str, Any] = dict.fromkeys(names, 0.0)
    for number in range(design.batches):
        records = []
        for canary in range(number * design.width, (number + design.visits) * design.width):
            record = zeros | {names[canary % len(names)]: CANARY_SIZE, "y": labels[canary]}
            if design.cap:
                record["person"] = canary
            if design.event_ids:
                record["event"] = canary
            records.append(record)
        yield records * design.repeats


def _coefficients(design: Design) -> Array:
    whole = band_coefficients(design.bands)
    return whole / float(whole[0])


def _by_canary(design: Design, sums: Array) -> Array:
    """Cut out each canary's window of the sums, unless it reaches past an end of the stream."""
    windows = sliding_window_view(sums, design.window, axis=0)
    places = np.arange(len(windows) * design.width)
    canaries = places + (design.visits - 1) * design.width
    return windows[places // design.width, canaries % design.axes]
