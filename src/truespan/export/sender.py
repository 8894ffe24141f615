"""Hands spans to one exporter, in requests that it can take, and learns which of them it accepted.

An exporter says only that a request failed. It retries for seconds when the endpoint is down, so a refusal
that comes at once is about the request: too large, or holding a span that the endpoint will not have.
Such a request is tried again in halves.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from ..core import guard
from ..core.forks import after_fork
from ..repair.exporter import OutcomeSpanExporter
from .trimming import requests_of

BATCH = 512
# At shutdown we wait this long for a destination to accept anything, and that long in all.
PATIENCE_SECONDS = 5.0
MAX_SHUTDOWN_SECONDS = 25.0

_AT_ONCE_SECONDS = 1.0
# Enough to halve a batch down to one span, and to try that span's neighbours.
_MAX_REFUSALS_IN_A_ROW = 13

# Hears the ids of the spans in each request, as soon as the request is accepted.
Accepted = Callable[[list[int]], None]


class Sender:
    """Never raises, and never calls the exporter from two threads at once."""

    def __init__(self, exporter: SpanExporter, name: str) -> None:
        self.name = name
        self.accepted_at = 0.0
        # Whether the last attempt got nothing accepted, and whether it ended in a slow refusal.
        self.is_down = self.is_stalling = False
        self._exporter = exporter
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def send(self, spans: Sequence[ReadableSpan], accepted: Accepted) -> list[ReadableSpan]:
        """Returns the spans that were not accepted."""
        sent: set[int] = set()

        def note(span_ids: list[int]) -> None:
            sent.update(span_ids)
            accepted(span_ids)

        with self._lock:
            # Else an instrumented HTTP client would make a span for each export.
            token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
            try:
                # Outermost, so that outcomes are read before anything is cut.
                OutcomeSpanExporter(Outlet(lambda repaired: self._send(repaired, note))).export(spans)
            except Exception as error:
                guard.internal_error("exporting", error)
            finally:
                context.detach(token)
            self.is_down = not sent
        return [span for span in spans if span.context.span_id not in sent]

    def wait(self, is_done: Callable[[float], bool], since: float) -> None:
        """Wait for the last sends. `is_done(seconds)` blocks for at most that long."""
        while True:
            limit = min(max(self.accepted_at, since) + PATIENCE_SECONDS, since + MAX_SHUTDOWN_SECONDS)
            if (seconds := limit - time.monotonic()) <= 0 or is_done(seconds):
                return

    def shutdown(self) -> None:
        try:
            self._exporter.shutdown()
        except Exception as error:
            guard.foreign_error("an exporter", error)

    def _send(self, spans: Sequence[ReadableSpan], accepted: Accepted) -> None:
        requests = list(requests_of(spans))[::-1]
        tries_left = 1 if self.is_down else _MAX_REFUSALS_IN_A_ROW
        while requests and tries_left:
            request, began, self.is_stalling = requests.pop(), time.monotonic(), False
            if self._is_accepted(request):
                self.accepted_at, tries_left = time.monotonic(), _MAX_REFUSALS_IN_A_ROW
                accepted([span.context.span_id for span in request])
                continue
            self.is_stalling = time.monotonic() - began >= _AT_ONCE_SECONDS
            tries_left = 0 if self.is_stalling else tries_left - 1
            if half := len(request) // 2:
                requests += request[half:], request[:half]

    def _is_accepted(self, request: list[ReadableSpan]) -> bool:
        try:
            return self._exporter.export(request) is not SpanExportResult.FAILURE
        except Exception as error:
            guard.foreign_error("an exporter", error)
            return False


class Outlet(SpanExporter):
    """A function, where an exporter is asked for."""

    def __init__(self, take: Callable[[Sequence[ReadableSpan]], object]) -> None:
        self._take = take

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = self._take(spans)
        return result if isinstance(result, SpanExportResult) else SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        pass
