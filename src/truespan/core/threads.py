"""Starts our background threads."""

from __future__ import annotations

import _thread
from collections.abc import Callable


def start_daemon(work: Callable[..., object], *args: object) -> None:
    """Raises `RuntimeError` if the interpreter is exiting, or out of threads.

    Under gevent a thread is a greenlet, and lives on in a forked child. A `threading.Thread` would print a
    traceback when it ended there, and its `start()` would run the parent's greenlets inside a fork hook.
    """
    _thread.start_new_thread(work, args)
