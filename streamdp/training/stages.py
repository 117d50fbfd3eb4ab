"""How long a survey or a watch must be, and how much of the budget its histograms need."""

import math
from collections.abc import Collection

from msgspec.structs import replace

from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import Histograms
from streamdp.schema.budget import stage_fractions
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.messages import Stage
from streamdp.schema.spec import ModelSpec
from streamdp.training.codes import SPARSE
from streamdp.training.counts import HEAVY_TAILS
from streamdp.training.field_statistics import FieldStatistics
from streamdp.training.pace import Pace
from streamdp.training.tuning import default_batch_size
from streamdp.training.watch import watch_edges

# A first survey is long enough for a bin with every record to show, at this many σ.
FIRST_SURVEY_SIGMAS = 5.4
# Histograms take less of the budget where their noise would be below this share of the slots.
FINEST_SHARE, FINEST_FOR_CODES, LEAST_HISTOGRAMS = 0.01, 0.003, 0.2
CODES_BATCHES = 8  # a shorter survey does not ask whether numbers are codes
# A watch's window holds so many default batches, and so many slots for each σ of its noise.
WATCHED_BATCHES, SLOTS_PER_NOISE = 32, 25


def sized_survey(
    spec: ModelSpec,
    encoding: Encoding,
    pace: Pace,
    codes: Collection[str],
    stage: Stage,
    least: int,
) -> Stage:
    """The stage, with a length of at least so many slots, in whole default batches.

    `codes` are the numbers that may be codes.
    """
    batch = default_batch_size(spec, encoding)
    # A survey in many parts is noisy enough, so its codes are left to the watch.
    if least >= CODES_BATCHES * batch and not pace.restarts_often(batch):
        # With many classes, it takes longer than a survey to tell a code among few values.
        wide = {f.name for f in encoding.of(NumberField) if spec.rows == 1 or f.scale > SPARSE}
        stage = replace(stage, codes=tuple(n for n in codes if n in stage.edges and n in wide))
    noise = _histogram_noise(spec, stage, encoding, "histograms")
    length = batch * math.ceil(max(1, FIRST_SURVEY_SIGMAS * noise, least) / batch)
    finest = FINEST_FOR_CODES if stage.codes else FINEST_SHARE
    noise *= math.sqrt(1 + pace.restarts * length / max(1, pace.age))  # each part has its own
    needed = (noise / finest / length) ** (1 if spec.plan.pure else 2)
    share = stage.histograms_share * min(1.0, max(LEAST_HISTOGRAMS, needed))
    return replace(stage, length=length, histograms_share=share)


def watch_beside(
    spec: ModelSpec, encoding: Encoding, statistics: FieldStatistics, stage: Stage
) -> Stage | None:
    """Of all the fields that the stage does not survey."""
    edges = watch_edges(encoding) | statistics.clock_edges()
    edges = {name: each for name, each in edges.items() if name not in stage.edges}
    if spec.local or not (edges or spec.plan.finds_names):
        return None
    watch = Stage(
        count_unknown=spec.plan.finds_names,
        edges=edges,
        shapes=statistics.probes(edges),
        codes=tuple(name for name in statistics.codes if name in edges),
    )
    noise = _histogram_noise(spec, replace(stage, watch=watch), encoding, "watch histograms")
    least = WATCHED_BATCHES * default_batch_size(spec, encoding)
    return replace(watch, length=max(least, math.ceil(SLOTS_PER_NOISE * noise)))


def _histogram_noise(spec: ModelSpec, stage: Stage, encoding: Encoding, statistic: str) -> float:
    """The σ by which thresholds are set. An empty mechanism tells how much noise it would add."""
    if not (share := spec.plan.divide(stage_fractions(spec, stage, encoding)).get(statistic)):
        return 0.0
    shape = (stage if statistic == "histograms" else stage.watch or stage).histograms_shape
    return Histograms(share, Entropy(), *shape).std * (HEAVY_TAILS if spec.plan.pure else 1)
