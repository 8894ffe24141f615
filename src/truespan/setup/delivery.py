"""What `configure()` puts behind the processor: the journal, and a queue for each exporter or the printer."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter

from ..console.printer import ends_its_trace
from ..export.queue import ExportQueue
from ..export.sender import Sender

if TYPE_CHECKING:
    from ..export.journal.journal import Journal

_MAX_UNPRINTED_TRACES = 10_000


class Delivery(SpanProcessor):
    def __init__(self, exporters: Mapping[str, SpanExporter], printer: SpanProcessor | None = None) -> None:
        self.senders = [Sender(exporter, name) for name, exporter in exporters.items()]
        self.acknowledgers = len(self.senders) + (printer is not None)
        self.journal: Journal | None = None
        self.is_closed = False
        self._queues = [ExportQueue(sender) for sender in self.senders]
        self._printer = printer
        self._unprinted: dict[int, list[int]] = {}

    def use_journal(self, journal: Journal | None) -> None:
        self.journal = journal
        for queue in self._queues:
            queue.journal = journal

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self.journal is not None:
            self.journal.on_start(span)

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:
            return
        journal = self.journal
        if journal is not None:
            journal.on_end(span)
        for queue in self._queues:
            queue.on_end(span)
        if self._printer is not None:
            self._printer.on_end(span)
            if journal is not None:
                self._settle_if_printed(journal, span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """False if a span is still unsent, or one was dropped since the last flush."""
        limit = time.monotonic() + timeout_millis / 1000
        waits = [queue.begin_flush() for queue in self._queues]
        if self.journal is not None:
            waits.append(self.journal.recovery.has_tried)
        results = [is_done(max(limit - time.monotonic(), 0)) for is_done in waits]
        return all(results + [queue.lost_nothing() for queue in self._queues])

    def shutdown(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        since, journal = time.monotonic(), self.journal
        try:
            # All begin before any is waited for, so that they spend their patience side by side.
            for queue, is_done in [(queue, queue.begin_flush()) for queue in self._queues]:
                queue.sender.wait(is_done, since)
            if journal is not None:
                journal.recovery.finish(since)
        finally:
            for queue in self._queues:
                queue.close()
            if self._printer is not None:
                self._printer.shutdown()
            if journal is not None:
                journal.settle([key for keys in self._unprinted.copy().values() for key in keys])
                journal.close()

    def _settle_if_printed(self, journal: Journal, span: ReadableSpan) -> None:
        trace_id = span.context.trace_id
        self._unprinted.setdefault(trace_id, []).append(span.context.span_id)
        if ends_its_trace(span):
            journal.settle(self._unprinted.pop(trace_id, []))
        elif len(self._unprinted) > _MAX_UNPRINTED_TRACES:
            journal.settle(self._unprinted.pop(next(iter(self._unprinted.copy())), []))
