"""Bytes → text: the `encoding` setting, and the defaults that hold without it."""

import codecs
import re

# By byte-order mark, or by where the zero bytes of the first two characters fall.
_ENCODINGS = {
    rb"\xff\xfe\x00\x00|\x00\x00\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"[^\x00]\x00[^\x00]\x00": "utf-16-le",
    rb"\x00[^\x00]\x00[^\x00]": "utf-16-be",
}
# Windows-1252, with its five unassigned bytes read as in Latin-1, as Windows does.
_WINDOWS_1252 = "".join(
    bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)
)
FALLBACK_USED = (
    "a line is not UTF-8, so it is read as Windows-1252. If the input has another encoding, such "
    "as cp1251 or shift_jis, name it with --encoding"
)

# Stands for bytes that the given encoding lacks, so that only their own record is rejected.
UNDECODABLE = "\udc80".encode(errors="surrogatepass")
codecs.register_error("streamdp", lambda error: ("\udc80", getattr(error, "end", 0)))


def decoder_for(opening: bytes, encoding: str | None) -> codecs.IncrementalDecoder | None:
    """None if the input is to be read as it is."""
    if encoding:
        # A rare sequence of EUC-KR could swallow a line's end. Its superset has none such.
        encoding = "cp949" if codecs.lookup(encoding).name == "euc_kr" else encoding
        return codecs.getincrementaldecoder(encoding)("streamdp")
    for signature, name in _ENCODINGS.items():
        if re.match(signature, opening):
            return codecs.getincrementaldecoder(name)("replace")
    return None


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def csv_text(line: bytes) -> str:
    line = line.removeprefix(codecs.BOM_UTF8)
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1").translate(_WINDOWS_1252)
