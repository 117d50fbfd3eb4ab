"""The bearer tokens of `--token-file`. No message quotes one."""

import base64
import codecs
import hmac
import re
import stat
from contextlib import suppress
from pathlib import Path

from streamdp.errors import SettingsError

MAX_FILE_BYTES = 4096
# No comments: a line that was meant as one would let in whoever can guess it.
_TOKEN = re.compile(rb"(?!#)[!-~]+")


def read_tokens(path: str) -> list[bytes]:
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):  # a pipe could not be read again
            raise SettingsError(f"the token file {path} is not a regular file")
        with Path(path).open("rb", buffering=0) as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot read the token file {path}: {error.strerror}") from None
    tokens = list(filter(None, map(bytes.strip, text.removeprefix(codecs.BOM_UTF8).splitlines())))
    if not tokens:
        raise SettingsError(f"the token file {path} is empty")
    if len(text) > MAX_FILE_BYTES or not all(map(_TOKEN.fullmatch, tokens)):
        raise SettingsError(
            f"the token file {path} must hold one token on each line, in ASCII without spaces or "
            f"comments, and at most {MAX_FILE_BYTES:,} bytes"
        )
    return tokens


def presents_one(authorization: str, tokens: list[bytes]) -> bool:
    """A token may also be the password of a login, which is how a model's URL can carry it."""
    scheme, _, given = authorization.encode(errors="replace").partition(b" ")
    presented = given.strip() if scheme.lower() == b"bearer" else b""
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            presented = base64.b64decode(given).partition(b":")[2]
    return any(hmac.compare_digest(presented, token) for token in tokens)
