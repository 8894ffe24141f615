"""The SDK's batch processor, made to keep failures under overload and to account for what it loses.

The SDK's queue evicts its oldest span, whatever that is. Here it is never allowed to overflow. A span
that finds it full, or that the exporter refuses, goes to the first of these that applies:

    a failure, while the reserve has room      stays in memory
    a span that the journal holds              is remembered by id, and read back later
    any other, up to the queue's size again    stays in memory
    the rest                                   is dropped, and counted

A courier thread sends those again, and serves flushes: the SDK's own flush ignores its timeout, and
no thread can be started once the interpreter exits.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode

from ..conventions import attributes as attr
from ..core import guard
from ..core.forks import after_fork
from ..core.outcomes import FAILURES
from ..repair.exporter import repaired
from .sender import BATCH, Outlet, Sender

if TYPE_CHECKING:
    from .journal.journal import Journal

RESERVE = 10_000

_DEFAULT_SIZE = 2048
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.5, 8.0
_REPORT_SECONDS = 60.0
# A span is given up on when it has been refused so often, with others accepted in between.
_MAX_STRIKES = 8

T = TypeVar("T")


class ExportQueue:
    def __init__(self, sender: Sender) -> None:
        self.sender = sender
        self.journal: Journal | None = None
        self._size = _queue_size()
        self._closed = False
        self._batches = BatchSpanProcessor(
            Outlet(self._export), self._size, max_export_batch_size=self._size if self._size < BATCH else None
        )
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        """A forked child starts empty: what was waiting is the parent's to send."""
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._queued = 0
        self._in_flight = 0
        # The backlog: failures, other spans, and the ids of spans in the journal.
        self._failures: deque[ReadableSpan] = deque()
        self._others: deque[ReadableSpan] = deque()
        self._journalled: deque[int] = deque()
        # For a refused span: its strikes, and when the destination had last accepted anything.
        self._strikes: dict[int, tuple[int, float]] = {}
        self._retry_seconds = _MIN_RETRY_SECONDS
        self._flushes_asked = self._flushes_done = 0
        self._dropped = self._dropped_reported = self._dropped_at_flush = 0
        self._report_at = 0.0
        if not self._closed:
            threading.Thread(target=self._courier, name="truespan-courier", daemon=True).start()

    def on_end(self, span: ReadableSpan) -> None:
        if self._closed:
            return
        with self._lock:
            admitted = self._queued < self._size
            self._queued += admitted
        if admitted:
            self._batches.on_end(span)
        else:
            self._set_aside(span)

    def begin_flush(self) -> Callable[[float], bool]:
        """Start to send all that waits. The result waits so many seconds for that attempt to finish."""
        with self._changed:
            self._flushes_asked = ticket = self._flushes_asked + 1
            self._changed.notify_all()

        def is_done(seconds: float) -> bool:
            with self._changed:
                return self._changed.wait_for(lambda: self._closed or self._flushes_done >= ticket, seconds)

        return is_done

    def lost_nothing(self) -> bool:
        """False if a refused span still waits, or one was dropped since this was last asked."""
        with self._lock:
            complete = self._dropped == self._dropped_at_flush and not self._backlog()
            self._dropped_at_flush = self._dropped
        self._report()
        return complete

    def close(self) -> None:
        """Stop, and say what was left unsent."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            unsent = self._queued + self._in_flight + self._backlog()
            kept = 0 if self.journal is None else min(unsent, self.journal.unsent())
            self._dropped += unsent - kept
        if self.journal is not None and kept:
            guard.logger.warning(
                "truespan: %d spans did not reach %s; the journal in %s keeps them for recovery",
                *(kept, self.sender.name, self.journal.directory),
            )
        self._report()
        self.sender.shutdown()

    def _backlog(self) -> int:
        return len(self._failures) + len(self._others) + len(self._journalled)

    def _set_aside(self, span: ReadableSpan) -> None:
        span = repaired(span)  # a failure may be dressed as a success
        is_failure = _tells_of_failure(span)
        with self._lock:
            if not self._backlog():
                self._changed.notify_all()
            if is_failure and len(self._failures) < RESERVE:
                self._failures.append(span)
            elif self.journal is not None and self.journal.holds(span.context.span_id):
                self._journalled.append(span.context.span_id)
            elif len(self._others) < self._size:
                self._others.append(span)
            else:
                self._dropped += 1

    def _export(self, batch: Sequence[ReadableSpan]) -> None:
        """Failures that found the queue full lead the next batch, however long the flood lasts."""
        with self._lock:
            failures = [] if self.sender.is_down else _take(self._failures, RESERVE)
            self._queued -= len(batch)
            self._in_flight += len(failures) + len(batch)
        self._send([*failures, *batch])

    def _send(self, spans: Sequence[ReadableSpan]) -> bool:
        """True if any were accepted."""
        if self._closed or not spans:
            return False
        refused = self.sender.send(spans, self._accepted)
        # One refusal of many spans says nothing about any one of them.
        singled_out = len(refused) == 1 or len(refused) * 8 <= len(spans)
        for span in refused:
            if singled_out and self._strike(span.context.span_id):
                self._give_up()
            else:
                self._set_aside(span)
            with self._lock:
                self._in_flight -= 1
        return len(refused) < len(spans)

    def _accepted(self, span_ids: list[int]) -> None:
        with self._lock:
            self._in_flight -= len(span_ids)
            for span_id in span_ids if self._strikes else ():
                self._strikes.pop(span_id, None)
        if self.journal is not None:
            self.journal.settle(span_ids)

    def _strike(self, span_id: int) -> bool:
        with self._lock:
            if len(self._strikes) > RESERVE:
                self._strikes.clear()
            strikes, accepted_at = self._strikes.get(span_id, (0, 0.0))
            strikes += accepted_at != self.sender.accepted_at
            self._strikes[span_id] = strikes, self.sender.accepted_at
        return strikes >= _MAX_STRIKES

    def _give_up(self) -> None:
        """A journal keeps the span all the same, since it forgets only what was accepted."""
        with self._changed:
            self._dropped += 1
            self._changed.notify_all()

    def _courier(self) -> None:
        while not self._closed:
            try:
                self._serve()
            except Exception as error:
                guard.internal_error("the export queue", error)
        self._batches.shutdown()  # type: ignore[no-untyped-call]

    def _serve(self) -> None:
        def is_called() -> bool:
            return self._closed or self._flushes_asked > self._flushes_done

        with self._changed:
            self._changed.wait_for(
                lambda: is_called() or self._backlog() or self._dropped > self._dropped_reported
            )
            self._changed.wait_for(is_called, self._retry_seconds)
            ticket = self._flushes_asked
        try:
            if time.monotonic() >= self._report_at and not self._closed:
                self._report()
            if ticket > self._flushes_done:
                self._batches.force_flush()
            while self._send_again():
                pass
        finally:
            with self._changed:
                longer = min(self._retry_seconds * 2, _MAX_RETRY_SECONDS)
                self._retry_seconds = longer if self._backlog() else _MIN_RETRY_SECONDS
                self._flushes_done = ticket
                self._changed.notify_all()

    def _send_again(self) -> bool:
        """Send one batch of the backlog, failures first. True if it is worth going on."""
        with self._lock:
            if self._closed:
                return False
            # A destination that is down is asked with one span of each sort, which costs the host little.
            room = 1 if self.sender.is_down else BATCH
            failures, others = _take(self._failures, room), _take(self._others, room)
            ids = _take(self._journalled, room)
            self._in_flight += len(failures) + len(others) + len(ids)
        stored = self.journal.read(ids) if self.journal is not None and ids else []
        with self._lock:
            self._in_flight -= len(ids) - len(stored)
            self._dropped += len(ids) - len(stored)
        # Apart, so that a failure that is never accepted does not hold up the rest.
        return self._send(failures) | self._send(others + stored)

    def _report(self) -> None:
        with self._lock:
            new, self._dropped_reported = self._dropped - self._dropped_reported, self._dropped
        if new:
            self._report_at = time.monotonic() + _REPORT_SECONDS
            guard.logger.warning(
                "truespan: dropped %d spans (%d in all), because %s is slow, down or refused them",
                *(new, self._dropped_reported, self.sender.name),
            )


def _take(items: deque[T], most: int) -> list[T]:
    return [items.popleft() for _ in range(min(most, len(items)))]


def _tells_of_failure(span: ReadableSpan) -> bool:
    """A failure, or an agent with one beneath it, without which the failure's trace has no root."""
    attributes = span.attributes or {}
    has_failed = span.status.status_code is StatusCode.ERROR or attributes.get(attr.OUTCOME) in FAILURES
    return has_failed or bool(attributes.get(attr.FAILED_STEPS))


def _queue_size() -> int:
    value = os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE", "").strip()
    if value.isdecimal() and int(value):
        return int(value)
    if value:
        guard.warn_once("truespan: OTEL_BSP_MAX_QUEUE_SIZE=%r is not a positive number; ignored", value)
    return _DEFAULT_SIZE
