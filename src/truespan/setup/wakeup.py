"""Hears of SIGTERM on another thread, in a worker of `multiprocessing`.

Python runs a handler only on the main thread, between two instructions. So it never runs if the signal comes
just before that thread blocks, as a pool's does, and its parent then waits for ever. The wakeup descriptor is
written at once. Other processes have none of ours: a daemon may close it, and reuse its number for a file.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from ..core import guard
from ..core.forks import after_fork
from ..core.threads import start_daemon
from ..runtime.patching import Patch, PatchSet, around, before


def is_worker() -> bool:
    process = sys.modules.get("multiprocessing.process")
    return process is not None and process.current_process().name != "MainProcess"


class Wakeup:
    def __init__(self, on_sigterm: Callable[[], None]) -> None:
        self._on_sigterm = on_sigterm
        self._sockets: tuple[socket.socket, ...] = ()
        self._starting = PatchSet(
            [Patch("multiprocessing.process", "BaseProcess._bootstrap", before(lambda *_: self._listen()))]
        )
        self._hiding = PatchSet([Patch("signal", "set_wakeup_fd", around(self._set))])
        after_fork(self._leave_to_parent)

    def switch(self, is_on: bool) -> None:
        if not is_on or os.name != "posix":
            return self._starting.undo()
        self._starting.apply()
        if is_worker():
            self._listen()

    def _listen(self) -> None:
        if self._sockets:
            return
        # It takes two descriptors, a thread, and a caller on the main thread.
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            reader, writer = self._sockets = socket.socketpair()
            writer.setblocking(False)
            start_daemon(self._read, reader)
            self._hiding.apply()
            if (theirs := _signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)) != -1:
                _signal.set_wakeup_fd(theirs)

    def _read(self, reader: socket.socket) -> None:
        with guard.Guard("the SIGTERM handler"), contextlib.suppress(OSError):
            while numbers := reader.recv(4096):
                if signal.SIGTERM in numbers:
                    self._on_sigterm()

    def _set(self, set_descriptor: Callable[..., int], _: object, args: Any, kwargs: Any) -> int:
        """An event loop takes the place of ours while it runs, and is never shown it."""
        ours = self._sockets[1].fileno()
        if args == (-1,):
            args, kwargs = (ours,), {"warn_on_full_buffer": False}
        previous = set_descriptor(*args, **kwargs)
        return -1 if previous == ours else previous

    def _leave_to_parent(self) -> None:
        """Or the parent would take its child's signals for its own."""
        if not self._sockets:
            return
        self._hiding.undo()
        if (theirs := _signal.set_wakeup_fd(-1)) != self._sockets[1].fileno():
            _signal.set_wakeup_fd(theirs)
        for each in self._sockets:
            each.close()
        self._sockets = ()
