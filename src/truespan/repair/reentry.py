"""Ending a span calls every processor again, which deadlocks in a pool or under another processor's lock."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

_WAIT_SECONDS = 0.05


class Helpers:
    """Threads that end spans, for a processor that the SDK does not call directly and in order."""

    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []

    def run(self, work: Callable[[], None]) -> None:
        """Start the work, and wait briefly for it."""
        thread = threading.Thread(target=work, name="truespan-force-end", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the interpreter is exiting, so no pool is left to wait for
            return work()
        thread.join(_WAIT_SECONDS)
        self._threads = list(filter(threading.Thread.is_alive, [*self._threads, thread]))

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
