"""Writes to standard output and error, which may be closed, full, or a broken pipe."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from typing import TextIO


class Screen:
    """A stream that stores its first write error and does not raise it, so that the command can finish."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.encoding = getattr(stream, "encoding", None) or "utf-8"
        self.error: OSError | None = None

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> None:
        if self._stream is None:
            self.error = OSError(errno.EBADF, "it is closed")
        elif self.error is None:
            try:
                self._stream.write(text)
                self._stream.flush()
            except OSError as error:
                self.error = error

    def flush(self) -> None:
        """Does nothing, since `write` flushes."""


def drop_unwritten() -> None:
    """Discard output that could not be written. Python would retry it at exit, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
