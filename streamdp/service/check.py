"""`streamdp check`: a dry run. It logs reasons and positions, and never a value."""

import logging
import sys
from contextlib import closing

from streamdp.clock import SYSTEM_CLOCK
from streamdp.errors import StreamdpError
from streamdp.formats.base import Decoder
from streamdp.remote.reports import ReportBatcher
from streamdp.schema.spec import ModelSpec
from streamdp.service.http import parse_address
from streamdp.service.inputs import FileInput, check_input, open_file
from streamdp.settings import Settings
from streamdp.sources.base import Chunk
from streamdp.sources.rejections import RejectionLog
from streamdp.training.learner import Learner

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 10


def check_all(settings: Settings, path: str | None, count: int) -> None:
    check_input(settings, FileInput(path))
    if settings.service.listen:
        parse_address(settings.service.listen)
    learner = Learner(spec := ModelSpec(settings))
    log.info("the settings are valid: ε = %g, δ = %g", spec.plan.epsilon, spec.plan.delta)
    if not count or (path is None and not settings.kafka.servers and sys.stdin.isatty()):
        return

    if settings.kafka.updates_topic and not settings.kafka.topics:
        log.info("name the workers' --topic to try their records too")
        return

    decoder, chunks = _sample(settings, path, count)
    if decoder is None or not chunks:
        if path is not None:
            raise StreamdpError("the input holds no records")
        log.warning("no records arrived, so none were tried")
        return
    learner.adopt_header(decoder.header)
    rejections = RejectionLog()
    for chunk in chunks:
        payloads = chunk.payloads[: count - rejections.seen]
        _try(learner, decoder, chunk._replace(payloads=payloads), rejections)
    rejections.summarise()
    if rejections.rejected == rejections.seen:
        raise StreamdpError(f"every record was rejected: {rejections.advice()}")
    log.info("%d of %d records can be used", rejections.seen - rejections.rejected, rejections.seen)


def _try(learner: Learner, decoder: Decoder, chunk: Chunk, rejections: RejectionLog) -> None:
    spec = learner.spec
    if spec.local:
        for _ in ReportBatcher(spec, learner.snapshot, rejections).feed(chunk, decoder):
            pass
        return
    rows = decoder.decode(chunk.payloads, spec.layout_for(learner.encoding))
    rejections.note(chunk, 0, len(chunk.payloads), rows.problems)


def _sample(settings: Settings, path: str | None, count: int) -> tuple[Decoder | None, list[Chunk]]:
    if settings.kafka.servers:
        from streamdp.kafka.check import sample

        found = sample(settings, count)
        log.info("Kafka answers, and the topics exist")
        return found
    chunks: list[Chunk] = []
    deadline = SYSTEM_CLOCK.monotonic() + PATIENCE_SECONDS
    with closing(open_file(settings, path)) as source:
        while not source.ended and sum(len(chunk.payloads) for chunk in chunks) < count:
            if SYSTEM_CLOCK.monotonic() > deadline:
                break
            chunks += source.poll(0.2)
        return source.decoder(), chunks
