"""Reads a living process's journal. It takes no lock and writes nothing, so it disturbs no one."""

from __future__ import annotations

import os
import stat

from opentelemetry.sdk.trace import ReadableSpan

from . import locks
from .reading import JournalFile


def open_spans(path: str) -> list[ReadableSpan] | None:
    """None if the file has no living writer."""
    try:
        while stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as file:
                if locks.is_live(file.fileno()):
                    return JournalFile(file).open_spans()
                # A writer that clears out old records moves to a new file, and lets go of this one.
                if os.path.samestat(os.fstat(file.fileno()), os.lstat(path)):
                    break
    except FileNotFoundError:  # its process has exited, or it was recovered
        pass
    return None
