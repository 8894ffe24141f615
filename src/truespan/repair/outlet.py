"""The way out of one processor, through which each span id passes once.

Whoever takes a span out of `open` passes it on: the owner's end, or a forced one.
"""

from __future__ import annotations

import time
import weakref
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from ..conventions import attributes as attr
from ..conventions.dialects import role_of
from ..conventions.span_record import scope_of
from ..core import guard, timer
from ..core.ledger import MAX_AGE_SECONDS, may_tell_late_result
from ..core.outcomes import Outcome
from ..spans import sdk
from ..spans.copies import late_record
from ..spans.step import TAG
from .amending import redacted
from .reading import late_verdict


class Outlet:
    def __init__(self, downstream: SpanProcessor | None, max_age_seconds: float) -> None:
        self._downstream = downstream
        # By how much the processor's limit on a step's age is above the ledger's.
        self.grace_ns = max(max_age_seconds - MAX_AGE_SECONDS, 0) * 1e9
        # The name of an exporter on the same provider that gets the spans as they ended, and not our copies.
        self.bypassed_by: str | None = None
        # Whether it stands in front of the exporters, and so can hold a span back or send a copy.
        self.wraps = downstream is not None
        # `configure()`'s journal must hear of a held span, or a kill would recover it as one that died.
        self.on_held = getattr(downstream, "on_held", None)
        # The live spans by id, oldest first.
        self.open: dict[int, Any] = {}
        # The observed spans that have ended, and wait for a verdict, each with the time at which it stops.
        self.held: dict[Any, float] = {}
        self._release_is_scheduled = False
        # Spans whose owner's end must not go out. One that is collected can never end, and drops out.
        self._forced: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()
        self._inherited: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()

    def send(self, copy: ReadableSpan, ended: ReadableSpan) -> None:
        """Let the exporters see this copy in place of the ended span."""
        if self.wraps:
            if self.bypassed_by and copy.status.is_ok != ended.status.is_ok:
                guard.warn_once(
                    "truespan: %s gets other libraries' spans without their repairs. To give it those, add "
                    "its processor as DelegationSpanProcessor(your_processor)",
                    self.bypassed_by,
                )
            self._pass_on(copy)
        elif copy is not ended:
            sdk.overwrite(ended, copy)

    def send_forced(self, copy: ReadableSpan) -> None:
        """Pass on the ended copy of a live span, unless its owner has just ended it."""
        key = copy.context.span_id
        if (live := self.open.get(key)) is not None:
            self._forced[key] = (
                live  # first, so that the owner's end finds the span in one place or the other
            )
            if self.open.pop(key, None) is not None:
                self._pass_on(copy)

    def takes_unlisted(self, span: ReadableSpan) -> bool:
        """Take the end of a span that is not in `open`. False means that it goes on as it is."""
        key = span.context.span_id
        if (live := self._forced.pop(key, None)) is not None:
            self._send_late(span, getattr(live, TAG).step)
            return True
        if self.wraps and key in self._inherited:
            return True
        # It started before this processor was added, so it is no step, but its content is a step's.
        scope = scope_of(span)
        if scope == attr.SCOPE or role_of(span.attributes or {}, scope, span.name) is None:
            return False
        self.send(redacted(span), span)
        return True

    def release_within(self, seconds: float) -> None:
        """Most spans are held for microseconds, so all share one delayed call."""
        if not self._release_is_scheduled:
            self._release_is_scheduled = True
            timer.call_weakly(seconds, self._release_overdue)

    def release_held(self) -> None:
        for observed in self.held.copy():
            observed.step.tracker.release(observed.step)
            observed.release()

    def disown(self) -> None:
        """In a forked child, the open and held spans are the parent's to end and export."""
        self._inherited.update(self.open)
        self._inherited.update(self._forced)
        for observed in self.held:
            observed.disown()
        for spans in (self.open, self.held, self._forced):
            spans.clear()
        self._release_is_scheduled = False

    def _release_overdue(self) -> None:
        self._release_is_scheduled = False
        for observed, due in self.held.copy().items():
            if (seconds := due - time.monotonic()) > 0:
                return self.release_within(seconds)
            with guard.Guard("releasing a held span"):
                observed.release()

    @guard.Guard("recording a late result")
    def _send_late(self, span: ReadableSpan, step: Any) -> None:
        """The owner's end of a span whose forced copy has gone out is only a late result."""
        verdict = late_verdict(span)
        is_news = verdict.outcome not in (Outcome.CANCELLED, Outcome.INTERRUPTED)
        if is_news and (step is None or may_tell_late_result(step)):
            self._pass_on(late_record(redacted(span), verdict))
        if step is not None:
            step.finish(verdict, span.end_time)

    def _pass_on(self, span: ReadableSpan) -> None:
        if self._downstream is not None:
            sdk.downstream_guard.call(self._downstream.on_end, span)
