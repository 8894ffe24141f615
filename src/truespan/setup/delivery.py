"""The span processor that `configure()` adds: the journal, and a queue for each exporter or the printer."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import NamedTuple

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter

from ..console.printer import ends_its_trace
from ..export.journal.directory import Directory
from ..export.journal.journal import Journal
from ..export.queue import ExportQueue
from ..export.sender import MAX_SHUTDOWN_SECONDS, PATIENCE_SECONDS, Sender
from ..spans import sdk

_PRINTER = "the printer"
_MAX_UNPRINTED_TRACES = 10_000


class _Route(NamedTuple):
    """A journal belongs to one set of destinations, so that it never recovers spans to another."""

    queues: list[ExportQueue]
    printer: SpanProcessor | None
    journal: Journal | None


class Delivery(SpanProcessor):
    def __init__(self) -> None:
        self.is_closed = False
        self._route = _Route([], None, None)
        self._unprinted: dict[int, list[int]] = {}

    @property
    def journal(self) -> Journal | None:
        return self._route.journal

    def send_to(
        self,
        exporters: Mapping[str, SpanExporter],
        printer: SpanProcessor | None = None,
        directory: Directory | None = None,
    ) -> None:
        """Send the spans that end from now on there. Those that have ended go to the old destinations."""
        queues = [ExportQueue(Sender(exporter, name)) for name, exporter in exporters.items()]
        # A printer holds the parts of traces that are not over, so one that is still wanted stays.
        old = self._switch(queues, printer and (self._route.printer or printer), directory)
        self._close(old._replace(printer=None) if printer else old, MAX_SHUTDOWN_SECONDS)

    def use_journal(self, directory: Directory | None) -> None:
        if directory != (self.journal and self.journal.directory):
            self.force_flush(int(PATIENCE_SECONDS * 1000))  # the queues settle with one journal at a time
            old = self._switch(self._route.queues, self._route.printer, directory)
            if old.journal is not None:
                old.journal.shutdown()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (journal := self._route.journal) is not None:
            journal.on_start(span)

    def on_end(self, span: ReadableSpan) -> None:
        if not span.context.trace_flags.sampled:
            return
        queues, printer, journal = self._route
        if journal is not None:
            journal.on_end(span)
        for queue in queues:
            queue.on_end(span)
        if printer is not None:
            printer.on_end(span)
            if journal is not None:
                self._settle_if_printed(journal, span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """False if a span is still unsent, or one was dropped since the last flush."""
        limit, (queues, _, journal) = time.monotonic() + timeout_millis / 1000, self._route
        waits = [queue.begin_flush(limit) for queue in queues]
        if journal is not None:
            waits.append(journal.recovery.has_tried)
        results = [is_done(max(limit - time.monotonic(), 0)) for is_done in waits]
        return all(results + [queue.lost_nothing() for queue in queues])

    def shutdown(self, seconds: float = MAX_SHUTDOWN_SECONDS) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._close(self._route, seconds)

    def _switch(
        self, queues: list[ExportQueue], printer: SpanProcessor | None, directory: Directory | None
    ) -> _Route:
        """Returns the old route."""
        journal = None
        if directory is not None:
            senders = [queue.sender for queue in queues]
            names = [sender.name for sender in senders] + [_PRINTER] * (printer is not None)
            journal = Journal(directory, lambda: senders, names)
        for queue in queues:
            queue.journal = journal
        old, self._route = self._route, _Route(queues, printer, journal)
        if journal is not None and old.journal is not None:
            for span in old.journal.open_spans():
                journal.on_start(span)
        return old

    def _close(self, route: _Route, seconds: float) -> None:
        since = time.monotonic()
        try:
            # Every flush begins before any is waited for, so that the exporters' timeouts overlap.
            flushes = [queue.begin_flush(since + min(seconds, PATIENCE_SECONDS)) for queue in route.queues]
            for queue, is_done in zip(route.queues, flushes, strict=True):
                queue.sender.wait(is_done, since, since + seconds)
            if route.journal is not None:
                route.journal.recovery.finish(since, since + seconds)
        finally:
            for queue in route.queues:
                queue.close()
            if route.printer is not None:
                route.printer.shutdown()
            if route.journal is not None:
                unprinted, self._unprinted = self._unprinted, {}
                route.journal.settle(_PRINTER, [key for keys in unprinted.copy().values() for key in keys])
                route.journal.close()

    def _settle_if_printed(self, journal: Journal, span: ReadableSpan) -> None:
        trace_id = span.context.trace_id
        self._unprinted.setdefault(trace_id, []).append(span.context.span_id)
        if ends_its_trace(span):
            journal.settle(_PRINTER, self._unprinted.pop(trace_id, []))
        elif len(self._unprinted) > _MAX_UNPRINTED_TRACES:
            journal.settle(_PRINTER, self._unprinted.pop(next(iter(self._unprinted.copy())), []))


def delivery_of(provider: object) -> Delivery | None:
    """What `configure()` added to this provider."""
    found = sdk.processors_of(provider)
    return next((each for each in found if isinstance(each, Delivery) and not each.is_closed), None)
