"""Asks how well a model does, within `quality_share`."""

from streamdp.privacy.matrix import Array
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fit import Fit
from streamdp.schema.messages import QualityWindow, Window
from streamdp.schema.queries import Records, Scored
from streamdp.schema.spec import ModelSpec

SHORTEST_WINDOW = 125  # at the usual noise. A shorter one would show nothing but its noise


def tallied(
    spec: ModelSpec, fit: Fit, records: Records, scored: Scored, shift: Array | None = None
) -> list[QualityWindow]:
    if not spec.settings.privacy.quality_share or records.size < spec.slots_for(SHORTEST_WINDOW):
        return []
    fields = tuple(field.name for field in fit.encoding.of(NumberField))
    return [QualityWindow(records.size, scored.tally(shift), fields)]


def score_window(
    spec: ModelSpec, records: Records, scored: Scored, shift: Array | None = None
) -> Window | None:
    return (
        Window(records.size, scored.scores(shift)) if spec.settings.privacy.quality_share else None
    )
