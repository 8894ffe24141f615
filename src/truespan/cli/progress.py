"""The line that shows, on a terminal, how much of a long input has been read."""

from __future__ import annotations

import io
import os
import sys
import time

from .screen import Screen

_SECONDS = 0.5
_BYTES = 1 << 20


class Progress:
    def __init__(self) -> None:
        self._screen = Screen(sys.stderr)
        self._is_wanted = self._screen.isatty() and os.environ.get("TERM") != "dumb"
        self._shown = 0
        self._due = time.monotonic() + _SECONDS

    def show(self, file: io.BufferedReader, done: int) -> None:
        if self._is_wanted and done - self._shown > _BYTES and time.monotonic() > self._due:
            self._shown, self._due = done, time.monotonic() + _SECONDS
            size = os.fstat(file.fileno()).st_size
            share = f" ({done / size:.0%})" if size >= done else ""
            # The cursor goes back, so that the next line of output covers this short one.
            self._screen.write(f"read {done / 1e6:,.0f} MB{share}\x1b[K\r")

    def clear(self) -> None:
        if self._shown:
            self._screen.write("\x1b[K")
