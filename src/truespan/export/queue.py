"""The queue in front of one exporter. It keeps failures under overload, and accounts for what it loses.

The SDK's batch processor evicts its oldest span, whatever that is, drops a batch that fails, and ignores a
flush's timeout. Here a span that finds the queue full goes to the first of these that applies:

    a failure, while the reserve has room      stays in memory, and is sent first
    a span that the journal holds              is remembered by id, and read back later
    any other, up to the queue's size again    stays in memory
    the rest                                   is dropped, and counted

One worker thread sends everything, and serves flushes, since no thread can start once the interpreter exits.
"""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from ..conventions import attributes as attr
from ..core import guard
from ..core.forks import after_fork
from ..core.outcomes import FAILURES
from ..core.threads import start_daemon
from .journal.journal import Journal
from .losses import Losses
from .sender import Sender, number_from_environment

RESERVE = 10_000

_DEFAULT_SIZE = 2048
_DEFAULT_DELAY_MILLISECONDS = 5000
# A batch is given up on when it has failed so often, with others accepted in between.
_MAX_BATCH_FAILURES = 8
_MAX_SLEEP_SECONDS = 60.0

T = TypeVar("T")


class ExportQueue:
    def __init__(self, sender: Sender, size: int | None = None, delay: float | None = None) -> None:
        """`delay` is the seconds that a span may wait for its batch to fill."""
        self.sender = sender
        self.journal: Journal | None = None
        self.logs_losses = True
        self._size = size or number_from_environment("OTEL_BSP_MAX_QUEUE_SIZE", _DEFAULT_SIZE)
        self._batch_size = min(sender.batch_size, self._size)
        self._delay = (
            delay or number_from_environment("OTEL_BSP_SCHEDULE_DELAY", _DEFAULT_DELAY_MILLISECONDS) / 1000
        )
        self._closed = False
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        """A forked child starts empty: what was waiting is the parent's to send."""
        self.losses = Losses(self.sender.name)
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[ReadableSpan] = deque()
        self._taken = self._in_flight = 0
        self._due_at = 0.0
        # The backlog: the reserve of failures, the ids of spans in the journal, and a batch that failed.
        self._failures: deque[ReadableSpan] = deque()
        self._journalled: deque[int] = deque()
        self._failed: list[ReadableSpan] = []
        self._batch_failures, self._failed_at, self._failed_is_next = 0, 0.0, False
        self._flushes_asked = self._flushes_done = 0
        self._flush_until = 0.0
        self._is_behind = False
        if not self._closed:
            start_daemon(self._work, self._changed)

    def on_end(self, span: ReadableSpan) -> None:
        with self._lock:
            if self._closed:
                return
            if (count := len(self._waiting) + 1) <= self._size:
                self._waiting.append(span)
                if count == 1:
                    self._due_at = time.monotonic() + self._delay
                if count in (1, self._batch_size):
                    self._changed.notify_all()
                return
        self._overflow(span)

    def wait_for_room(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: len(self._waiting) < self._size, seconds)

    def begin_flush(self, until: float) -> Callable[[float], bool]:
        """Start to send all that waits. The result waits so many seconds for that attempt to finish.

        The attempt sits out a pause that the endpoint asks for, if the pause ends before `until`.
        """
        with self._changed:
            is_only = self._flushes_done == self._flushes_asked
            self._flush_until = until if is_only else max(until, self._flush_until)
            self._flushes_asked = ticket = self._flushes_asked + 1
            self._changed.notify_all()

        def is_done(seconds: float) -> bool:
            with self._changed:
                return self._changed.wait_for(lambda: self._closed or self._flushes_done >= ticket, seconds)

        return is_done

    def is_behind(self) -> bool:
        """Whether the last flush left spans unsent."""
        return self._is_behind

    def lost_nothing(self) -> bool:
        """False if the last flush left spans unsent, or one was dropped since this was last asked."""
        complete = not self.losses.grew()
        self._log_losses(at_once=True)
        return complete and not self._is_behind

    def close(self) -> None:
        """Stop, and say what was left unsent."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            unsent = len(self._waiting) + self._in_flight + self._backlog()
            kept = 0 if self.journal is None else min(unsent, self.journal.unsent())
        self.losses.add_unsent(unsent - kept, self.sender.outage)
        if self.journal is not None and kept:
            guard.logger.warning(
                "truespan: %d spans did not reach %s; the journal in %s keeps them for recovery",
                kept,
                self.sender.name,
                self.journal.directory.path,
            )
        self._log_losses(at_once=True)
        self.sender.shutdown()

    def _backlog(self) -> int:
        return len(self._failures) + len(self._journalled) + len(self._failed)

    def _overflow(self, span: ReadableSpan) -> None:
        is_failure = _shows_failure(span)
        with self._lock:
            if is_failure and len(self._failures) < RESERVE:
                self._failures.append(span)
            elif self.journal is not None and self.journal.holds(span.context.span_id):
                self._journalled.append(span.context.span_id)
            elif len(self._waiting) < 2 * self._size:
                self._waiting.append(span)
            else:
                self.losses.add_unsent(1, self.sender.outage)

    def _work(self, changed: threading.Condition) -> None:
        # Under gevent the parent's worker lives on in a forked child, which has made another condition.
        while not self._closed and changed is self._changed:
            with guard.Guard("the export queue"):
                self._log_losses()
                with changed:
                    if (seconds := self._next_round() - time.monotonic()) > 0 and not self._closed:
                        changed.wait(min(seconds, _MAX_SLEEP_SECONDS))
                        continue
                    ticket, goal = self._flushes_asked, self._taken + len(self._waiting)
                self._round(changed, ticket, goal)

    def _next_round(self) -> float:
        if self._flushes_asked > self._flushes_done:
            return self.sender.paused_until if self.sender.paused_until < self._flush_until else 0.0
        if self._backlog() or len(self._waiting) >= self._batch_size:
            return self.sender.retry_at
        return max(self._due_at, self.sender.retry_at) if self._waiting else math.inf

    def _round(self, changed: threading.Condition, ticket: int, goal: int) -> None:
        """Send the backlog, and the queue until `goal` spans have been taken from it, or a batch fails."""
        is_behind = False
        while not is_behind and (self._taken < goal or self._backlog()):
            if self._closed or changed is not self._changed:
                return
            is_behind = time.monotonic() < self.sender.paused_until or not self._send_next()
            self._log_losses()
        with changed:
            if not (is_behind and time.monotonic() < self.sender.paused_until < self._flush_until):
                self._flushes_done, self._is_behind = ticket, is_behind
                changed.notify_all()

    def _send_next(self) -> bool:
        """Send one batch. One that failed takes turns with the rest, in case its own spans are the cause."""
        with self._changed:
            has_others = self._waiting or self._failures or self._journalled
            is_retry = bool(self._failed) and (self._failed_is_next or not has_others)
            span_ids: list[int] = []
            if is_retry:
                batch, self._failed = self._failed, []
            else:
                batch = _take(self._failures, self._batch_size)
                queued = _take(self._waiting, self._batch_size - len(batch))
                batch += queued
                span_ids = _take(self._journalled, self._batch_size - len(batch))
                self._taken += len(queued)
                self._changed.notify_all()
            self._in_flight = len(batch) + len(span_ids)
            self._failed_is_next = not is_retry
        if span_ids:
            stored = [] if self.journal is None else self.journal.read(span_ids)
            self.losses.add_unsent(len(span_ids) - len(stored), None)
            batch += stored
            self._in_flight = len(batch)
        left = self.sender.send(batch, self._accepted)
        with self._lock:
            self._in_flight = 0
            if not self._closed:
                is_kept = self.journal is not None and any(map(self.journal.holds, left.refused))
                for reply, count in left.losses:
                    self.losses.add_refused(count, reply, is_kept=is_kept)
                self._keep(left.later, is_retry)
        return not left.later

    def _accepted(self, span_ids: list[int]) -> None:
        self._in_flight -= len(span_ids)
        if self.journal is not None:
            self.journal.settle(self.sender.name, span_ids)

    def _keep(self, spans: list[ReadableSpan], is_retry: bool) -> None:
        if self._failed:
            # They had their place in the queue. Beyond its limit, they compete like any other span.
            room = max(self._size - len(self._waiting), 0)
            self._waiting += spans[:room]
            for span in spans[room:]:
                self._overflow(span)
        elif spans:
            self._batch_failures = (
                self._batch_failures + (self.sender.accepted_at > self._failed_at) if is_retry else 0
            )
            self._failed_at, self._failed_is_next = time.monotonic(), False
            if self._batch_failures < _MAX_BATCH_FAILURES:
                self._failed = spans
            else:
                self.losses.add_unsent(len(spans), self.sender.outage)

    def _log_losses(self, *, at_once: bool = False) -> None:
        if self.logs_losses:
            self.losses.log(at_once=at_once)


def _take(items: deque[T], most: int) -> list[T]:
    return [items.popleft() for _ in range(min(most, len(items)))]


def _shows_failure(span: ReadableSpan) -> bool:
    """A failure, or an agent with one beneath it, without which the failure's trace has no root."""
    attributes = span.attributes or {}
    has_failed = span.status.status_code is StatusCode.ERROR or attributes.get(attr.OUTCOME) in FAILURES
    return has_failed or bool(attributes.get(attr.FAILED_STEPS))
