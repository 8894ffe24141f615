"""Hands spans to one exporter, in requests that it can take, and acts on each reply."""

from __future__ import annotations

import os
import random
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from ..core import guard
from ..core.forks import after_fork
from ..core.hooks import SUPPRESSED
from . import replies
from .otlp import OtlpExporter
from .otlp_protobuf import Encoded
from .replies import Meaning, Reply
from .trimming import requests_of

BATCH = 512
# At shutdown we wait this long for a destination to accept anything, and that long in all.
PATIENCE_SECONDS = 5.0
MAX_SHUTDOWN_SECONDS = 25.0

_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.5, 8.0
_MAX_PAUSES_SECONDS = 10.0
_MAX_DELAY_SECONDS = 24 * 3600.0
# Enough to halve a batch down to one span, and to try that span's neighbours.
_MAX_TOO_LARGE_IN_A_ROW = 24
# Drawing from the `random` module's own generator would change a seeded application's results.
_jitter = random.SystemRandom()

# Is given the ids of the spans in each request, as soon as the request is accepted.
Accepted = Callable[[list[int]], None]


@dataclass
class Undelivered:
    # The spans that are worth sending again.
    later: list[ReadableSpan] = field(default_factory=list)
    # The ids of the spans that are not.
    refused: list[int] = field(default_factory=list)
    # Each reply that cost spans for good, and how many. A partial success is here, and names no span.
    losses: list[tuple[Reply, int]] = field(default_factory=list)


class Sender:
    """Never raises, and never calls the exporter from two threads at once."""

    def __init__(self, exporter: SpanExporter, name: str, *, trims: bool = True) -> None:
        self.name = name
        self.batch_size = number_from_environment("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", BATCH)
        self.accepted_at = 0.0
        # The last reply, if it was to try again later.
        self.outage: Reply | None = None
        # Nothing is sent before the time that the endpoint has named. Only a flush goes before `retry_at`.
        self.paused_until = self.retry_at = 0.0
        self._backoff = _MIN_BACKOFF_SECONDS
        self._exporter = exporter
        # The OTLP exporter sends the bytes that trimming makes.
        self._trims = trims or isinstance(exporter, OtlpExporter)
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()

    def send(self, spans: Sequence[ReadableSpan], accepted: Accepted) -> Undelivered:
        left, done = Undelivered(), set()

        def note(span_ids: list[int]) -> None:
            done.update(span_ids)
            accepted(span_ids)

        # Without this, an instrumented HTTP client would make a span for each export.
        token = context.attach(context.set_value(SUPPRESSED, True))
        with self._lock:
            try:
                if time.monotonic() >= self.paused_until:
                    self._send(spans, note, left)
            except Exception as error:
                guard.internal_error("exporting", error)
                self._back_off(replies.NO_REPLY)
            finally:
                context.detach(token)
        done.update(left.refused)
        left.later = [span for span in spans if span.context.span_id not in done]
        return left

    def send_patiently(self, spans: Sequence[ReadableSpan], accepted: Accepted) -> Undelivered:
        """Like `send`, but waits through the short pauses that the endpoint asks for."""
        limit = time.monotonic() + _MAX_PAUSES_SECONDS
        left = self.send(spans, accepted)
        while left.later and (now := time.monotonic()) < self.paused_until < limit:
            time.sleep(self.paused_until - now)
            more = self.send(left.later, accepted)
            left = Undelivered(more.later, left.refused + more.refused, left.losses + more.losses)
        return left

    def wait(self, is_done: Callable[[float], bool], since: float, until: float) -> None:
        """Wait for the last sends, as long as they make progress. `is_done(seconds)` blocks that long."""
        while True:
            limit = min(max(self.accepted_at, since) + PATIENCE_SECONDS, until)
            if (seconds := limit - time.monotonic()) <= 0 or is_done(seconds):
                return

    def shutdown(self) -> None:
        with guard.Guard("an exporter", guard.foreign_error):
            self._exporter.shutdown()

    def _send(self, spans: Sequence[ReadableSpan], accepted: Accepted, left: Undelivered) -> None:
        for start in range(0, len(spans), self.batch_size):
            batch = spans[start : start + self.batch_size]
            for request in requests_of(batch) if self._trims else [[Encoded(span, b"") for span in batch]]:
                self._send_in_halves(request, accepted, left)
                if self.outage is not None:
                    return

    def _send_in_halves(self, whole: list[Encoded], accepted: Accepted, left: Undelivered) -> None:
        """Send one request, and its halves for as long as they are too large."""
        requests, too_large = [whole], 0
        while requests:
            request = requests.pop()
            reply = self._reply_to(request)
            if reply.meaning is Meaning.LATER:
                return self._back_off(reply)
            self.outage, self.retry_at, self._backoff = None, 0.0, _MIN_BACKOFF_SECONDS
            too_large = too_large + 1 if reply.meaning is Meaning.TOO_LARGE else 0
            span_ids = [each.span.context.span_id for each in request]
            if 0 < too_large < _MAX_TOO_LARGE_IN_A_ROW and (half := len(request) // 2):
                requests += request[half:], request[:half]
            elif reply.meaning is Meaning.ACCEPTED and reply.rejected < len(request):
                self.accepted_at = time.monotonic()
                if reply.rejected:
                    left.losses.append((reply, reply.rejected))
                elif reply.message:
                    guard.warn_once("truespan: %s accepted spans with a warning (%s)", self.name, str(reply))
                accepted(span_ids)
            else:
                left.refused += span_ids
                left.losses.append((reply, len(request)))

    def _reply_to(self, request: list[Encoded]) -> Reply:
        with guard.Guard("an exporter", guard.foreign_error):
            if isinstance(self._exporter, OtlpExporter):
                return self._exporter.send(request)
            if self._exporter.export([each.span for each in request]) is not SpanExportResult.FAILURE:
                return replies.ACCEPTED
        return replies.NO_REPLY

    def _back_off(self, reply: Reply) -> None:
        now, self.outage = time.monotonic(), reply
        self.retry_at = now + jittered(self._backoff)
        self._backoff = min(self._backoff * 2, _MAX_BACKOFF_SECONDS)
        if reply.delay is not None:
            asked = now + min(reply.delay, _MAX_DELAY_SECONDS)
            self.paused_until = self.retry_at = max(self.retry_at, asked)


class FunctionExporter(SpanExporter):
    """A function, where an exporter is asked for."""

    def __init__(self, take: Callable[[Sequence[ReadableSpan]], object]) -> None:
        self._take = take

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = self._take(spans)
        return result if isinstance(result, SpanExportResult) else SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        pass


def jittered(seconds: float) -> float:
    return seconds * _jitter.uniform(0.5, 1)


def number_from_environment(variable: str, default: int) -> int:
    value = os.environ.get(variable, "").strip()
    if value.isdecimal() and len(value) < 16 and int(value):
        return int(value)
    if value:
        guard.warn_once("truespan: %s=%r is not a positive whole number; ignored", variable, value)
    return default
