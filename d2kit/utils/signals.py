"""Letting work reach a safe point before Ctrl-C or SIGTERM ends it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether a signal has come, and act on the signal at the end.

    A second signal acts at once. Ctrl-C raises ``KeyboardInterrupt``, and SIGTERM ``SystemExit``.
    """
    received: list[int] = []

    def stop(number: int) -> None:
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + number)

    def note(number: int, _: object) -> None:
        if received:
            stop(number)
        received.append(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():
        previous = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        stop(received[0])
