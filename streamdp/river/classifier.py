"""DPClassifier."""

import datetime
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, Self

from river.utils import dataframe, pretty

from streamdp.config import make_settings
from streamdp.errors import PrivacyError
from streamdp.formats.base import Rejection
from streamdp.formats.frames import FrameRow, frame_decoder
from streamdp.formats.mappings import labelled
from streamdp.formats.weights import weighted
from streamdp.privacy.entropy import warn_if_seeded
from streamdp.river.adaptor import adapted
from streamdp.river.core import Core
from streamdp.river.frames import split_rows
from streamdp.river.pipelines import PrivateClassifier
from streamdp.schema.document import Document
from streamdp.schema.layout import LABEL
from streamdp.scoring.answers import Answer
from streamdp.scoring.model import Model, document_of
from streamdp.scoring.scorer import Scorer
from streamdp.settings import Settings
from streamdp.sources.flow import Flow

_UNWEIGHTED = 1.0


class DPClassifier(PrivateClassifier):
    """A linear classifier whose whole history is (epsilon, delta)-differentially private.

    Records wait in a batch, which grows with the stream, so call `flush` after the last one. A
    record that cannot be read takes its slot and is logged; it never raises. Pickles and copies
    hold no record, and so lack those that wait.

    Parameters
    ----------
    epsilon, delta
        The budget for the model's whole life. With `delta=0`, `features` must be declared.
    classes
        The labels. The default is False and True, which also takes 0 and 1, or no and yes.
    features
        Optional. Maps a name to "raw", "number", "category", "datetime", "text", "tags", a list
        of categories, or `{"min": …, "max": …}`. Without it, fields are discovered privately.
    fields
        Optional. Like `features`, but the fields that it leaves out are still discovered.
    decimal, date_order
        Optional. How to read "1,234" ("." or ",") and "01/02/2024" ("dmy" or "mdy").
    person, max_per_person
        Protect each person, named by this field of `x`, and use this many of their records.
    per, lifetime_epsilon
        Optional. The cap and the budget hold for each period of this length, such as "30d".
        Learning stops, with a warning in the log, before all periods pass `lifetime_epsilon`.
    event_id, event_window
        Optional. A record is passed over if the id in this field of `x` was among the last
        `event_window` records, which is a million by default.
    seed
        Makes the noise repeatable, and the model not private.
    warm_start
        Optional. A `Model`, or its file, to begin from. Give the new one only new records.
    new_records
        Optional. `learn_many` refuses rows that it has been given before, unless this is true.

    The other parameters are the settings of the same names in docs/settings.md.

    Examples
    --------
    >>> from river import datasets
    >>> model = DPClassifier(epsilon=1.0, delta=1e-6)
    >>> for x, y in datasets.Phishing():
    ...     model.learn_one(x, y)
    >>> model.flush()
    >>> sorted(model.predict_proba_one(x))
    [False, True]
    >>> model.to_model().records
    1250

    """

    def __init__(
        self,
        epsilon: float,
        delta: float = 1e-8,
        *,
        classes: Sequence[Any] | None = None,
        features: Mapping[Any, Any] | None = None,
        fields: Mapping[Any, Any] | None = None,
        ignore: Sequence[str] | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        person: str | None = None,
        max_per_person: int | None = None,
        per: str | datetime.timedelta | None = None,
        lifetime_epsilon: float | None = None,
        event_id: str | None = None,
        event_window: int | None = None,
        clip: float | None = None,
        quality_share: float | None = None,
        batch_size: int | None = None,
        max_batch_size: int | None = None,
        steps: int | None = None,
        step_size: float | None = None,
        schedule: str | None = None,
        l2: float | None = None,
        radius: float | None = None,
        momentum: float | None = None,
        averaging: str | None = None,
        bands: int | None = None,
        intercept: bool = True,
        seed: int | None = None,
        warm_start: Model | str | os.PathLike[str] | None = None,
        new_records: bool | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.classes = _listed(classes)
        self.features = features
        self.fields = fields
        self.ignore = ignore
        self.decimal = decimal
        self.date_order = date_order
        self.person = person
        self.max_per_person = max_per_person
        self.per = per
        self.lifetime_epsilon = lifetime_epsilon
        self.event_id = event_id
        self.event_window = event_window
        self.clip = clip
        self.quality_share = quality_share
        self.batch_size = batch_size
        self.max_batch_size = max_batch_size
        self.steps = steps
        self.step_size = step_size
        self.schedule = schedule
        self.l2 = l2
        self.radius = radius
        self.momentum = momentum
        self.averaging = averaging
        self.bands = bands
        self.intercept = intercept
        self.seed = seed
        self.warm_start = warm_start
        self.new_records = new_records
        self._use(Core(self._settings(), _document(warm_start)))
        warn_if_seeded(seed)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """What was learned cannot be carried over to other privacy settings or features."""
        clone = super().clone(new_params, include_attributes)
        if include_attributes and self._core.learner.state.records:
            clone._use(self._core.with_settings(clone._settings()))
        elif include_attributes:
            clone._use(Core(clone._settings(), _document(clone.warm_start)))
        return clone

    def _settings(self, **changes: Any) -> Settings:
        # River's own list of parameters follows a subclass's signature, which may leave some out.
        shown = {name: getattr(self, name) for name in _PARAMETERS} | changes
        if (origin := shown["warm_start"]) is not None:
            shown["warm_start"] = origin.id if isinstance(origin, Model) else os.fspath(origin)
        return make_settings(label=LABEL, multiline=False, **shown)  # as older pickles have it

    def _use(self, core: Core) -> None:
        self._core, self._labels = core, list(self.classes or (False, True))

    def _change(self, name: str, value: Any) -> None:
        value = _listed(value) if name == "classes" else value
        settings, core = self._settings(**{name: value}), self._core
        if settings != core.settings:
            if not core.is_unused:
                raise PrivacyError(
                    f"{name} cannot change once the model has been given records: make a new model"
                )
            core = Core(settings, _document(value if name == "warm_start" else self.warm_start))
            warn_if_seeded(settings.privacy.seed)
        vars(self)[name] = _copied(value)
        self._use(core)

    @property
    def _multiclass(self) -> bool:
        return len(self._labels) > 2

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"epsilon": 1.0}

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: float = _UNWEIGHTED) -> None:
        """`w` scales the record's gradient before it is clipped, so it counts in full up to 1."""
        if not self._core.has_begun and (stand_in := adapted(self, self._core)):
            stand_in.learn_one(x, y)
            return
        record = labelled(x, y)
        self._core.learn(record if w is _UNWEIGHTED else weighted(record, w))

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """`w` is one weight for all rows, or one for each."""
        rows, labels = split_rows(X, (self.person, self.event_id)), _values(y)
        weights = _values(w) if _is_column(w) else [w] * len(labels)
        if not dataframe.into_frame(X).columns:  # as when no row holds a word: polars has no rows
            rows = [{}] * len(labels)
        for name, column in ("y", labels), ("w", weights):
            if len(rows) != len(column):
                raise ValueError(f"X has {len(rows)} rows, but {name} has {len(column)}")
        if not rows:
            return
        self._core.admit_frame(rows, labels)
        for row, label, weight in zip(rows, labels, weights, strict=True):
            self._core.learn(weighted(FrameRow(labelled(row, label)), weight), Flow.BACKLOG)
        self._core.end_frame()
        self._core.warn_of_unused(rows[0])

    def _learn_table(self, rows: list[dict[Any, Any]], labels: list[Any]) -> None:
        """For River's adaptor. Every row holds every column, and more tables may follow."""
        self._core.admit_frame(rows, labels)
        for row, label in zip(rows, labels, strict=True):
            self._core.learn(labelled(row, label), Flow.BACKLOG)

    def flush(self) -> None:
        """Use the records that are waiting. It costs no privacy, but a full batch's noise."""
        self._core.flush()

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """A record that cannot be read whole is scored by its readable fields."""
        scorer = self._core.scorer or self._core.prepare_scoring()
        if isinstance(chances := scorer.one(x), Rejection):
            chances = _chances_of_readable(scorer, x, chances)
        labels = self._labels
        if len(labels) == 2:  # a microsecond quicker than zip
            return {labels[0]: chances[0], labels[1]: chances[1]}
        return dict(zip(labels, chances, strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        rows = self._chances(X)
        columns = {label: [row[i] for row in rows] for i, label in enumerate(self._labels)}
        return dataframe.to_native_frame(columns, like=dataframe.into_frame(X))

    def predict_many(self, X: Any) -> Any:
        best = [self._labels[row.index(max(row))] for row in self._chances(X)]
        return dataframe.to_native_series(best, name=None, like=dataframe.into_frame(X))

    def explain_one(self, x: Mapping[Any, Any], reasons: int | None = None) -> Answer:
        """Each field's exact share of the score, as `Model.explain_one` gives it."""
        answerer = self._core.answerer()
        if "error" in (answer := answerer.explained(x, reasons)):
            answer = answerer.explained(_readable(answerer.scorer, x), reasons)
        chances = dict(zip(self._labels, answer["probabilities"].values(), strict=True))
        return answer | {
            "prediction": max(chances, key=chances.__getitem__),
            "probabilities": chances,
        }

    def debug_one(self, x: Mapping[Any, Any], decimals: int = 5) -> str:
        """The reasons of `explain_one` as a table. Unlike River's own, it shows no value."""
        answer = self.explain_one(x)
        rows = [
            (
                repr(each["field"])[1:-1]
                + " (missing)" * (each["field"] in answer.get("missing", ())),
                each["effect"],
            )
            for each in answer["reasons"]
        ]
        rows.append(("(a typical record)", answer["baseline"]))
        explained = answer["prediction"] if self._multiclass else self._labels[1]
        total = f"({'logit' if self._multiclass else 'log-odds'} of {explained!r})"
        rows.append((total, sum(effect for _, effect in rows)))
        columns = [[name for name, _ in rows], [f"{effect:+.{decimals}f}" for _, effect in rows]]
        return str(pretty.print_table(["Field", "Effect"], columns))

    def to_model(self) -> Model:
        """What has been learned so far, as the document that the daemon would publish."""
        return self._core.export()

    def _chances(self, X: Any) -> list[Sequence[float]]:
        scorer = self._core.scorer or self._core.prepare_scoring()
        rows = split_rows(X, to_learn=False)
        results = scorer.many(list(map(FrameRow, rows)), frame_decoder())
        return [
            _chances_of_readable(scorer, row, result) if isinstance(result, Rejection) else result
            for row, result in zip(rows, results, strict=True)
        ]


class _Parameter:
    """Keeps the value that a model shows the same as the one that it uses."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: DPClassifier | None, owner: type) -> Any:
        """A pickle from an earlier release lacks the newer parameters, whose default is None."""
        return self if model is None else _copied(vars(model).get(self._name))

    def __set__(self, model: DPClassifier, value: Any) -> None:
        if "_core" in vars(model):
            model._change(self._name, value)
        else:
            vars(model)[self._name] = _copied(value)


_PARAMETERS = tuple(inspect.signature(DPClassifier).parameters)
for _name in _PARAMETERS:
    setattr(DPClassifier, _name, _Parameter(_name))


def _readable(scorer: Scorer, x: Any) -> dict[Any, Any]:
    """The record's fields that the model can read, each taken alone."""

    def is_read(key: Any) -> bool:
        cells, count = scorer.reader.cells({key: x[key]}), len(scorer.layout.fields)
        return not isinstance(cells, Rejection) and any(cell == cell for cell in cells[:count])

    try:
        kept = {key: x[key] for key in x if is_read(key)}
    except Exception:  # a caller's own mapping may raise anything
        return {}
    return {} if isinstance(scorer.reader.cells(kept), Rejection) else kept


def _chances_of_readable(scorer: Scorer, x: Any, rejection: Rejection) -> Sequence[float]:
    scorer.warn(f"cannot read all of a record: {rejection}; it is scored by its readable fields")
    chances = scorer.one(_readable(scorer, x))
    assert not isinstance(chances, Rejection)
    return chances


def _document(model: Model | str | os.PathLike[str] | None) -> Document | None:
    if model is None:
        return None
    return document_of(model if isinstance(model, Model) else Model.load(model))


def _listed(classes: Sequence[Any] | None) -> Sequence[Any] | None:
    return classes if classes is None or isinstance(classes, str) else list(classes)


def _is_column(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def _values(column: Any) -> list[Any]:
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)


def _copied(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copied(item) for key, item in value.items()}
    return value.copy() if isinstance(value, list | set) else value
