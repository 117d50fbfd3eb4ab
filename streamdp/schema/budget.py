"""How a record's budget is divided among the statistics that it enters."""

from streamdp.schema.encoding import Encoding
from streamdp.schema.messages import Stage
from streamdp.schema.spec import ModelSpec


def stage_fractions(spec: ModelSpec, stage: Stage, encoding: Encoding) -> dict[str, float]:
    if spec.local:
        return {"gradient": 1.0}
    voting = stage.ballot > 0
    if encoding.names:
        parts = {
            "histograms": 0.2 * bool(stage.edges),
            "mean": 0.06 * stage.find_mean,
            "names": 0.25 * voting,
            "unknown": 0.02 * stage.count_unknown,
        }
        parts = {"gradient": 1 - sum(parts.values())} | parts
    else:
        parts = {"names": 1.0 * voting, "unknown": 1.0 * (not voting)}
    quality = spec.settings.privacy.quality_share
    return {name: part * (1 - quality) for name, part in parts.items()} | {"quality": quality}
