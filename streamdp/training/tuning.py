"""The batch size, step size and momentum that follow from the noise, unless the user sets them."""

import math

from streamdp.limits import MAX_BATCH_SIZE
from streamdp.schema.encoding import Encoding
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings
from streamdp.training.optimiser import Hyperparameters
from streamdp.training.pace import Pace

STEP_SIZE = 4.0
# A default batch is large enough for the noise in its mean gradient to be 1/20 of the clip.
SIGNAL_TO_NOISE = 20
SMALLEST_DEFAULT_BATCH = 64
RECORDS_BEFORE_GROWTH, BATCHES_BEFORE_GROWTH = 50_000, 256
GROWTH = 8
LARGEST_GROWN_BATCH = 8192
# At its own pace: the maturity at which the batch begins to grow, and how far it grows.
FIRST_DOUBLING, PACED_GROWTH = 64, 32
# Below this curvature the weights move so slowly that fewer, larger batches do, with less noise.
SLOW_CURVATURE, MOST_RARITY = 0.4, 4


def is_self_tuning(settings: Settings) -> bool:
    """Whoever chooses how steps are taken gets exactly those steps."""
    learning = settings.learning
    choices = learning.step_size, learning.momentum, learning.schedule, learning.averaging
    return choices == (None, None, "constant", "recent")


def sets_own_pace(spec: ModelSpec, encoding: Encoding) -> bool:
    """That takes feedback, and centred terms. Reports give neither, nor do raw features alone."""
    centred = encoding.intercept and not all(field.unscaled for field in encoding.fields)
    return is_self_tuning(spec.settings) and centred and not spec.local


def uses_rounds(settings: Settings) -> bool:
    """Workers send rounds of many batches, unless the user has chosen how the model steps."""
    learning = settings.learning
    plain = (learning.batch_size, learning.l2, learning.radius) == (None, 0, None)
    return bool(settings.kafka.updates_topic) and is_self_tuning(settings) and plain


def batch_noise(spec: ModelSpec, encoding: Encoding) -> float:
    """The σ of each value in a sum of gradients that has the whole budget, in clips."""
    spread = math.sqrt(spec.rows * encoding.size + 1) if spec.plan.pure else 1.0
    return 2 * spec.plan.noise_multiplier * spread


def default_batch_size(spec: ModelSpec, encoding: Encoding) -> int:
    if spec.local:
        size = (SIGNAL_TO_NOISE * spec.report_noise / spec.clip) ** 2
    else:
        size = SIGNAL_TO_NOISE * batch_noise(spec, encoding)
    return min(MAX_BATCH_SIZE, max(SMALLEST_DEFAULT_BATCH, math.ceil(size)))


def maturity(spec: ModelSpec, encoding: Encoding, slots: float) -> float:
    """How many default batches each row of the weights has had."""
    return slots / default_batch_size(spec, encoding) / spec.rows


def paced_hyperparameters(
    spec: ModelSpec, encoding: Encoding, pace: Pace, rivals: int
) -> Hyperparameters:
    """The batch doubles with the stream. The step follows it for as long as that is stable."""
    usual = default_batch_size(spec, encoding)
    grown = 0 if pace.drifting or pace.catching_up else maturity(spec, encoding, pace.age)
    rarity = min(MOST_RARITY, max(1, SLOW_CURVATURE / pace.upper_curvature))
    if pace.restarts_often(usual):  # short runs end in partial batches
        rarity = 1
    doublings = math.log2(max(1, grown * rarity / FIRST_DOUBLING))
    growth = max(1, min(2 ** int(doublings), PACED_GROWTH, LARGEST_GROWN_BATCH // usual))
    batch_size = spec.settings.learning.batch_size or usual * growth
    stable = STEP_SIZE * max(1, rivals / pace.upper_curvature)
    step_size = min(STEP_SIZE * batch_size / usual * rivals**0.25, stable)
    l2 = spec.settings.learning.l2  # a longer step than 1/l2 would carry the weights past 0
    return Hyperparameters(
        batch_size, min(step_size / spec.clip, 1 / l2 if l2 else math.inf), 0.0, 1
    )


def hyperparameters(spec: ModelSpec, encoding: Encoding, records: int) -> Hyperparameters:
    learning, usual = spec.settings.learning, default_batch_size(spec, encoding)
    # On a long stream the batch grows, which is much cheaper for each record.
    grows = is_self_tuning(spec.settings) and learning.batch_size is None
    is_long = records >= max(RECORDS_BEFORE_GROWTH, BATCHES_BEFORE_GROWTH * usual)
    growth = max(1, min(GROWTH, LARGEST_GROWN_BATCH // usual)) if grows and is_long else 1
    batch_size = learning.batch_size or usual * growth
    # Whatever the batch, each record moves the weights as far: a smaller batch takes a
    # smaller step, and a grown one makes up with momentum, which stays stable.
    step_size = STEP_SIZE * min(1.0, batch_size / usual) * (1 - (learning.momentum or 0))
    step_size = learning.step_size or step_size / spec.clip
    return Hyperparameters(batch_size, step_size, learning.momentum or 1 - 1 / growth, growth)
