"""Handles SIGTERM first, whichever handler the application sets, and whenever it sets it.

Servers replace the handler at will. uvicorn, for one, drains, restores the default and raises the signal
again. So each handler that is set is wrapped in a `_Handler`, the default included, and the application is
only ever shown its own.
"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..core.forks import after_fork
from ..core.threads import start_daemon
from ..runtime.patching import Patch, PatchSet, around
from .wakeup import Wakeup

# How long the main thread has to run the handler, before another thread does its work.
_HANDLER_SECONDS = 0.2

# Code in these modules may hold a lock that an export needs, or be halfway through ending a span.
_UNSAFE_MODULES = (
    "truespan.core.",
    "truespan.spans.",
    "truespan.repair.",
    "truespan.export.",
    "truespan.turn.row_store",
    "opentelemetry.sdk.",
    "opentelemetry.attributes",
    "logging.",
)


class Sigterm:
    def __init__(
        self, if_it_lives: Callable[[], None], before_it_dies: Callable[[], None], seconds: float
    ) -> None:
        """The first signal calls one of the two functions. `before_it_dies` is cut off after `seconds`."""
        self._if_it_lives, self._before_it_dies, self._seconds = if_it_lives, before_it_dies, seconds
        self._is_default = False
        self._masks = threading.local()
        # These are behind `signal.signal` and `signal.getsignal`, which callers often import by name.
        patches = [Patch("_signal", "signal", around(self._set)), Patch("_signal", "getsignal", around(_get))]
        self._patches = PatchSet(patches)
        self._wakeup = Wakeup(self._die_if_unhandled)
        self._is_on = False
        self._reset()
        after_fork(self._reset)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._block, after_in_parent=self._unblock, after_in_child=self._unblock
            )

    def _reset(self) -> None:
        self.was_received = False
        # Set once the process is on its way out. A signal before that time changes nothing.
        self.dies_at: float | None = None

    def switch(self, is_on: bool) -> None:
        if is_on == self._is_on:
            return
        self._is_on, self._is_default, handler = is_on, False, signal.getsignal(signal.SIGTERM)
        if is_on:
            self._patches.apply()
        else:
            self._patches.undo()
        self._wakeup.switch(is_on)
        # None is a handler that was set outside Python. Only the main thread may set one.
        if handler is not None:
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGTERM, handler)

    def _set(self, set_handler: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        if len(args) != 2 or args[0] != signal.SIGTERM:
            return set_handler(*args, **kwargs)
        number, handler = args
        is_default = handler == signal.SIG_DFL
        previous = set_handler(
            number, _Handler(self, handler) if is_default or callable(handler) else handler
        )
        self._is_default = is_default
        return _unwrapped(previous)

    def handle(self, handler: Any, frame: FrameType | None) -> None:
        if self.dies_at is not None:
            if time.monotonic() >= self.dies_at:
                self._kill()
            return
        is_first, self.was_received = not self.was_received, True
        # The kernel spares a container's first process any signal that it has no handler for.
        if not callable(handler) and os.getpid() != 1:
            return self._die(frame)
        if is_first:
            self._if_it_lives()
        if callable(handler):
            handler(signal.SIGTERM.value, frame)

    def _die(self, frame: FrameType | None) -> None:
        """Export, and then let the signal do what it would have done."""
        self.dies_at = time.monotonic() + self._seconds
        try:
            start_daemon(self._signal_when_overdue)
        except RuntimeError:  # with no thread there is no time limit
            self._kill()
        unsafe = _outermost_unsafe(frame)

        def wait_for_return(at: FrameType, event: str, _: object) -> None:
            if at is unsafe and event == "return":
                self._export_and_kill()

        if (hub := _current_gevent_hub()) is not None:
            hub.loop.run_callback_threadsafe(sys.modules["gevent"].spawn, self._export_and_kill)
        elif unsafe is None:
            self._export_and_kill()
        else:
            sys.setprofile(wait_for_return)

    def _die_if_unhandled(self) -> None:
        """On another thread than the main one, which may be blocked or in a long call of C."""
        time.sleep(_HANDLER_SECONDS)
        if not self._is_default or self.was_received or self.dies_at is not None:
            return
        import ctypes

        ctypes.CDLL(None).signal(signal.SIGTERM, None)  # Python lets only the main thread restore the default
        self.was_received, self.dies_at = True, math.inf
        try:
            start_daemon(self._signal_when_overdue)
            self._before_it_dies()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    def _signal_when_overdue(self) -> None:
        time.sleep(self._seconds)
        while True:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)

    def _export_and_kill(self) -> None:
        try:
            self._before_it_dies()
        finally:
            self._kill()

    def _kill(self) -> None:
        self._patches.undo()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)

    def _block(self) -> None:
        """Python discards a signal that reaches a new child, so a pool would wait for ever for it to die."""
        if self._is_default:
            self._masks.before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])

    def _unblock(self) -> None:
        if (before := vars(self._masks).pop("before", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _Handler:
    def __init__(self, sigterm: Sigterm, wrapped: object) -> None:
        self._sigterm, self.wrapped = sigterm, wrapped

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._sigterm.handle(self.wrapped, frame)


def _get(get_handler: Callable[..., Any], _: object, args: Any, kwargs: Any) -> object:
    return _unwrapped(get_handler(*args, **kwargs))


def _unwrapped(handler: object) -> object:
    return handler.wrapped if isinstance(handler, _Handler) else handler


def _outermost_unsafe(frame: FrameType | None) -> FrameType | None:
    unsafe = None
    while frame is not None:
        if f"{frame.f_globals.get('__name__')}.".startswith(_UNSAFE_MODULES):
            unsafe = frame
        frame = frame.f_back
    return unsafe


def _current_gevent_hub() -> Any:
    """While all greenlets wait, signal handlers run in gevent's hub, where nothing may block."""
    gevent, hub = sys.modules.get("gevent"), sys.modules.get("gevent.hub")
    is_in_hub = gevent is not None and hub is not None and isinstance(gevent.getcurrent(), hub.Hub)
    return sys.modules["gevent"].getcurrent() if is_in_hub else None
