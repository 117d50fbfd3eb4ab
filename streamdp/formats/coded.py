"""A value whose schema gives it another meaning than its plain one, such as days since 1970."""

from collections.abc import Callable
from typing import Any


class Coded:
    """It holds both, since the layout decides which of them a model reads."""

    __slots__ = ("_decode", "is_time", "written")

    def __init__(self, decode: Callable[[Any], Any], written: Any, is_time: bool = False) -> None:
        """With `is_time`, only a field that may be a time takes the meaning."""
        self._decode, self.written, self.is_time = decode, written, is_time

    def meaning(self) -> Any:
        """A value that does not fit its schema stays as it was written."""
        try:
            return self._decode(self.written)
        except (ValueError, TypeError, LookupError, ArithmeticError):
            return self.written

    def shown(self) -> Any:
        return self.written if self.is_time else self.meaning()

    def __str__(self) -> str:
        return str(self.shown())
