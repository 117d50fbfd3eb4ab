"""Reads labelled records as `run` does, and scores them as `predict` does."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from streamdp.clock import SYSTEM_CLOCK
from streamdp.errors import PrivacyError, StreamdpError
from streamdp.evaluation.outcomes import Outcomes
from streamdp.formats.base import REJECTED, REPEAT
from streamdp.formats.reasons import MISTYPED_CLASS, NO_CLASSES, NUMERIC_LABEL, UNDECLARED_LABEL
from streamdp.privacy.gate import Charges, Gate
from streamdp.privacy.people import CountsInMemory
from streamdp.privacy.plan import Plan
from streamdp.schema.document import Document
from streamdp.scoring.scorer import Scorer
from streamdp.scoring.tally import FieldWatch, Tally
from streamdp.settings import Settings
from streamdp.sources.columns import wanted_by
from streamdp.sources.file import FileSource
from streamdp.sources.ledger import Ledger
from streamdp.sources.rejections import RejectionLog
from streamdp.sources.repeats import RepeatRule

log = logging.getLogger(__name__)

_UNKNOWN_LABELS = UNDECLARED_LABEL, MISTYPED_CLASS, NUMERIC_LABEL, NO_CLASSES


def read_outcomes(
    paths: Sequence[str],
    document: Document,
    settings: Settings,
    threshold: float | None,
    plan: Plan | None,
) -> Outcomes:
    """With a plan, each event counts once, and each person up to the cap."""
    reading, person, event_id = settings.input, settings.privacy.person, settings.privacy.event_id
    scorer = Scorer(document, reading)
    layout = replace(
        scorer.layout,
        label=reading.label,
        classes=reading.classes,
        person=person,
        event_id=event_id,
    )
    gate = None
    if plan and plan.counts_keys:
        gate = Gate(plan, CountsInMemory(), None, SYSTEM_CLOCK)
    watch, tally, rejections = FieldWatch(scorer.typical, scorer.weights), Tally(), RejectionLog()
    keys = tuple(filter(None, (reading.label, person, event_id)))
    # Like `run`, a private evaluation passes over no line for what it holds.
    wanted = wanted_by(document, (*keys, *watch.leading))._replace(keys=keys, is_scored=not plan)
    outcomes = Outcomes(len(document.classes), threshold)
    rule = RepeatRule() if plan and not (gate or reading.new_records) else None
    with closing(FileSource(paths, reading, wanted, repeats=rule)) as source:
        if rule:
            _refuse_copies(source)
        for chunk, decoder in source.read_all():
            for start in range(0, len(chunk.payloads), scorer.slice_length):
                rows = decoder.decode(chunk.payloads[start : start + scorer.slice_length], layout)
                labels, problems, chances = rows.labels, rows.problems, scorer.score(rows).chances
                if gate:
                    counted, repeats = gate.admit(rows.event_ids, rows.people, charges := Charges())
                    gate.settle(charges)
                    labels = np.where(counted, labels, REJECTED)
                    problems = {**problems, **dict.fromkeys(repeats, REPEAT)}
                rejections.note(chunk, start, len(labels), problems)
                tally.add(watch, rows.cells[labels != REJECTED], chances[labels != REJECTED])
                outcomes.add(chances, labels)
    rejections.summarise()
    if any(map(rejections.count, _UNKNOWN_LABELS)):
        log.warning("this model's classes are %s", ", ".join(map(repr, document.classes)))
    try:
        watch.conclude(tally.counts())
    except StreamdpError as error:
        if plan is None:
            raise
        log.warning("%s", error)  # no exact count may decide whether private figures are printed
    return outcomes


def _refuse_copies(source: FileSource) -> None:
    try:
        source.start(Ledger(), None)
    except PrivacyError:
        raise PrivacyError(
            "one of these files repeats the records of another, which would spend their epsilon "
            "twice. Take it out or, if the records merely look alike, pass --new-records"
        ) from None
