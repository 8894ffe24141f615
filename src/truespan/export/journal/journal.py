"""The span processor that writes the journal.

With destinations that acknowledge, a span is kept from its start until all of them have it. With none it
is forgotten when it ends, since nobody can say whether it was exported.
"""

from __future__ import annotations

import contextlib
import itertools
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import StatusCode

from ...core import guard, settings, timer
from ...core.forks import after_fork
from ...spans.redaction import redacted_attributes, redacted_span
from ...spans.sdk import plain_fields
from ..sender import Sender
from ..trimming import MAX_SPAN_BYTES, fitted
from . import records
from .log import Log
from .records import END, START, line_of
from .recovery import BackgroundRecovery

HEARTBEAT_SECONDS = 1.0

# The share of the file that may be full when each of these is written. Failures may fill it.
_HEALTHY_END_SHARE, _START_SHARE = 0.7, 0.9
_MAX_REFRESHED = 1000
_MAX_CACHED_ORIGINS = 256
# What an integer of thousands of digits raises, and nesting as deep.
_UNENCODABLE = (ValueError, RecursionError)


class Journal(SpanProcessor):
    def __init__(self, directory: str, senders: Callable[[], Sequence[Sender]], acknowledgers: int) -> None:
        """`senders` take what dead processes left. `acknowledgers` is how many will `settle` each span."""
        self.directory = directory
        self._acknowledgers = acknowledgers
        self._senders = senders
        self._closed = False
        self._reset()
        after_fork(self._reset)
        self._begin()

    def _reset(self) -> None:
        """A forked child gets a file of its own, but only once it has a span."""
        self._log = Log(self.directory)
        self.recovery = BackgroundRecovery(self.directory, self._senders)
        self._open: dict[int, weakref.ref[Span]] = {}
        self._refreshed: dict[int, object] = {}
        self._settled: dict[int, int] = {}
        self._origins: dict[int, records.Origin] = {}
        self._numbers: dict[tuple[int, object], int] = {}
        # By the identity of the scope, which is slow to hash: its resource, its number, and the scope.
        self._cached: dict[int, tuple[object, int, object]] = {}
        self._counter = itertools.count(1)
        self._begun = self._beating = False

    def _begin(self) -> None:
        with self._log.lock:  # so that a second thread's first span waits for the file
            if not self._begun and not self._closed:
                self._log.tend()
                self._begun = True
                self.recovery.start_if_due()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            key, line = self._entry(START, span)
            if line:
                self._open[key] = weakref.ref(span)
                self._log.put(key, line, _START_SHARE)
                if not self._beating:
                    self._wake()
        except Exception as error:
            guard.internal_error("the journal", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            key, line = self._entry(END, span) if self._acknowledgers else (span.context.span_id, b"")
            self._open.pop(key, None)
            is_stored = line and (
                self._log.put(key, line, _HEALTHY_END_SHARE)
                or (span.status.status_code is StatusCode.ERROR and self._log.put(key, line))
            )
            # A start with no end would come back as a death.
            if not is_stored and key in self._log.places:
                self._log.forget((key,))
            if not self._beating and line:
                self._wake()
        except Exception as error:
            guard.internal_error("the journal", error)

    def settle(self, span_ids: list[int]) -> None:
        """One destination is done with these spans."""
        with self._log.lock:
            if self._acknowledgers > 1:
                span_ids = [key for key in span_ids if self.holds(key)]
                for key in span_ids:
                    self._settled[key] = self._settled.get(key, 0) + 1
                span_ids = [key for key in span_ids if self._settled[key] >= self._acknowledgers]
                for key in span_ids:
                    self._settled.pop(key, None)
            if self._log.places:
                self._log.forget(span_ids)

    def holds(self, span_id: int) -> bool:
        """Whether this span can be read back as it ended."""
        return span_id in self._log.places and span_id not in self._open

    def unsent(self) -> int:
        return sum(key > 0 and key not in self._open for key in self._log.places.copy())

    def read(self, span_ids: list[int]) -> list[ReadableSpan]:
        found = map(records.record_in, self._log.get(span_ids))
        return [records.span_of(record, self._origins) for record in found if record is not None]

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self.recovery.has_tried(timeout_millis / 1000)

    def shutdown(self) -> None:
        self.recovery.finish(time.monotonic())
        self.close()

    def close(self) -> None:
        """Spans that are open now did not die with the process, as far as we will ever know."""
        self._closed = True
        with self._log.lock:
            if self._open:
                self._log.forget(list(self._open))
            self._log.close()

    def _entry(self, tag: str, span: ReadableSpan) -> tuple[int, bytes]:
        """A span's id and its record, which is empty if it is not sampled."""
        if settings.current.redact is None and (fields := plain_fields(span, tag, self._cached)):
            try:
                if len(line := line_of(fields)) <= MAX_SPAN_BYTES:
                    return fields[1], line
            except _UNENCODABLE:
                pass
        context = span.context
        return context.span_id, self._line(tag, span) if context.trace_flags.sampled else b""

    def _line(self, tag: str, span: ReadableSpan) -> bytes:
        if not self._begun:
            self._begin()
        resource, scope = span.resource, span.instrumentation_scope
        cached = self._cached.get(id(scope))
        origin = cached[1] if cached is not None and cached[0] is resource else self._number(resource, scope)
        if settings.current.redact is not None:
            span = redacted_span(span)
        with contextlib.suppress(*_UNENCODABLE):
            if len(line := records.span_line(tag, span, origin)) <= MAX_SPAN_BYTES:
                return line
        return records.span_line(tag, fitted(span), origin)

    def _number(self, resource: Any, scope: Any) -> int:
        number = self._numbers.setdefault((id(resource), scope), next(self._counter))
        origin = self._origins.setdefault(number, (resource, scope))
        stored = -number in self._log.places
        if stored or self._log.put(-number, records.origin_line(number, origin, redacted_attributes)):
            if len(self._cached) >= _MAX_CACHED_ORIGINS:
                self._cached.clear()
            self._cached[id(scope)] = resource, number, scope
        return number

    def _wake(self) -> None:
        with self._log.lock:
            was_beating, self._beating = self._beating, True
        if not was_beating and not self._closed:
            timer.call_weakly(HEARTBEAT_SECONDS, self._beat)

    def _beat(self) -> None:
        """Housekeeping. It goes on for as long as the journal has spans."""
        if self._closed:
            return
        try:
            was_idle = not self._log.has_spans()
            self._log.tend()
            self._refresh()
            self.recovery.start_if_due()
        finally:
            self._beating = False
        if not was_idle or self._open or self._log.has_spans():
            self._wake()

    def _refresh(self) -> None:
        """Show that the open spans are still at work, and store what they have learnt since they started."""
        spans = [(key, reference()) for key, reference in self._open.copy().items()]
        # A span that was collected can never end, and did not die with the process.
        leaked = [key for key, span in spans if span is None]
        for key in leaked:
            self._open.pop(key, None)
        if spans:
            self._log.forget(leaked)
        before, self._refreshed = self._refreshed, {}
        for key, span in spans[-_MAX_REFRESHED:]:
            if span is None or span.end_time is not None:
                continue
            state = span.name, len(span.attributes or ()), len(span.events)
            if before.get(key) != state:
                try:
                    line = self._line(START, span)
                except KeyError:  # its owner is replacing an attribute
                    continue
                with self._log.lock:
                    is_open = key in self._open and span.end_time is None
                    if not (is_open and self._log.put(key, line, _START_SHARE)):
                        continue
            self._refreshed[key] = state
