"""Checks the settings and tries them on a sample of records."""

import logging
import sys
from collections.abc import Sequence
from contextlib import closing

from streamdp.check import memory
from streamdp.check.field_table import FieldRow, Sample, as_text
from streamdp.daemon.inputs import FileInput, check_input, input_settings, open_files
from streamdp.errors import StreamdpError
from streamdp.field_log import warn_of_absent
from streamdp.formats.base import Decoder
from streamdp.formats.reasons import MISTYPED_CLASS
from streamdp.http.address import parse_address
from streamdp.http.tokens import read_tokens
from streamdp.limits import LEAST_HOLDERS
from streamdp.remote.reports import ReportBatcher
from streamdp.schema.encoding import Encoding
from streamdp.schema.spec import ModelSpec
from streamdp.settings import Settings
from streamdp.sources.base import Chunk
from streamdp.sources.preview import Pieces, preview
from streamdp.sources.rejections import RejectionLog
from streamdp.training.discovery.kinds import with_kinds
from streamdp.training.discovery.names import reading_of, with_names
from streamdp.training.learner import Learner

log = logging.getLogger(__name__)

TIMEOUT_SECONDS, SAMPLE_BYTES = 10, 128 << 20
# The table's words for a kind, and the setting that declares it. Any other is a category.
_FEATURES = {"a number": "number", "text": "text", "tags": "tags", "a time": "datetime"}


def check_all(settings: Settings, paths: Sequence[str], count: int) -> None:
    check_input(settings, FileInput(paths))
    settings = input_settings(settings, paths) if count else settings
    if settings.service.listen:
        parse_address(settings.service.listen)
        if settings.service.token_file:
            read_tokens(settings.service.token_file)
    learner = Learner(spec := ModelSpec(settings))
    log.info("the settings are valid: ε = %g, δ = %g", spec.plan.epsilon, spec.plan.delta)
    if settings.features:
        _log_memory(spec, learner.encoding)
    if not count or (not (paths or settings.kafka.servers) and sys.stdin.isatty()):
        return

    if settings.kafka.updates_topic and not settings.kafka.topics:
        log.info("name the workers' --topic to try their records too")
        return

    if not (pieces := _sample(settings, paths, count)):
        if paths:
            raise StreamdpError("the input holds no records")
        log.warning("no records arrived, so none were tried")
        return
    learner.adopt_header(pieces[0][1].header)
    log.info("what follows is exact and not private, so keep it as you keep the records")
    rejections, tried, classes = RejectionLog(), [], set[int]()
    for chunk, decoder in pieces:
        found, routine = _try_records(learner, decoder, chunk, rejections)
        classes |= found
        if payloads := [each for slot, each in enumerate(chunk.payloads) if slot not in routine]:
            tried.append((payloads, decoder))
    rejections.summarise()
    if not tried:
        log.info("no record was left to try; try more --records, or --from-beginning")
        return
    if not spec.local:
        _show_fields(spec, Sample(spec, tried))
    _conclude(rejections, lacks_a_class=not classes >= set(range(len(spec.classes))))


def _try_records(
    learner: Learner, decoder: Decoder, chunk: Chunk, rejections: RejectionLog
) -> tuple[set[int], set[int]]:
    """Decode a chunk. Return the classes that occur, and the slots skipped as routine."""
    spec = learner.spec
    if spec.local:
        for _ in ReportBatcher(spec, learner.training, rejections).feed(chunk, decoder):
            pass
        return set(range(len(spec.classes))), set()
    encoding, probes = reading_of(learner.state.fit)
    if not encoding.fields:
        encoding = Encoding(spec.overrides.fields, reading=encoding.reading)
    rows = decoder.decode(chunk.payloads, spec.layout_for(encoding, probes))
    rejections.note(chunk, 0, len(chunk.payloads), rows.problems)
    return set(rows.labels.tolist()), set(rows.routine_slots)


def _show_fields(spec: ModelSpec, sample: Sample) -> None:
    if rows := list(sample.rows()):
        log.info("the fields, as far as this sample tells:\n%s", as_text(rows))
    if discovered := [row for row in rows if row.discovered]:
        _log_memory(spec, _likely_encoding(spec, discovered))
    if sample.has_rare_names:
        log.info("a name that fewer than %d of the records hold is not shown", LEAST_HOLDERS)
    if sample.names:
        warn_of_absent(spec.settings.input.ignore, sample.names)


def _log_memory(spec: ModelSpec, encoding: Encoding) -> None:
    log.info("%s", memory.describe(spec, encoding, stored=bool(spec.settings.service.state)))


def _likely_encoding(spec: ModelSpec, rows: Sequence[FieldRow]) -> Encoding:
    fit = with_names(spec, Learner(spec).state.fit, [row.name for row in rows], voted=False)
    settled = {
        name: spec.new_field(name, _FEATURES.get(kind, "category"))
        for name, kind, *_ in rows
        if name in fit.notes.doubts
    }
    return with_kinds(spec, fit, settled).encoding


def _conclude(rejections: RejectionLog, *, lacks_a_class: bool) -> None:
    usable = rejections.seen - rejections.rejected
    if usable < rejections.rejected:
        how_many = "most records were" if usable else "every record was"
        raise StreamdpError(f"{how_many} rejected: {rejections.advice()}")
    if lacks_a_class and rejections.count(MISTYPED_CLASS):
        raise StreamdpError(f"a class never occurs, and some records have an {MISTYPED_CLASS}")
    if lacks_a_class:
        log.warning("not every class occurs in these records. If one is rare, try more --records")
    log.info("%d of %d records can be used", usable, rejections.seen)


def _sample(settings: Settings, paths: Sequence[str], count: int) -> Pieces:
    if settings.kafka.servers:
        from streamdp.kafka.check import sample

        decoder, chunks = sample(settings, count)
        log.info("Kafka answers, and the topics exist")
        return [(chunk, decoder) for chunk in chunks]
    with closing(open_files(settings, paths)) as source:
        return preview(source, count, TIMEOUT_SECONDS, SAMPLE_BYTES)
