"""What `configure()` puts behind the processor: the journal, and a queue for each exporter or the printer."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter

from ..console.printer import ends_its_trace
from ..export.queue import ExportQueue
from ..export.sender import PATIENCE_SECONDS, Sender

if TYPE_CHECKING:
    from ..export.journal.journal import Journal

_MAX_UNPRINTED_TRACES = 10_000


class _Destinations(NamedTuple):
    queues: list[ExportQueue]
    printer: SpanProcessor | None


class Delivery(SpanProcessor):
    def __init__(self, exporters: Mapping[str, SpanExporter], printer: SpanProcessor | None = None) -> None:
        self.journal: Journal | None = None
        self.is_closed = False
        self._to = _Destinations([], None)
        self._unprinted: dict[int, list[int]] = {}
        self.send_to(exporters, printer)

    def senders(self) -> list[Sender]:
        return [queue.sender for queue in self._to.queues]

    def send_to(self, exporters: Mapping[str, SpanExporter], printer: SpanProcessor | None = None) -> None:
        """Send the spans that end from now on there. Those that have ended go to the old destinations."""
        old = self._to
        queues = [ExportQueue(Sender(exporter, name)) for name, exporter in exporters.items()]
        # A printer holds the parts of traces that are not over, so one that is still wanted stays.
        self._to = _Destinations(queues, printer and (old.printer or printer))
        self.use_journal(self.journal)
        try:
            _drain(old.queues, time.monotonic())
        finally:
            self._close(old._replace(printer=None) if printer else old)

    def use_journal(self, journal: Journal | None) -> None:
        self.journal = journal
        for queue in self._to.queues:
            queue.journal = journal

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self.journal is not None:
            self.journal.on_start(span)

    def on_held(self, span: ReadableSpan) -> None:
        """The span has ended, and comes to `on_end` once it has its verdict."""
        if self.journal is not None:
            self.journal.on_held(span)

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:
            return
        journal, (queues, printer) = self.journal, self._to
        if journal is not None:
            journal.on_end(span, len(queues) + (printer is not None))
        for queue in queues:
            queue.on_end(span)
        if printer is not None:
            printer.on_end(span)
            if journal is not None:
                self._settle_if_printed(journal, span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """False if a span is still unsent, or one was dropped since the last flush."""
        limit, queues = time.monotonic() + timeout_millis / 1000, self._to.queues
        waits = [queue.begin_flush(limit) for queue in queues]
        if self.journal is not None:
            waits.append(self.journal.recovery.has_tried)
        results = [is_done(max(limit - time.monotonic(), 0)) for is_done in waits]
        return all(results + [queue.lost_nothing() for queue in queues])

    def shutdown(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        since, journal = time.monotonic(), self.journal
        try:
            _drain(self._to.queues, since)
            if journal is not None:
                journal.recovery.finish(since)
        finally:
            self._close(self._to)
            if journal is not None:
                journal.close()

    def _close(self, destinations: _Destinations) -> None:
        for queue in destinations.queues:
            queue.close()
        if destinations.printer is not None:
            destinations.printer.shutdown()
            unprinted, self._unprinted = self._unprinted, {}
            if self.journal is not None:
                self.journal.settle([key for keys in unprinted.copy().values() for key in keys])

    def _settle_if_printed(self, journal: Journal, span: ReadableSpan) -> None:
        trace_id = span.context.trace_id
        self._unprinted.setdefault(trace_id, []).append(span.context.span_id)
        if ends_its_trace(span):
            journal.settle(self._unprinted.pop(trace_id, []))
        elif len(self._unprinted) > _MAX_UNPRINTED_TRACES:
            journal.settle(self._unprinted.pop(next(iter(self._unprinted.copy())), []))


def _drain(queues: list[ExportQueue], since: float) -> None:
    # Every flush begins before any is waited for, so that the exporters' timeouts overlap.
    for queue, is_done in [(queue, queue.begin_flush(since + PATIENCE_SECONDS)) for queue in queues]:
        queue.sender.wait(is_done, since)
