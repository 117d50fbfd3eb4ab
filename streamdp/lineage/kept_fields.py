"""Decides which of a model's fields other settings keep, and takes the rest out of the model."""

from collections.abc import Mapping

from msgspec.structs import asdict, replace

from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import Field
from streamdp.schema.fields.hashed import HashedField
from streamdp.schema.fields.listed import ListedField
from streamdp.schema.fields.numbers import NumberField
from streamdp.schema.fields.times import TimeField
from streamdp.schema.fields.words import TagsField
from streamdp.schema.fit import Fit, Notes
from streamdp.schema.spec import USUAL_NOISE, ModelSpec
from streamdp.settings import Feature
from streamdp.training.carry import with_fields
from streamdp.values.names import holders_of

# With other terms, classes or label, the old weights are at best near the right ones. They count
# for about 4,000 records at the usual noise, so that a few batches outweigh them.
CHANGED_PRECISION = (4000 / USUAL_NOISE) ** 2


def with_settings(
    spec: ModelSpec, old: Fit, was_declared: Mapping[str, Feature] | None = None
) -> tuple[Fit, list[str]]:
    """The model under these settings, and the names whose weights are gone.

    A field keeps its weights unless it is left out or has another kind. A new one starts blank.
    """
    key, was_declared = spec.layout_for(old.encoding).key, was_declared or {}
    declared = spec.settings.features or spec.settings.fields or {}
    same = {key(name) for name, feature in declared.items() if was_declared.get(name) == feature}
    settled = set(map(key, declared))
    released = set(map(key, was_declared)) - settled
    kept, added = _sorted_out(spec, old, same, released)
    fit = with_fields(_without_shared(old, kept), kept, () if spec.local else None)
    dropped = [name for name in old.encoding.names if name not in fit.encoding.named]
    notes = _notes_on(fit)
    doubts = {n: d for n, d in notes.doubts.items() if d != "kind" or key(n) not in settled}
    doubts |= {name: "kind" for name in fit.encoding.names if key(name) in released}
    fit = replace(fit, notes=replace(notes, doubts=doubts))
    fields = [*kept, *spec.with_own_buckets(added, fit.encoding)]
    if spec.local:  # the same settings must give the same terms, for reports that are on their way
        fields = list(spec.declared.fields)
    return with_fields(fit, fields), dropped


def _sorted_out(
    spec: ModelSpec, old: Fit, same: set[str], released: set[str]
) -> tuple[list[Field], list[Field]]:
    """The old fields that stay, and the declared ones that are new.

    The keys in `same` are declared as they were, and those in `released` no longer are.
    """
    layout, closed = spec.layout_for(old.encoding), spec.settings.features is not None
    named = (spec.declared if closed else spec.overrides).named
    declared = {layout.key(name): fields for name, fields in named.items()}
    roles = set(map(layout.key, (layout.label or "", *layout.identifiers)))
    # What is now read as one value has no fields inside it.
    opened = set(map(layout.key, layout.json_names))
    whole = {key for key, (field, *_) in declared.items() if field.many or key in opened}
    kept: list[Field] = []
    for name, fields in old.encoding.named.items():
        key = layout.key(name)
        if any(type(field) is HashedField and field.buckets != spec.buckets for field in fields):
            continue  # shared buckets are fewer with δ = 0
        if key in declared:
            if key not in same:
                fields = _as_declared(fields, declared[key], exactly=spec.local)
            if fields:
                kept += fields
                del declared[key]
        elif closed or key in roles or layout.ignores(name) or whole & {*holders_of(key)}:
            continue
        else:
            kept += _as_undeclared(spec, old, fields) if key in released else fields
    return kept, [field for fields in declared.values() for field in fields]


def _as_declared(old: list[Field], declared: list[Field], *, exactly: bool) -> list[Field]:
    """The old fields of one name if they are of the declared kind, with their scales."""
    first, wanted = old[0], declared[0]
    if type(first) is type(wanted) is ListedField:
        return declared  # the values that both list keep their weights
    if old == declared or exactly:
        return old if old == declared else []
    if type(first) is type(wanted) is NumberField:
        assert isinstance(first, NumberField) and isinstance(wanted, NumberField)
        derived = [field for field in old if field.derived]
        return [] if first.bounded or wanted.bounded else [replace(first, declared=True), *derived]
    if isinstance(wanted, HashedField):
        is_category = isinstance(first, HashedField) and not (first.muted or first.text_only)
        return old if is_category else []
    same_kind = isinstance(wanted, TimeField | TagsField) and type(wanted) in map(type, old)
    return old if same_kind else []


def _as_undeclared(spec: ModelSpec, fit: Fit, old: list[Field]) -> list[Field]:
    """A field in doubt may be a number or a category. Discovery finds any other afresh."""
    first, *rest = old
    if not fit.weights[:, fit.encoding.terms_of(first)].any():
        return []
    if type(first) is NumberField and not first.bounded:
        text = HashedField(first.name, spec.buckets, text_only=True)
        return [replace(first, declared=False), *rest, *[text] * (text not in rest)]
    return old if isinstance(first, HashedField) else []


def sharing_buckets(encoding: Encoding) -> list[HashedField]:
    """Those that take only text count if there are no others, since most of them are numbers."""
    sharing = [f for f in encoding.of(HashedField) if type(f) is HashedField and not f.muted]
    return [field for field in sharing if not field.text_only] or sharing


def _without_shared(fit: Fit, kept: list[Field]) -> Fit:
    """Nothing tells which of the shared buckets are whose, so each field takes an equal part."""
    encoding, sharing = fit.encoding, sharing_buckets(fit.encoding)
    staying = set(kept).intersection(sharing)
    if len(staying) == len(sharing):
        return fit
    at, weights, means = encoding.terms_of(sharing[0]), fit.weights.copy(), fit.means.copy()
    means[at] *= len(staying) / len(sharing)
    weights[:, -1] += weights @ (fit.means - means) * encoding.intercept
    weights[:, at] *= bool(staying)
    return replace(fit, weights=weights, means=means)


def _notes_on(fit: Fit) -> Notes:
    """What was noted of the fields that stay."""
    notes, names = fit.notes, fit.encoding.named
    by_name = {
        note: {name: each for name, each in found.items() if name in names}
        for note, found in asdict(notes).items()
        if isinstance(found, dict)
    }
    at = [place for place, name in enumerate(notes.correlated) if name in names]
    return replace(
        notes,
        **by_name,
        amounts=tuple(name for name in notes.amounts if name in names),
        correlated=tuple(notes.correlated[place] for place in at),
        correlations=notes.correlations[at][:, at]
        if notes.correlations is not None and at
        else None,
    )
