"""The span processor that writes the journal.

With destinations that acknowledge, a span is kept from its start until all of them have it. With none it
is forgotten when it ends, since nobody can say whether it was exported.
"""

from __future__ import annotations

import contextlib
import itertools
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import StatusCode

from ...conventions import attributes as attr
from ...conventions.span_record import attributes_copied
from ...core import guard, timer
from ...core.forks import after_fork
from ...core.outcomes import AGENTS, FAILURES, Kind, Verdict
from ...core.version import __version__
from ...spans.content import without_content
from ...spans.copies import child_context
from ...spans.redaction import redacted_attributes, redacted_span
from ...spans.step import JOURNALS, TAG, SpanStep
from ...spans.writer import name_and_attributes
from ..sender import BATCH, MAX_SHUTDOWN_SECONDS, Sender
from ..trimming import MAX_SPAN_BYTES, fitted
from . import records
from .directory import Directory
from .log import Log
from .records import END, START
from .recovery import BackgroundRecovery

HEARTBEAT_SECONDS = 1.0

# The share of the file that may be full when each of these is written. Failures may fill it.
_HEALTHY_END_SHARE, _START_SHARE = 0.7, 0.9
_MAX_REFRESHED = 1000
_NO_FAILURES = {attr.FAILED_STEPS: 0, attr.FAILED_DELEGATIONS: 0}
_MAX_CACHED_ORIGINS = 256
# Tuples, since an application may put an unhashable value under any key.
_AGENTS, _FAILURES = tuple(AGENTS), tuple(FAILURES)
# What an integer of thousands of digits raises, and nesting as deep.
_UNENCODABLE = (ValueError, RecursionError)


class Journal(SpanProcessor):
    def __init__(
        self, directory: Directory, senders: Callable[[], Sequence[Sender]], destinations: Sequence[str] = ()
    ) -> None:
        """`senders` take what dead processes left. Each of `destinations` will `settle` each ended span."""
        self.directory = directory
        self._senders = senders
        self._destinations = destinations
        self._closed = False
        self._reset()
        after_fork(self._reset)
        self._begin()
        JOURNALS.add(self)

    def _reset(self) -> None:
        """A forked child gets a file of its own, but only once it has a span."""
        self._log = Log(self.directory)
        self.recovery = BackgroundRecovery(self.directory, self._senders)
        self._open: dict[int, weakref.ref[Span]] = {}
        self._refreshed: dict[int, object] = {}
        # For each destination, the spans that it has settled and another has not.
        self._settled: dict[str, set[int]] = {name: set() for name in self._destinations}
        self._origins: dict[int, records.Origin] = {}
        self._numbers: dict[tuple[int, object], int] = {}
        # By the identity of the scope, which is slow to hash: its resource, its number, and the scope.
        self._cached: dict[int, tuple[object, int, object]] = {}
        self._counter = itertools.count(1)
        self._begun = self._beating = False

    def _begin(self) -> None:
        with self._log.lock:  # so that a second thread's first span waits for the file
            if not self._begun and not self._closed:
                with contextlib.suppress(OSError):  # first, or a full directory would leave no room
                    self.directory.expire()
                self._log.maintain()
                self._begun = True
                self.recovery.start()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            if span.context.trace_flags.sampled:
                key, line = span.context.span_id, self._line(START, span, self._known(span))
                self._open[key] = weakref.ref(span)
                self._log.put(key, line, _START_SHARE)
                self._schedule_heartbeat()
        except Exception as error:
            guard.internal_error("the journal", error)

    @guard.Guard("the journal")
    def on_spanless(self, step: SpanStep) -> None:
        if self._closed or not step.is_counted or any(type(each) is _StandIn for each in step.listeners):
            return
        key = next((key for _, key in self._open_above(step)), 0)
        if (reference := self._open.get(key)) and (parent := reference()) is not None:
            _StandIn(self, step, parent).started(step)

    def on_held(self, span: ReadableSpan) -> None:
        """Store the end of a span that waits for its verdict, or a kill would recover it as one that died."""
        with guard.Guard("the journal"):
            key, line = span.context.span_id, self._line(END, span)
            with self._log.lock:
                if key in self._open and not self._log.put(key, line, _START_SHARE):
                    self._log.forget((key,))

    def on_end(self, span: ReadableSpan) -> None:
        try:
            key, is_error = span.context.span_id, span.status.status_code is StatusCode.ERROR
            line = self._line(END, span) if self._destinations else b""
            started = self._open.pop(key, None)
            is_stored = line and (
                self._log.put(key, line, _HEALTHY_END_SHARE) or (is_error and self._log.put(key, line))
            )
            # A start with no end would come back as a death.
            if not is_stored and key in self._log.places:
                self._log.forget((key,))
            if started and (is_error or (span.attributes or {}).get(attr.OUTCOME) in _FAILURES):
                self._store_counts_above(started())
        except Exception as error:
            self.discard(span.context.span_id)
            guard.internal_error("the journal", error)

    @guard.Guard("the journal")
    def discard(self, span_id: int) -> None:
        """Forget an open span that will never be exported."""
        self._open.pop(span_id, None)
        self._log.forget((span_id,))

    def settle(self, destination: str, span_ids: list[int]) -> None:
        """One destination is done with these spans. They are forgotten once all are."""
        with self._log.lock:
            done = stored = self._log.places.keys() & span_ids
            if stored and len(self._settled) > 1:
                self._settled[destination] |= stored
                done = stored.intersection(*self._settled.values())
                for settled in self._settled.values():
                    settled -= done
                self._store_settled(destination, list(stored - done))
            if done:
                self._log.forget(done)
        self._schedule_heartbeat()

    def _store_settled(self, destination: str, span_ids: list[int]) -> None:
        """Without this, each recovery would send again to one destination all that another still lacks."""
        for start in range(0, len(span_ids), BATCH):
            self._log.put(0, records.accepted_line(destination, span_ids[start : start + BATCH]))

    def open_spans(self) -> list[Span]:
        spans = (reference() for reference in self._open.copy().values())
        return [span for span in spans if isinstance(span, Span) and span.end_time is None]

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
        now = time.monotonic()
        self.recovery.finish(now, now + MAX_SHUTDOWN_SECONDS)
        self.close()

    def close(self) -> None:
        """Open spans are forgotten, or a recovery would report them as killed."""
        self._closed = True
        with self._log.lock:
            if self._open:
                self._log.forget(list(self._open))
            self._log.close()

    def _line(self, tag: str, span: ReadableSpan, known: dict[str, Any] | None = None) -> bytes:
        if not self._begun:
            self._begin()
        if not self._log.has_file:
            return b""  # which cannot be stored either
        resource, scope = span.resource, span.instrumentation_scope
        cached = self._cached.get(id(scope))
        origin = cached[1] if cached is not None and cached[0] is resource else self._number(resource, scope)
        span = redacted_span(without_content(span))
        try:
            if len(line := records.span_line(tag, span, origin, known)) <= MAX_SPAN_BYTES:
                return line
        except _UNENCODABLE:
            pass
        return records.span_line(tag, fitted(span).span, origin, known)

    def _known(self, span: Span) -> dict[str, Any] | None:
        """What the ledger knows of an open span's step, and the span would say only at its end."""
        step = _step_of(span)
        if step is None:  # a span of ours gets its step just after it starts
            return _NO_FAILURES if attributes_copied(span).get(attr.KIND) in _AGENTS else None
        if not step.is_counted or step.kind is Kind.PLUMBING:
            return None
        known: dict[str, Any] = {attr.KIND: step.kind.value}
        if step.kind in AGENTS:
            known |= {attr.FAILED_STEPS: step.failed_steps, attr.FAILED_DELEGATIONS: step.failed_delegations}
        if step.parent is not None and span.parent is not None and span.parent.span_id not in self._open:
            known[records.ABOVE] = next((key for _, key in self._open_above(step)), 0)
        return known

    def _open_above(self, step: SpanStep) -> Iterator[tuple[SpanStep, int]]:
        """The steps above this one whose spans are open, nearest first, with the ids of those spans."""
        while step.parent is not None:
            step = step.parent
            for span in (step.span, step.borrowed.span):
                if span is not None and (key := span.get_span_context().span_id) in self._open:
                    yield step, key

    def _store_counts_above(self, failed: Span | None) -> None:
        """The failed span may be exported and forgotten long before a kill, so its agents keep the count."""
        if (step := _step_of(failed)) is not None:
            for above, key in self._open_above(step):
                if above.kind in AGENTS and (reference := self._open.get(key)) is not None:
                    self._store_again(key, reference())

    def _number(self, resource: Any, scope: Any) -> int:
        number = self._numbers.setdefault((id(resource), scope), next(self._counter))
        origin = self._origins.setdefault(number, (resource, scope))
        stored = -number in self._log.places
        if stored or self._log.put(-number, records.origin_line(number, origin, redacted_attributes)):
            if len(self._cached) >= _MAX_CACHED_ORIGINS:
                self._cached.clear()
            self._cached[id(scope)] = resource, number, scope
        return number

    def _schedule_heartbeat(self) -> None:
        if self._beating:
            return
        with self._log.lock:
            was_beating, self._beating = self._beating, True
        if not was_beating and not self._closed:
            timer.call_weakly(HEARTBEAT_SECONDS, self._heartbeat)

    def _heartbeat(self) -> None:
        """Maintain the file and refresh the open spans, once a second while any is open."""
        if self._closed:
            return
        had_open_spans = bool(self._open)
        try:
            if self._log.maintain():
                for destination, span_ids in self._settled.items():
                    self._store_settled(destination, list(span_ids))
            self._refresh()
        finally:
            self._beating = False
        if had_open_spans or self._open:
            self._schedule_heartbeat()

    def _refresh(self) -> None:
        """Record that the process is alive, and store the open spans that have changed since their start."""
        spans = [(key, reference()) for key, reference in self._open.copy().items()]
        # A span that was collected can never end, and did not die with the process.
        leaked = [key for key, span in spans if span is None]
        for key in leaked:
            self._open.pop(key, None)
        if spans:
            self._log.forget(leaked)
        self._refreshed = {key: state for key, state in self._refreshed.copy().items() if key in self._open}
        for key, span in spans[-_MAX_REFRESHED:]:
            self._store_again(key, span)

    def _store_again(self, key: int, span: Span | None) -> None:
        """Write an open span's start anew, if the span or its step has changed."""
        if span is None or span.end_time is not None:
            return
        known = self._known(span)
        state = span.name, len(attributes_copied(span)), len(span.events), known
        if self._refreshed.get(key) == state:
            return
        try:
            line = self._line(START, span, known)
        except (KeyError, RuntimeError):  # its owner is changing its attributes
            return
        with self._log.lock:
            # Another thread may have stored newer counts meanwhile.
            is_current = key in self._open and span.end_time is None and known == self._known(span)
            if is_current and self._log.put(key, line, _START_SHARE):
                self._refreshed[key] = state


class _StandIn:
    """Gives the journal a span for a delegation that has none, so that a kill does not erase it.

    Beside an instrumentation that skips an agent, we write that agent's span only once it has failed.
    """

    def __init__(self, journal: Journal, step: SpanStep, parent: ReadableSpan) -> None:
        name, attributes = name_and_attributes(step)
        self._journal = journal
        self._span: Any = ReadableSpan(
            name,
            child_context(parent.context),
            parent.context,
            parent.resource,
            attributes,
            start_time=step.start_ns,
            instrumentation_scope=InstrumentationScope(attr.SCOPE, __version__),
        )
        setattr(self._span, TAG, SimpleNamespace(step=step))

    def started(self, step: Any) -> None:
        self._journal.on_start(self._span)
        # First, so that the journal forgets this span before the step's real one is exported.
        step.listeners = (self, *step.listeners)
        if step.registry is None:  # another thread has just ended it
            self.ended(step)

    def ended(self, step: Any) -> None:
        self._journal.discard(self._span.context.span_id)
        setattr(self._span, TAG, None)

    def late(self, step: Any, verdict: Verdict, time_ns: int) -> None:
        pass


def _step_of(span: Span | None) -> SpanStep | None:
    return getattr(getattr(span, TAG, None), "step", None)
