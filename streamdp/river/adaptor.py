"""Lets River's adaptor to scikit-learn fit a model that holds its records in a batch.

The adaptor gives a table to `learn_one` row by row, and never says that it has ended. So this
module looks at who is calling, and stands between the two from then on.
"""

import inspect
from collections.abc import Mapping
from types import FrameType
from typing import Any

from streamdp.errors import PrivacyError, SettingsError
from streamdp.river.core import Core
from streamdp.schema.spec import SMALLEST_BATCH
from streamdp.values.notation import look_up
from streamdp.values.scalars import class_indices


def adapted(model: Any, core: Core) -> "Adapted | None":
    """If an adaptor is fitting this model, gives it an `Adapted` in the model's place."""
    frame = _adaptors_frame()
    if frame is None or (adaptor := frame.f_locals["self"]).instance_ is not model:
        return None
    if _is_fit(frame) and core.learner.state.records:
        raise PrivacyError(
            "this model has learned already, and `fit` could give it the same rows again. Wrap a "
            "new model, or give only new rows to `partial_fit`"
        )
    names = list(getattr(adaptor, "feature_names_in_", range(adaptor.n_features_in_)))
    settings = core.settings
    given = [*settings.input.ignore, *(settings.features or settings.fields or ())]
    given += filter(None, (settings.privacy.person, settings.privacy.event_id))
    if not hasattr(adaptor, "feature_names_in_") and {*given} - {*map(str, names)}:
        raise SettingsError("the settings name columns, but X has no names: pass a data frame")
    adaptor.instance_ = stand_in = Adapted(model, list(adaptor.classes_), names, core)
    return stand_in


class Adapted:
    """Learns from each table as a whole. Anything else that is asked of it goes to the model."""

    def __init__(self, model: Any, classes: list[Any], names: list[Any], core: Core) -> None:
        self._model, self._classes, self._names = model, classes, names
        self._rows: list[dict[Any, Any]] = []
        self._labels: list[Any] = []
        self._expected, self._is_fit, self._waiting = 0, False, 0
        # Of two classes, the adaptor gives and wants positions, and yet looks chances up by label.
        known = class_indices(core.settings.input.classes)
        places = [int(look_up(known, -1, None, label)) for label in classes]
        are_known = min(places) >= 0 and len(set(places)) == len(places)
        self._places = places if are_known else list(range(len(classes)))

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        if not self._rows:
            frame = _adaptors_frame()
            self._expected = len(frame.f_locals["y"]) if frame else 1
            self._is_fit = bool(frame and _is_fit(frame))
        model = self._model
        self._rows.append(self._named(x))
        self._labels.append(y if model._multiclass else model._labels[self._places[int(y)]])
        if len(self._rows) >= self._expected:
            rows, labels, self._rows, self._labels = self._rows, self._labels, [], []
            model._learn_table(rows, labels)
            self._waiting += len(rows)
            if self._is_fit:
                self._flush()

    def predict_proba_one(self, x: Mapping[Any, Any]) -> dict[Any, float]:
        self._flush(SMALLEST_BATCH)
        if self._waiting:
            self._model._core.warn_if_unlearned()
        chances: dict[Any, float] = self._model.predict_proba_one(self._named(x))
        if self._model._multiclass:
            return chances
        ordered = list(chances.values())
        return {label: ordered[at] for label, at in zip(self._classes, self._places, strict=True)}

    def predict_one(self, x: Mapping[Any, Any]) -> Any:
        chances = self.predict_proba_one(x)
        best = max(chances, key=chances.__getitem__)
        return best if self._model._multiclass else self._classes.index(best)

    def _named(self, x: Mapping[Any, Any]) -> dict[Any, Any]:
        """The adaptor has put each column's position in the place of its name."""
        return {self._names[at] if type(at) is int else at: value for at, value in x.items()}

    def _flush(self, least: int = 1) -> None:
        """The tables of `partial_fit` wait for a use of the model, since small batches spoil it."""
        if self._waiting >= least:
            self._waiting = 0
            self._model.flush()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._flush()
        return getattr(self._model, name)

    def __getstate__(self) -> dict[str, Any]:
        self._flush()
        return vars(self) | {"_rows": [], "_labels": []}


def _is_fit(frame: FrameType) -> bool:
    return bool(frame.f_back and frame.f_back.f_code.co_name == "fit")


def _adaptors_frame() -> FrameType | None:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_rivers = frame.f_globals.get("__name__", "").startswith("river.compat")
        if is_rivers and frame.f_code.co_name == "_partial_fit":
            return frame
    return None
