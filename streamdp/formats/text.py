"""Text is read as UTF-8. An input in the `encoding` of the settings is first converted to that."""

import codecs

# A lone surrogate stands for bytes that the encoding lacks. It is not valid in UTF-8, so their
# record is rejected, and no other.
codecs.register_error("streamdp", lambda error: ("\udc80", getattr(error, "end", 0)))


def decoder_for(encoding: str) -> codecs.IncrementalDecoder:
    # A rare sequence of EUC-KR could swallow a line's end. Its superset has none such.
    encoding = "cp949" if codecs.lookup(encoding).name == "euc_kr" else encoding
    return codecs.getincrementaldecoder(encoding)("streamdp")


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def reread(records: list[bytes], encoding: str | None, former: str | None) -> list[bytes]:
    """Records that were read with `encoding`, as a run with `former` would have hashed them.

    Nothing is undone for UTF-16 and UTF-32, which every run that could read them has converted.
    """
    if encoding and _extends_ascii(encoding):
        records = [r.decode(errors="replace").encode(encoding, "replace") for r in records]
    if former and _extends_ascii(former):
        decode = decoder_for(former).decode
        records = [decode(record, True).encode(errors="surrogatepass") for record in records]
    return records


def _extends_ascii(encoding: str) -> bool:
    return "\n".encode(encoding) == b"\n"
