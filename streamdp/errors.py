"""The errors that a user sees. Each message is one line and never quotes a record."""

import errno
import traceback

OUT_OF_MEMORY = (
    "out of memory. Allow the process more, or use fewer fields or classes; `streamdp check` "
    "estimates what a model needs"
)
# Under a cap, loading a library may be what fails, and not as a MemoryError.
_SIGNS = "failed to map segment", "cannot map zero-fill", "cannot allocate memory"


class StreamdpError(Exception):
    """Something failed while running."""

    exit_status = 1


class EarlyEnd(StreamdpError):
    """An input is cut short, and every record that it holds has been read."""


class SettingsError(StreamdpError, ValueError):
    """The settings are wrong, or do not fit the input's header or format."""

    exit_status = 2


class PrivacyError(StreamdpError):
    """Going on could break the guarantee."""

    exit_status = 3


def lacks_memory(error: BaseException | None) -> bool:
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    told = str(error).lower() if isinstance(error, ImportError | RuntimeError) else ""
    return any(sign in told for sign in _SIGNS) or lacks_memory(
        error.__cause__ or error.__context__
    )


def describe_unforeseen(error: BaseException) -> str:
    """Without the exception's text, which could quote a record."""
    if lacks_memory(error) or _is_at_cap():
        return OUT_OF_MEMORY
    if isinstance(error, RuntimeError) and "can't start new thread" in str(error):
        return "cannot start a thread. Allow the process more threads, or more memory"
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"a bug in streamdp raised {type(error).__name__}; please report it\n{frames}"


def _is_at_cap() -> bool:
    """There, an extension module may fail with any exception."""
    try:
        bytes(8 << 20)
    except MemoryError:
        return True
    return False
