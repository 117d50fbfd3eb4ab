"""SIGTERM and Ctrl-C."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# A stop that is stuck, say on output that nobody reads, is cut short. That is as safe as a crash.
GRACE_SECONDS = 4


def _handle(action: Callable[[], None]) -> None:
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: action())


def on_stop_signal(
    request_stop: Callable[[], None], alive_at: Callable[[], float] = lambda: 0.0
) -> None:
    """The grace begins again for as long as `alive_at` moves, so that a batch can be finished."""

    def begin_grace() -> None:
        before = alive_at()

        def end_grace(*_: object) -> None:
            if alive_at() == before:
                raise KeyboardInterrupt
            begin_grace()

        signal.signal(signal.SIGALRM, end_grace)
        signal.alarm(GRACE_SECONDS)

    def stop() -> None:
        _handle(lambda: None)
        request_stop()
        begin_grace()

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
