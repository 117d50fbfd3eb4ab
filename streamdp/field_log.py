"""Tells the operator what each field is taken for. It is given public models, and no record."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import accumulate, islice

from streamdp.limits import MAX_FIELDS, MAX_WEIGHTS
from streamdp.training.learner import Learner
from streamdp.training.verdicts import Verdict, taken_for, verdicts
from streamdp.values.scalars import name_key

log = logging.getLogger(__name__)

NEARLY_ALIKE = 0.8  # as "id" and "idd" are
MOST_COMPARISONS = 50_000  # of names, in search of a hint
RESCALED = Verdict("rescaled, since the values have changed their size, as in a new unit", True)


class FieldLog:
    """It says each thing once. A name must be published before it is logged."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        features = learner.spec.declared.named  # what is taken as declared needs no word
        self._said = {name: taken_for(fields) for name, fields in features.items()}
        self._rescalings = dict(learner.state.discovery.statistics.rescalings)
        self._left_out = 0
        self._seen: tuple[object, ...] = (None, None, None)

    def note(self, *, final: bool = False) -> None:
        discovery, encoding = self._learner.state.discovery, self._learner.encoding
        seen = encoding, discovery.stage, discovery.watch.pooled
        if not final and all(now is then for now, then in zip(seen, self._seen, strict=True)):
            return
        self._seen = seen
        found = verdicts(discovery, encoding, final=final)
        news = {name: each for name, each in found.items() if self._said.get(name) != each}
        self._doubt_ignored([name for name in news if name not in self._said])
        self._said |= news
        _say(news)
        rescalings = discovery.statistics.rescalings
        _say({name: RESCALED for name, n in rescalings.items() if self._rescalings.get(name) != n})
        self._rescalings = dict(rescalings)
        if discovery.left_out > self._left_out:
            self._left_out = discovery.left_out
            log.warning(
                f"{discovery.left_out:,} fields or more are left out, since a model holds at most "
                f"{MAX_FIELDS:,} fields and {MAX_WEIGHTS:,} weights for all its classes. Choose "
                "among them with --ignore or [features]"
            )

    def _doubt_ignored(self, names: Collection[str]) -> None:
        """Without a header, nothing public tells whether an ignored name exists."""
        if self._learner.header is None:
            for ignored in islice(self._learner.spec.settings.input.ignore, _most_hints(names)):
                if near := _nearest(ignored, names, NEARLY_ALIKE):
                    log.warning("%r is ignored, but %r is used. Did you mean that?", ignored, near)


def warn_of_absent(ignored: Iterable[str], names: Collection[str]) -> None:
    """Of each name to ignore that matches none of the input's names."""
    # An object's name covers all inside it.
    held = {key for name in names for key in accumulate(name_key(name).split("."), "{}.{}".format)}
    absent = (name for name in ignored if name_key(name) not in held)
    for place, name in enumerate(absent):
        near = _nearest(name, names) if place < _most_hints(names) else None
        hint = f". The nearest name is {near!r}" if near else ""
        log.warning("there is no field %r to ignore%s", name, hint)


def _most_hints(names: Collection[str]) -> int:
    return MOST_COMPARISONS // max(1, len(names))


def _nearest(name: str, names: Iterable[str], least_likeness: float = 0.5) -> str | None:
    by_key = {name_key(each): each for each in names}
    close = difflib.get_close_matches(name_key(name), by_key, 1, least_likeness)
    return by_key[close[0]] if close else None


def _say(news: dict[str, Verdict]) -> None:
    alike = defaultdict(list)
    for name, verdict in news.items():
        alike[verdict].append(repr(name))
    for (text, worrying), names in alike.items():
        subject = "fields" if len(names) > 1 else "field"
        level = logging.WARNING if worrying else logging.INFO
        log.log(level, "%s %s: %s", subject, ", ".join(names), text)
