"""How a record's budget is divided among the statistics that it enters."""

from collections.abc import Mapping

from streamdp.privacy.plan import Share
from streamdp.schema.encoding import Encoding
from streamdp.schema.messages import Stage
from streamdp.schema.scores import SCORES_PART
from streamdp.schema.spec import ModelSpec

FEEDBACK_SHARE = 0.02


def stage_fractions(spec: ModelSpec, stage: Stage, encoding: Encoding) -> dict[str, float]:
    """Return each statistic's fraction of a record's budget in this stage."""
    if spec.local:
        return {"gradient": 1.0}
    voting = stage.ballot > 0
    if encoding.names:
        parts = {
            "histograms": stage.histograms_share * bool(stage.edges),
            "mean": (0.04 if stage.settled else 0.06) * stage.find_mean,
            "correlations": 0.04 * stage.find_correlations,
            "pairs": 0.08 * bool(stage.candidates),
            "feedback": FEEDBACK_SHARE * stage.feedback,
            "names": 0.25 * voting,
            "unknown": 0.02 * stage.count_unknown,
            "watch histograms": 0.015 * bool(stage.watch and stage.watch.edges),
            "watch unknown": 0.004 * bool(stage.watch and stage.watch.count_unknown),
        }
        parts = {"gradient": 1 - sum(parts.values())} | parts
    else:
        parts = {"names": 1.0 * voting, "unknown": 1.0 * (not voting)}
    quality = spec.settings.privacy.quality_share
    measures = {"quality": quality * (1 - SCORES_PART), "scores": quality * SCORES_PART}
    return {name: part * (1 - quality) for name, part in parts.items()} | measures


def removal_part(spec: ModelSpec) -> float:
    """Return the largest fraction of the budget that removing a record costs, in any stage.

    That is all of a tally's share, and at most half of any other: see privacy/README.md.
    """
    quality = spec.settings.privacy.quality_share
    tallies = quality * (1 - SCORES_PART) + FEEDBACK_SHARE * (1 - quality)
    return tallies + (1 - tallies) / 2


def watch_shares(shares: Mapping[str, Share]) -> dict[str, Share]:
    """Return the shares of the stage's drift survey, without the "watch " in their names."""
    return {n.removeprefix("watch "): s for n, s in shares.items() if n.startswith("watch ")}


def sum_shapes(stage: Stage, encoding: Encoding, rows: int) -> dict[str, tuple[int, int]]:
    """Return the shape of each clipped sum in a survey, for weights with this many rows."""
    shapes = {}
    if stage.find_mean:
        shapes["mean"] = 1, encoding.size - 1
    if stage.find_correlations:
        shapes["correlations"] = len(encoding.trends), len(encoding.trends)
    if stage.candidates:
        shapes["pairs"] = rows * len(stage.candidates.terms), len(stage.candidates.terms)
    return shapes
