"""DPClassifier."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from river import base
from river.utils import dataframe

from streamdp.config import make_settings
from streamdp.learning.model import Model
from streamdp.privacy.entropy import warn_if_seeded
from streamdp.records.layout import Rejection
from streamdp.records.mappings import LABEL, MappingDecoder, labelled
from streamdp.river.core import Core


class DPClassifier(base.MiniBatchClassifier):
    """A linear classifier whose whole history is (epsilon, delta)-differentially private.

    Records wait until a batch is full, and each then enters one noisy sum. A record that cannot
    be read takes its slot and is logged; it never raises. Pickles and copies hold no record.

    Parameters
    ----------
    epsilon, delta
        The budget for the model's whole life. With `delta=0`, `features` must be declared.
    classes
        The labels. The default is False and True, which also takes 0 and 1, or no and yes.
    features
        Optional. Maps a name to "raw", "number", "category", a list of categories, or
        `{"min": …, "max": …}`. Without it, fields are discovered privately.
    person, max_per_person
        Protect each person, named by this field of `x`, and use this many of their records.
    seed
        Makes the noise repeatable, and the model not private.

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
        ignore: Sequence[str] | None = None,
        person: str | None = None,
        max_per_person: int | None = None,
        clip: float | None = None,
        quality_share: float | None = None,
        batch_size: int | None = None,
        step_size: float | None = None,
        schedule: str | None = None,
        l2: float | None = None,
        radius: float | None = None,
        momentum: float | None = None,
        averaging: str | None = None,
        bands: int | None = None,
        intercept: bool = True,
        seed: int | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.classes = classes
        self.features = features
        self.ignore = ignore
        self.person = person
        self.max_per_person = max_per_person
        self.clip = clip
        self.quality_share = quality_share
        self.batch_size = batch_size
        self.step_size = step_size
        self.schedule = schedule
        self.l2 = l2
        self.radius = radius
        self.momentum = momentum
        self.averaging = averaging
        self.bands = bands
        self.intercept = intercept
        self.seed = seed
        if classes is not None and not isinstance(classes, str):
            self.classes = list(classes)
        self._labels = list(self.classes or (False, True))
        self._core = Core(make_settings(label=LABEL, **self._get_params()))
        warn_if_seeded(seed)

    @property
    def _multiclass(self) -> bool:
        return len(self._labels) > 2

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"epsilon": 1.0}

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        self._core.learn(labelled(x, y))

    def learn_many(self, X: Any, y: Any) -> None:
        records = _records(X)
        labels = y.to_pylist() if hasattr(y, "to_pylist") else list(y)
        if len(records) != len(labels):
            raise ValueError(f"X has {len(records)} rows, but y has {len(labels)}")
        for x, label in zip(records, labels, strict=True):
            self.learn_one(x, label)

    def flush(self) -> None:
        """Use the records that are waiting. It costs no privacy, but a full batch's noise."""
        self._core.flush()

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """A record that cannot be read is scored as one whose fields are all missing."""
        scorer, weights = self._core.scoring or self._core.prepare_scoring()
        try:
            chances = scorer.one(x, weights)
        except ValueError:
            chances = scorer.one({}, weights)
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

    def to_model(self) -> Model:
        """What has been learned so far, as the document that the daemon would publish."""
        return self._core.export()

    def _chances(self, X: Any) -> list[list[float]]:
        scorer, weights = self._core.prepare_scoring()
        blank = list(scorer.one({}, weights))
        results = scorer.many(_records(X), MappingDecoder(), weights)
        return [blank if isinstance(result, Rejection) else result for result in results]


def _records(frame: Any) -> list[dict[Any, Any]]:
    return list(dataframe.into_frame(frame).iter_rows(named=True))
