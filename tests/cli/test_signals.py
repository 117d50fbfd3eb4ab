import signal

import pytest

from streamdp.cli.signals import on_stop_signal


def test_a_stop_is_cut_short_only_once_the_work_stands_still():
    numbers = signal.SIGTERM, signal.SIGINT, signal.SIGALRM
    handlers, timer = list(map(signal.getsignal, numbers)), signal.getitimer(signal.ITIMER_REAL)
    requests, signs_of_life = [], []
    try:
        on_stop_signal(lambda: requests.append(1), signs_of_life.__len__)
        signal.raise_signal(signal.SIGTERM)
        for _ in range(3):
            signs_of_life.append(1)
            signal.raise_signal(signal.SIGALRM)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGALRM)
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
    assert requests == [1]
