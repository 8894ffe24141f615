"""Finds a safe thread to end spans on: an end calls every processor again, which deadlocks in a pool."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType

_SDK = "opentelemetry.sdk.trace"


def run_outside_dispatch(work: Callable[[], None], wait_seconds: float) -> threading.Thread | None:
    """Do the work now if that is safe. Else start a thread, wait briefly, and return it if it still runs."""
    if not _called_by_plain_sdk():
        thread = threading.Thread(target=work, name="truespan-force-end", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the interpreter is exiting, so no pool is left to wait for
            pass
        else:
            thread.join(wait_seconds)
            return thread if thread.is_alive() else None
    work()
    return None


def _called_by_plain_sdk() -> bool:
    """Whether we were called through the SDK's sequential multi-processor alone, which holds no lock."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and _module(frame).startswith("truespan."):
        frame = frame.f_back
    return (
        frame is not None
        and _module(frame) == _SDK
        and frame.f_back is not None
        and _module(frame.f_back) == _SDK
    )


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
