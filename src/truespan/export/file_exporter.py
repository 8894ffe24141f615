"""Exports spans to a file of OTLP JSON, one request a line."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Sequence
from typing import BinaryIO

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from ..core import guard
from .otlp_json import request_line


def owner_only(path: str, flags: int) -> int:
    """An `opener` for `open()`. A file that it creates has mode 0600, since reasons can quote users' data."""
    return os.open(path, flags, 0o600)


class FileExporter(SpanExporter):
    """`-` is standard output. Each line is one unbuffered write, so processes can append to one file."""

    def __init__(self, path: str | os.PathLike[str], *, append: bool = True) -> None:
        path = os.fspath(path)
        self._is_stdout = path == "-"
        self.name = "standard output" if self._is_stdout else path
        self.has_no_reader = False
        self._file: BinaryIO
        if self._is_stdout:
            if sys.stdout is None:
                raise OSError(errno.EBADF, "it is closed")
            self._file = sys.stdout.buffer
        else:
            self._file = open(path, "ab" if append else "wb", buffering=0, opener=owner_only)  # noqa: SIM115
        # A line that was cut off, by a crash or a full disk, must not swallow the next one.
        self._mid_line = append and not self._is_stdout and _ends_mid_line(path)

    @property
    def is_terminal(self) -> bool:
        return self._is_stdout or self._file.isatty()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        data = b"\n" * self._mid_line + request_line(spans)
        try:
            while data:
                written = self._file.write(data)
                data = data[written:]
                self._mid_line = bool(data)
            self._file.flush()
        except (OSError, ValueError) as error:
            self.has_no_reader = isinstance(error, BrokenPipeError)
            guard.warn_once("truespan: cannot write spans to %s: %s", self.name, str(error))
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return True

    def shutdown(self) -> None:
        if not self._is_stdout:
            self._file.close()


def _ends_mid_line(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK) or not os.path.getsize(path):
        return False
    with open(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
