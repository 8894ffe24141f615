"""`Repairer`: feeds a provider's spans to the ledger, and gives its processors what the ledger decides."""

from __future__ import annotations

import math
import time
from collections.abc import Container
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, Span

from ..conventions.span_record import to_record
from ..conventions.verdicts import stated_verdict
from ..core import guard, timer
from ..core.forks import after_fork
from ..core.ledger import MAX_AGE_SECONDS, MAX_OPEN
from ..core.outcomes import AGENTS, ForcedEnd, Verdict, inherited, lost
from ..runtime.sampling import was_dropped
from ..spans import sdk
from ..spans.content import without_content
from ..spans.step import TAG
from . import forced_ends
from .exporter import repaired
from .observed import ObservedSpan
from .open_spans import OpenSpan
from .outlet import Outlet

_MAX_SWEEP_SECONDS = 60.0
_guard = guard.Guard("repairing a span")


class Repairer:
    """Stands in front of all of one provider's processors, whenever they were added.

    Only there can it hold a span back for its verdict, and send a copy in place of a span.
    """

    def __init__(self, pipeline: Any) -> None:
        self._max_age_seconds = MAX_AGE_SECONDS
        self._max_open = MAX_OPEN
        self._is_sweeping = False
        self._processors = sdk.hooks_of(pipeline)
        self._outlet = Outlet(self._processors.on_end)
        after_fork(self._disown)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        self.track(span, parent_context)
        if not was_dropped(span):
            self._processors.on_start(span, parent_context)

    def _on_ending(self, span: Span) -> None:
        if not was_dropped(span):
            self._processors._on_ending(span)

    def on_end(self, span: ReadableSpan) -> None:
        if not self._takes_end(span):
            self._outlet.send(without_content(span if span.status.is_ok else repaired(span)))

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        self.release_held()
        return self._processors.force_flush(timeout_millis)  # type: ignore[no-any-return]

    def shutdown(self) -> None:
        self.give_up_all()
        self._processors.shutdown()

    def set_limits(self, max_age_seconds: float, max_open_spans: int) -> None:
        self._max_age_seconds, self._max_open = max_age_seconds, max_open_spans
        self._outlet.grace_ns = max(max_age_seconds - MAX_AGE_SECONDS, 0) * 1e9
        self._sweep_later()

    @_guard
    def track(self, span: Span, context: Context | None) -> None:
        """Give a starting span its node."""
        if not self._is_sweeping:
            self._sweep_later()
        if len(self._outlet.open) >= self._max_open:
            self._make_room()
        node = OpenSpan(span, get_current() if context is None else context, self._outlet)
        self._outlet.open[span.context.span_id] = span
        node.begin()

    @guard.Guard("releasing held spans")
    def release_held(self) -> None:
        self._outlet.release_held()

    @guard.Guard("closing open spans")
    def give_up_all(self) -> None:
        """End the open steps as `unknown`, and pass on the held spans."""
        self._give_up(self._nodes(), lost(ForcedEnd.SHUTDOWN))
        self._outlet.release_held()

    def end_open_spans(self, verdict: Verdict, around: Container[object] | None = None) -> None:
        """End open spans of every sort, since their owners never will.

        With `around`, only those spans are ended, with what is beneath and above them.
        """
        nodes = self._nodes()
        if around is not None:
            nodes = forced_ends.related(nodes, around)
        forced_ends.end_all(nodes, verdict, self._outlet)

    @_guard
    def _takes_end(self, span: ReadableSpan) -> bool:
        """Settle a span's end. False means that the span goes on as it is."""
        live = self._outlet.open.pop(span.context.span_id, None)
        if live is None:
            return self._outlet.takes_unlisted(span)
        node: OpenSpan = getattr(live, TAG)
        node.recognise(is_ending=True)
        if node.observed is not None:
            _observed_ended(node, node.observed, span)
            return True
        try:
            if node.children:
                verdict = stated_verdict(to_record(span)) if node.step is None else node.step.verdict
                forced_ends.end_beneath(node, verdict, span.end_time)
        finally:
            node.close()
        return False

    def _nodes(self, started_before_ns: float = math.inf) -> list[OpenSpan]:
        """Oldest first."""
        spans = self._outlet.open.copy().values()
        return [getattr(span, TAG) for span in spans if (span.start_time or 0) < started_before_ns]

    def _give_up(self, oldest_first: list[OpenSpan], verdict: Verdict) -> None:
        """End these spans' steps, and forget the spans that are none."""
        for node in reversed(oldest_first):
            span = node.span
            if node.recognise() is not None:
                forced_ends.end_step(node, verdict)
            elif span is not None:
                self._outlet.open.pop(span.context.span_id, None)
                node.close()

    def _make_room(self) -> None:
        guard.warn_once("truespan: over %d spans are open; the oldest are given up on", self._max_open)
        # Leaked plain spans go first, so that they do not cost a long run its outcome.
        nodes = sorted(self._nodes(), key=lambda each: bool(each.children or each.recognise()))
        self._give_up(nodes[: self._max_open // 10 + 1], lost(ForcedEnd.MAX_AGE))

    def _sweep_later(self) -> None:
        self._is_sweeping = True
        timer.call_weakly(min(self._max_age_seconds / 4, _MAX_SWEEP_SECONDS), self._sweep)

    def _sweep(self) -> None:
        self._is_sweeping = False
        self._give_up(self._nodes(time.time_ns() - self._max_age_seconds * 1e9), lost(ForcedEnd.MAX_AGE))
        if self._outlet.open and not self._is_sweeping:
            self._sweep_later()

    def _disown(self) -> None:
        """A forked child starts with no spans of its own."""
        for node in self._nodes():
            node.may_be_step = False
        self._outlet.disown()
        self._is_sweeping = False


@_guard
def _observed_ended(node: OpenSpan, observed: ObservedSpan, span: ReadableSpan) -> None:
    """End an observed span's step, if the span has the verdict, and what must end with it."""
    try:
        verdict = observed.read(span, node.parent and node.parent.span, node.in_flight)
        step = observed.step
        if (ending := verdict or step.verdict) is not None and inherited(ending) is not None:
            for each in node.beneath():
                each.recognise()
        if verdict is not None:
            if step.kind in AGENTS:
                forced_ends.end_leaked(node, observed, verdict)
            step.finish(verdict, span.end_time)
        if step.registry is None and node.children:
            forced_ends.end_beneath(node, step.verdict, span.end_time)
    finally:
        node.close()
        observed.settle()
