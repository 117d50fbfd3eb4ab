"""SIGTERM and Ctrl-C."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# A stop that is stuck, say on output that nobody reads, is cut short. That is as safe as a crash.
GRACE_SECONDS = 4


def _handle(action: Callable[[], None]) -> None:
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: action())


def on_stop_signal(request_stop: Callable[[], None]) -> None:
    def stop() -> None:
        _handle(lambda: None)
        request_stop()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.alarm(GRACE_SECONDS)

    _handle(stop)


@contextmanager
def stoppable() -> Iterator[None]:
    """Until `on_stop_signal` says otherwise, a signal ends the block at once and cleanly."""

    def interrupt() -> None:
        _handle(lambda: None)
        raise KeyboardInterrupt

    _handle(interrupt)
    with suppress(KeyboardInterrupt):
        yield
