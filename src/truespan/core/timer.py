"""One daemon thread for delayed calls. It exists only while a call is waiting."""

from __future__ import annotations

import heapq
import itertools
import threading
import time
import weakref
from collections.abc import Callable
from types import MethodType
from typing import cast

from . import guard
from .forks import after_fork
from .threads import start_daemon


class _Timer:
    def __init__(self) -> None:
        self._order = itertools.count()
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._wake = threading.Condition()
        self._calls: list[tuple[float, int, Callable[[], object]]] = []
        self._running = False

    def call_later(self, seconds: float, function: Callable[[], object]) -> None:
        with self._wake:
            call = (time.monotonic() + seconds, next(self._order), function)
            heapq.heappush(self._calls, call)
            if self._running:
                if self._calls[0] is call:
                    self._wake.notify()
                return
            self._running = True
        try:
            start_daemon(self._run, self._wake)
        except RuntimeError:  # the interpreter is exiting, or out of threads; the next call tries again
            self._running = False

    def _run(self, wake: threading.Condition) -> None:
        while self._run_next(wake):
            pass

    def _run_next(self, wake: threading.Condition) -> bool:
        with wake:
            # Under gevent the parent's thread lives on in a forked child, which has made another condition.
            while wake is self._wake and self._calls and (wait := self._calls[0][0] - time.monotonic()) > 0:
                wake.wait(wait)
            if wake is not self._wake:
                return False
            if not self._calls:
                self._running = False
                return False
            function = heapq.heappop(self._calls)[2]
        try:
            function()
        except Exception as error:
            guard.internal_error("a delayed call", error)
        return True


call_later = _Timer().call_later


def call_weakly(seconds: float, method: Callable[[], object]) -> None:
    """Call a bound method later, unless its object has been collected by then."""
    bound = cast(MethodType, method)
    reference, function = weakref.ref(bound.__self__), bound.__func__
    call_later(seconds, lambda: (owner := reference()) is not None and function(owner))
