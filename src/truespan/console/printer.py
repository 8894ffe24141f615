"""Prints each trace as a tree when its root ends."""

from __future__ import annotations

import threading
from collections.abc import Callable

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from ..conventions.span_record import SpanRecord, record_of
from ..core import guard
from ..core.forks import after_fork
from ..repair.exporter import repaired
from . import terminal
from .tree import for_drawing, print_trace

# Spans whose root has not come, or has already gone, are printed once this many wait.
_MAX_WAITING = 10_000


def ends_its_trace(span: ReadableSpan) -> bool:
    """The printer holds a trace back until its root in this process ends."""
    return span.parent is None or span.parent.is_remote


class TreePrinter(SpanProcessor):
    def __init__(self, stream: Callable[[], terminal.Stream], hint: str | None = None) -> None:
        self._stream = stream
        self._hint = hint
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._traces: dict[str, list[SpanRecord]] = {}
        self._waiting = 0

    def on_end(self, span: ReadableSpan) -> None:
        record = for_drawing(record_of(repaired(span)))
        with self._lock:
            self._traces.setdefault(record.trace_id, []).append(record)
            self._waiting += 1
            if ends_its_trace(span):
                self._print(record.trace_id)
            elif self._waiting > _MAX_WAITING:
                self._print(next(iter(self._traces)))

    def shutdown(self) -> None:
        with self._lock:
            for trace_id in list(self._traces):
                self._print(trace_id)

    def _print(self, trace_id: str) -> None:
        spans = self._traces.pop(trace_id)
        self._waiting -= len(spans)
        hint, self._hint = self._hint, None
        try:
            if hint:
                terminal.write(self._stream(), hint + "\n")
            print_trace(spans, self._stream())
        except (OSError, ValueError) as error:
            guard.warn_once("truespan: cannot print traces: %s", str(error))
