"""How a record's budget is divided. The learner divides the part for learning as it goes."""

from streamdp.schema.scores import SCORES_PART
from streamdp.schema.spec import ModelSpec

# Of what the measures of quality leave, beside plain steps.
DISCOVERY_SHARE = 0.2


def fractions(spec: ModelSpec) -> dict[str, float]:
    """Return each purpose's fraction of a record's budget."""
    if spec.local:
        return {"gradient": 1.0}
    quality = spec.settings.privacy.quality_share
    measures = {"quality": quality * (1 - SCORES_PART), "scores": quality * SCORES_PART}
    if not spec.plain:
        return {"learning": 1 - quality} | measures
    discovery = (1 - quality) * DISCOVERY_SHARE * spec.discovers
    return {"gradient": 1 - quality - discovery, "discovery": discovery} | measures


def removal_part(spec: ModelSpec) -> float:
    """Return the largest fraction of the budget that removing a record costs.

    That is all of the tally's share, and at most half of any other: see privacy/README.md.
    """
    tally = spec.settings.privacy.quality_share * (1 - SCORES_PART)
    return tally + (1 - tally) / 2
