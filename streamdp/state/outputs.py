"""The outputs that receive each published model."""

import os
import sys
from pathlib import Path
from typing import Protocol

from streamdp.errors import StreamdpError


class Output(Protocol):
    def publish(self, document: bytes) -> None: ...

    def check(self) -> None:
        """Raise if an earlier document has failed permanently. Called on each turn of the loop."""
        return

    def close(self) -> None:
        return


class ModelFile(Output):
    """Writes model.json atomically, so a reader never sees half a model."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "model.json"
        self._temporary = folder / "model.json.tmp"
        self._written = False  # a start that is later refused must leave the file as it is

    def publish(self, document: bytes) -> None:
        line = document + b"\n"
        try:
            if not self._written and self._path.exists() and self._path.read_bytes() == line:
                return
            self._written = True
            write_atomically(self._path, line, self._temporary)
        except OSError as error:
            raise StreamdpError(
                f"cannot write {self._path} ({error.strerror}); the model is safe in the state. "
                "Check the disk's free space, then start again"
            ) from None

    def close(self) -> None:
        if self._written:
            self._temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, temporary: Path) -> None:
    with temporary.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)


class Stdout(Output):
    def publish(self, document: bytes) -> None:
        # Unbuffered, so that nothing is left to flush, and to block on, after a stop.
        rest = memoryview(document + b"\n")
        while rest:
            rest = rest[os.write(sys.stdout.fileno(), rest) :]
