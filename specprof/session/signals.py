"""The signals that ask specprof to stop."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class StopRequest:
    """A plain flag: a signal handler must not take a lock, as threading.Event would."""

    def __init__(self) -> None:
        self.signals: list[int] = []
        self._is_requested = False

    def request(self) -> None:
        self._is_requested = True

    def is_requested(self) -> bool:
        return self._is_requested

    def is_repeated(self) -> bool:
        """A second Ctrl-C asks for haste. A closing terminal may send two other signals."""
        return self.signals.count(signal.SIGINT) > 1

    def on_signal(self, number: int, _frame: object) -> None:
        self.signals.append(number)
        self.request()


@contextmanager
def stop_signals() -> Iterator[StopRequest]:
    stop = StopRequest()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, stop.on_signal) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
