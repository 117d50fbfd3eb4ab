"""Tells the operator what each field is taken for. It is given public models, and no record."""

import difflib
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import accumulate, islice

from streamdp.limits import MAX_FIELDS, MAX_WEIGHTS
from streamdp.schema.meanings import Verdict, rarely_held, taken_for, verdicts
from streamdp.training.learner import Learner
from streamdp.values.scalars import name_key

log = logging.getLogger(__name__)

NEARLY_ALIKE = 0.8  # as "id" and "idd" are
MOST_COMPARISONS = 50_000  # of names, in search of a hint
PATIENCE = 20_000  # records at the usual noise, before a field that is in doubt is warned of
DRIFTING, STEADY = 4.0, 1.0  # in variances of surprise. The gap keeps one change to one warning
DRIFTED = (
    "the stream has changed: the model no longer fits the new records, so it forgets the old ones, "
    "and learns from smaller batches for a while"
)
RESCALED = Verdict("rescaled, since the values have changed their size, as in a new unit", True)
RARE = Verdict("few records hold a value", True)


class FieldLog:
    """It says each thing once. A name must be published before it is logged."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        features = learner.spec.declared.named  # what is taken as declared needs no word
        self._said = {name: taken_for(fields) for name, fields in features.items()}
        self._noted, self._rare = learner.state.fit.notes, set[str]()
        self._was_full, self._was_drifting = False, learner.state.drift > DRIFTING

    def note(self, *, final: bool = False) -> None:
        state, spec = self._learner.state, self._learner.spec
        notes, before = state.fit.notes, self._noted
        if notes is before and not final:
            return
        self._noted, is_young = notes, state.records < spec.slots_for(PATIENCE)
        found = verdicts(state.fit, patient=is_young and not final)
        news = {name: each for name, each in found.items() if self._said.get(name) != each}
        self._doubt_ignored([name for name in news if name not in self._said])
        self._said |= news
        _say(news)
        if not is_young:
            rare = [name for name in rarely_held(state.fit) if name not in self._rare]
            self._rare.update(rare)
            _say(dict.fromkeys(rare, RARE))
        rescaled = notes.rescalings.items() - before.rescalings.items()
        _say({name: RESCALED for name, _ in sorted(rescaled)})
        if state.drift > DRIFTING and not self._was_drifting:
            log.warning(DRIFTED)
        self._was_drifting = state.drift > (STEADY if self._was_drifting else DRIFTING)
        if notes.left_out and not self._was_full:
            self._was_full = True
            log.warning(
                f"{notes.left_out:,} fields or more are left out, since a model holds at most "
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
