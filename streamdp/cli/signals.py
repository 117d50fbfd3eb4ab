"""SIGTERM and Ctrl-C."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress


def on_stop_signal(action: Callable[[], None]) -> None:
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: action())


@contextmanager
def stoppable() -> Iterator[None]:
    """Until `on_stop_signal` says otherwise, a signal ends the block at once and cleanly."""

    def interrupt() -> None:
        on_stop_signal(lambda: None)
        raise KeyboardInterrupt

    on_stop_signal(interrupt)
    with suppress(KeyboardInterrupt):
        yield
