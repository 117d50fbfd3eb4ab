"""A value whose schema gives it another meaning than its plain one, such as days since 1970."""

from collections.abc import Callable
from typing import Any


class Coded:
    """It holds both, since the layout decides which of them a model reads."""

    __slots__ = ("_decode", "written")

    def __init__(self, decode: Callable[[Any], Any], written: Any) -> None:
        self._decode, self.written = decode, written

    def meaning(self) -> Any:
        """A value that does not fit its schema stays as it was written."""
        try:
            return self._decode(self.written)
        except (ValueError, TypeError, LookupError, ArithmeticError):
            return self.written

    def __str__(self) -> str:
        return str(self.meaning())
