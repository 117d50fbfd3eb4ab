"""Refuses the changes of settings that a state cannot take, and names the way on."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict

from streamdp.errors import PrivacyError, StreamdpError
from streamdp.lineage.warm_start import warm_state
from streamdp.privacy.plan import Plan
from streamdp.schema.changes import plan_after, untried
from streamdp.schema.fixed_settings import differences
from streamdp.schema.layout import Layout
from streamdp.schema.spec import ModelSpec
from streamdp.scoring.predictor import parse_document
from streamdp.settings import Settings
from streamdp.state.checkpoint import Checkpoint
from streamdp.state.origin import can_take_ids
from streamdp.state.store import Store

_FREE = "ignore", "fields", "features"
_LIMITS = {
    "epsilon": ", and it may only fall",
    "delta": ", and it may only fall, though not to 0",
    "topic_epsilon": ", and each may only fall",
}


def refuse_unsafe_changes(spec: ModelSpec, stored: Checkpoint, store: Store) -> None:
    if not (changed := differences(spec.fixed, stored.fixed)):
        return
    before, folder, state = ModelSpec(stored.settings), store.folder, stored.learner
    unused = untried(state.changes, state.records, store.period.used)
    binding = plan_after(unused, before.plan).stated  # a budget binds once a record has had it
    refused = [name for name in changed if name not in (*_FREE, *_LIMITS)]
    refused += spec.plan.looser_than(binding)
    if "delta" in refused and "bands" in refused:  # which follows from δ
        refused.remove("bands")
    if "event_id" in refused and "event_window" in refused:
        refused.remove("event_window")
    faults = [_fault(name, stored.fixed, binding) for name in refused]
    # Part of δ pays for finding names, so the same ε would mean another ρ.
    if spec.settings.features is None and before.settings.features is not None:
        faults.append("features (it lists them all, so add a new field to that list)")
    elif spec.settings.features is not None and before.settings.features is None:
        faults.append("features (it finds them, so choose among them with --ignore and --field)")
    elif forgotten := _no_longer_ignored(spec, before):
        faults.append(
            f"ignore (it also has {','.join(forgotten)}; to learn from such a field after all, "
            "declare it with --field)"
        )
    if faults:
        raise PrivacyError(
            f"the state in {folder} was made with other settings for {'; '.join(faults)}. "
            f"Restore them to go on. {_way_on(spec, stored, folder)}"
        )


def _no_longer_ignored(spec: ModelSpec, before: ModelSpec) -> list[str]:
    """A flag that was forgotten must not bring back a field that someone had ruled out."""
    ignores = spec.layout_for(spec.declared).ignores
    return [
        name
        for name in before.settings.input.ignore
        if not (spec.settings.features or ignores(name))
        and not any(map(Layout((), ignored=frozenset([name])).ignores, spec.overrides.names))
    ]


def _fault(name: str, fixed: Settings, binding: Plan) -> str:
    values = asdict(fixed.learning) | asdict(fixed.input) | asdict(fixed.privacy)
    value = getattr(binding, name) if name in _LIMITS else values[name]
    if value is None or value == {}:
        return f"{name} (it has none)"
    if name == "seed":  # whose value is not stored
        return "seed (it has one)"
    shown = ",".join(value) if isinstance(value, tuple) else repr(value).removesuffix(".0")
    limit = _LIMITS.get(name, "") if value else ""
    return f"{name} (it has {shown}{' seconds' * (name == 'per')}{limit})"


def _way_on(spec: ModelSpec, stored: Checkpoint, folder: Path | None) -> str:
    is_kafka = bool(spec.settings.kafka.servers)
    records = "the same --group" if is_kafka else "records that this one has not seen"
    start = "Or begin a new model, with a new --state folder"
    with suppress(StreamdpError):
        warm_state(spec, parse_document(bytes(stored.document)))
        lacks_ids = stored.fixed.privacy.event_window and not can_take_ids(spec, stored)
        pause = _pause(spec) * bool(lacks_ids)
        return f"{start}, --warm-start {folder} and {records}{pause}"
    has_people = spec.plan.max_per_person is not None
    if is_kafka and has_people:
        records = "a new --group, without --from-beginning"
    if has_people or stored.fixed.privacy.person is not None:
        records += ". A person who is in both models pays both budgets"
    return f"{start} and {records}{_pause(spec) * (not has_people)}"


def _pause(spec: ModelSpec) -> str:
    if not (spec.settings.kafka.servers and spec.plan.event_window):
        return ""
    return f". It only notes event ids for its first {spec.plan.event_window:,} records"
