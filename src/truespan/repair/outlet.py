"""The way from a provider's `Repairer` to its processors, through which each span id passes once.

Whoever takes a span out of `open` passes it on: the owner's end, or a forced one.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, Span

from ..conventions import attributes as attr
from ..conventions.dialects import role_of
from ..conventions.span_record import scope_of
from ..core import guard, timer
from ..core.ledger import may_tell_late_result
from ..core.outcomes import Outcome
from ..runtime.sampling import was_dropped
from ..spans.copies import late_record
from ..spans.step import TAG
from .amending import cleaned
from .exporter import repaired
from .reading import late_verdict

downstream_guard = guard.Guard("a span processor or exporter", guard.foreign_error)


class Outlet:
    def __init__(self, on_end: Callable[[ReadableSpan], None]) -> None:
        self._on_end = on_end
        # By how much the processor's limit on a step's age is above the ledger's.
        self.grace_ns = 0.0
        # The live spans by id, oldest first.
        self.open: dict[int, Any] = {}
        # The observed spans that wait for a verdict or for their owner's end, each with its deadline.
        self.held: dict[Any, float] = {}
        self._release_is_scheduled = False
        # Spans whose owner's end must not go out. One that is collected can never end, and drops out.
        self._forced: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()
        # Spans that another process or execution exports.
        self._not_ours: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()

    def send(self, span: ReadableSpan) -> None:
        if not was_dropped(span):
            downstream_guard.call(self._on_end, span)

    def send_forced(self, copy: ReadableSpan) -> None:
        """Pass on the ended copy of a live span, unless its owner has just ended it."""
        key = copy.context.span_id
        if (live := self.open.get(key)) is not None:
            # This comes first, so that the owner's end finds the span in one place or the other.
            self._forced[key] = live
            if self.open.pop(key, None) is not None:
                self.send(copy)
                getattr(live, TAG).close()

    def drop(self, live: Span) -> None:
        """Never pass this span on."""
        key = live.context.span_id
        self._not_ours[key] = live
        self.open.pop(key, None)
        getattr(live, TAG).close()

    def takes_unlisted(self, span: ReadableSpan) -> bool:
        """Take the end of a span that is not in `open`. False means that it goes on as it is."""
        key = span.context.span_id
        if (live := self._forced.pop(key, None)) is not None:
            self._send_late(span, getattr(live, TAG).step)
            return True
        if key in self._not_ours:
            return True
        # It started before we were set up, so it is no step, but its content is a step's.
        scope = scope_of(span)
        if scope == attr.SCOPE or role_of(span.attributes or {}, scope, span.name) is None:
            return False
        self.send(cleaned(repaired(span)))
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
        self._not_ours.update(self.open)
        self._not_ours.update(self._forced)
        for observed in self.held.copy():
            observed.drop()
        for spans in (self.open, self._forced):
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
        is_news = verdict.outcome not in (Outcome.CANCELLED, Outcome.INTERRUPTED) and not was_dropped(span)
        if is_news and (step is None or _has_late_result(step)):
            self.send(late_record(cleaned(span), verdict))
        if step is not None:
            step.finish(verdict, span.end_time)


def _has_late_result(step: Any) -> bool:
    """Not if the span only shadows an integration's step, or if the integration saw how that ended."""
    was_seen = step.verdict is not None and not step.verdict.forced
    return not (was_seen or step.borrowed.is_shadowed) and may_tell_late_result(step)
