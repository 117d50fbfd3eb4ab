"""Chooses how a scorer reads the values of a topic: as a learner does, or as lines of CSV."""

from collections.abc import Callable

from streamdp.errors import SettingsError
from streamdp.formats.base import Decoder
from streamdp.formats.delimited import CsvDecoder
from streamdp.kafka.values.decoder import Preparer, ValueDecoder, without_headers
from streamdp.kafka.values.registry import RegistryConfig
from streamdp.settings import Settings
from streamdp.sources.base import Chunk
from streamdp.sources.header import delimiters_to_try


def value_reader(
    settings: Settings, registry: RegistryConfig | None
) -> tuple[Callable[[Chunk], Chunk], Decoder]:
    """Return a function that prepares chunks, which may raise Outage, and their decoder."""
    reading = settings.input
    if reading.format not in (("csv", "tsv", "auto") if reading.columns else ("csv", "tsv")):
        return Preparer(settings, registry).prepare, ValueDecoder()
    if not reading.columns:
        raise SettingsError("a topic has no header: name the cells of its CSV with --columns")
    if settings.kafka.debezium or reading.escape:
        raise SettingsError("a topic of CSV can be read with neither debezium nor escape")
    if settings.kafka.connect_json:
        raise SettingsError("a topic of CSV cannot be read with connect_json")
    delimiter = delimiters_to_try(reading, "")[0]
    return _without_line_ends, CsvDecoder(reading.columns, delimiter, reading.decimal)


def _without_line_ends(chunk: Chunk) -> Chunk:
    values = without_headers(chunk).payloads
    lines = [line.rstrip(b"\r\n") if type(line) is bytes else line for line in values]
    return chunk._replace(payloads=lines)
