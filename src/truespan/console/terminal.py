"""Writes users' text to a terminal as text."""

from __future__ import annotations

import os
from typing import Protocol


class Stream(Protocol):
    def isatty(self) -> bool: ...

    def write(self, text: str, /) -> object: ...

    def flush(self) -> None: ...


def wants_colour(stream: Stream) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def write(stream: Stream, text: str) -> None:
    """Write even to a stream whose encoding lacks some of the characters."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()
