"""`DelegationSpanProcessor`: feeds other libraries' spans to the ledger, and passes on what it decides."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable, Container, Iterable
from functools import partial
from sys import exc_info
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import StatusCode

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS, dialect_of
from ..conventions.span_record import attributes_copied, scope_of, statement_of
from ..conventions.verdicts import stated_verdict
from ..core import guard, timer
from ..core.forks import after_fork
from ..core.ledger import MAX_AGE_SECONDS, MAX_OPEN
from ..core.outcomes import AGENTS, ForcedEnd, Kind, Verdict, inherited, lost
from ..runtime.ambient import CONTEXT, STEP, claim
from ..spans import sdk
from ..spans.sdk import downstream_guard
from ..spans.step import TAG, existing_tag
from . import forced_ends
from .observed import ObservedSpan
from .open_spans import Leaf, OpenSpan, OpenSpans
from .outlet import Outlet
from .reentry import Helpers

_SHUTDOWN_WAIT_SECONDS = 1.0
_MAX_SWEEP_SECONDS = 60.0
_MAX_SCOPES = 1000
_LEAVES = (Kind.MODEL.value, Kind.TOOL.value)
_guard = guard.Guard("DelegationSpanProcessor")


class DelegationSpanProcessor(sdk.ListingProcessor):
    """Gives other libraries' agent, tool and model spans true outcomes, and ends those of a failed run.

    With a `downstream` processor it passes on copies, and can hold a span briefly for its verdict.
    Without one it goes beside the other processors, and amends and ends spans in place.

    Steps older than `max_age_seconds`, or the oldest beyond `max_open_spans`, end as `unknown`.
    """

    def __init__(
        self,
        downstream: SpanProcessor | None = None,
        *,
        max_age_seconds: float = MAX_AGE_SECONDS,
        max_open_spans: int = MAX_OPEN,
    ) -> None:
        if downstream is not None and not hasattr(downstream, "on_end"):
            raise TypeError(
                f"downstream must be a span processor, not {type(downstream).__name__}; "
                "wrap an exporter in BatchSpanProcessor"
            )
        if not max_age_seconds > 0 or not max_open_spans > 0:
            raise ValueError("max_age_seconds and max_open_spans must be above zero")
        super().__init__(downstream)
        self._max_age_seconds = max_age_seconds
        self._max_open = max_open_spans
        self._outlet = Outlet(downstream, max_age_seconds)
        self._open = self._outlet.open
        self._index = OpenSpans(self._outlet)
        self._plain_scopes = set()
        self._is_called_in_order = True
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        """A forked child starts with no spans of its own."""
        for entry in self._index.entries():
            entry.may_be_step = False
        self._outlet.disown()
        self._helpers = Helpers()
        self._tend_at = 0  # while no sweep is scheduled

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        with guard.Guard("releasing held spans"):
            self._outlet.release_held()
        self._helpers.wait(min(timeout_millis / 1000, _SHUTDOWN_WAIT_SECONDS))
        with downstream_guard:
            return self._downstream is None or self._downstream.force_flush(timeout_millis) is not False
        return False

    def shutdown(self) -> None:
        with guard.Guard("closing open spans"):
            self._give_up(self._index.entries(), lost(ForcedEnd.SHUTDOWN))
            self._outlet.release_held()
            self._helpers.wait(_SHUTDOWN_WAIT_SECONDS)
        if self._downstream is not None:
            with downstream_guard:
                self._downstream.shutdown()

    def _is_outside_steps(self, context: Context | None) -> bool:
        """For a root span. Any other's parent is tagged if this is false: see `ambient.tag_of`."""
        if context is None:
            context = CONTEXT.get()
        return not (context and STEP in context) and claim.get() is None

    @_guard
    def _list_start(self, span: Span, context: Context | None) -> None:
        scope = scope_of(span)
        if scope != attr.SCOPE and dialect_of(scope).role is None and len(self._plain_scopes) < _MAX_SCOPES:
            self._plain_scopes.add(scope)
        if (
            scope == attr.SCOPE
            and attributes_copied(span).get(attr.KIND) in _LEAVES
            and self._index.is_in_step(span)
        ):
            setattr(span, TAG, existing_tag(span) or Leaf())
        else:
            self._index.add(span, CONTEXT.get() if context is None else context, scope)
        self._open[span.context.span_id] = span

    @_guard
    def _settle_end(self, span: ReadableSpan, live: Span | None) -> bool:
        """Settle a span's end. True if the span goes on through the outlet, and not as it is."""
        if live is None and (live := self._open.pop(span.context.span_id, None)) is None:
            return self._outlet.takes_unlisted(span)
        entry = existing_tag(live)
        if type(entry) is Leaf:
            return False
        if entry is None:
            has_failed = span.status.status_code is StatusCode.ERROR
            if ROLE_KEYS.isdisjoint(attributes_copied(span)) and not (
                has_failed and self._index.may_hide_delegation(span)
            ):
                return False
            entry = self._index.entry_of(live)
        if entry.may_be_step and entry.observed is None:
            entry.recognise(is_ending=True)
        if entry.observed is None:
            self._other_ended(entry, span)
            return False
        self._observed_ended(entry, entry.observed, span)
        return True

    def _other_ended(self, entry: OpenSpan, span: ReadableSpan) -> None:
        """A plain span, or one of ours."""
        try:
            if entry.may_lack_children and (not span.status.is_ok or exc_info()[1]):
                self._index.find_children()
            if entry.children:
                verdict = stated_verdict(statement_of(span)) if entry.step is None else entry.step.verdict
                self._run(entry, partial(forced_ends.end_beneath, entry, verdict, span.end_time))
        finally:
            entry.close()

    @_guard
    def _observed_ended(self, entry: OpenSpan, observed: ObservedSpan, span: ReadableSpan) -> None:
        try:
            verdict = observed.read(span, self._outlet)
            if entry.may_lack_children and _ends_children(verdict or observed.step.verdict):
                self._index.find_children()
            self._run(entry, partial(_finish, entry, observed, verdict, span.end_time))
        finally:
            entry.close()
            observed.settle()

    def _run(self, entry: OpenSpan, work: Callable[[], None]) -> None:
        """Do work that may end live spans, on a thread where that cannot deadlock."""
        step = entry.step
        if self._is_called_in_order or not (
            entry.children or (step is not None and (step.children or step.attribute(attr.TARGET)))
        ):
            work()
        else:
            self._helpers.run(partial(contextvars.copy_context().run, guard.Guard("ending spans")(work)))

    def _give_up(self, oldest_first: list[OpenSpan], verdict: Verdict) -> None:
        """End these spans' steps, and forget the spans that are none."""
        for entry in reversed(oldest_first):
            span = entry.span
            if entry.recognise() is not None:
                forced_ends.end_step(entry, verdict)
            elif span is not None:
                self._open.pop(span.context.span_id, None)
                entry.close()

    @_guard
    def _tend(self, starting: Span) -> None:
        if not self._tend_at:
            if self._downstream is None:
                sdk.move_to_front(starting, self)
            self._is_called_in_order = sdk.calls_in_order(starting, self)
            if not self._is_called_in_order and self._downstream is None:
                guard.warn_once(
                    "truespan: the SDK does not call DelegationSpanProcessor() first, so other processors "
                    "may export a span before it is amended. Use DelegationSpanProcessor(your_processor)"
                )
            self._outlet.bypassed_by = _exporter_beside(sdk.processors_of(starting))
            self._sweep_later()
        if len(self._open) >= self._max_open:
            guard.warn_once("truespan: over %d spans are open; the oldest are given up on", self._max_open)
            # Leaked plain spans go first, so that they do not cost a long run its outcome.
            entries = sorted(self._index.entries(), key=lambda each: bool(each.children or each.recognise()))
            work = partial(self._give_up, entries[: self._max_open // 10 + 1], lost(ForcedEnd.MAX_AGE))
            work() if self._is_called_in_order else self._helpers.run(work)

    def _sweep_later(self) -> None:
        self._tend_at = self._max_open
        timer.call_weakly(min(self._max_age_seconds / 4, _MAX_SWEEP_SECONDS), self._sweep)

    def _sweep(self) -> None:
        self._tend_at = 0
        self._give_up(
            self._index.entries(time.time_ns() - self._max_age_seconds * 1e9), lost(ForcedEnd.MAX_AGE)
        )
        if self._open and not self._tend_at:
            self._sweep_later()


def _ends_children(verdict: Verdict | None) -> bool:
    return verdict is not None and inherited(verdict) is not None


def _finish(entry: OpenSpan, observed: ObservedSpan, verdict: Verdict | None, time_ns: int | None) -> None:
    """End an observed span's step, if the span has the verdict, and what must end with it."""
    step = observed.step
    if _ends_children(verdict or step.verdict):
        for each in entry.beneath():
            each.recognise()
    if verdict is not None:
        if step.kind in AGENTS:
            forced_ends.end_leaked(entry, observed, verdict)
        step.finish(verdict, time_ns)
    if step.registry is None and entry.children:
        forced_ends.end_beneath(entry, step.verdict, time_ns)


def _exporter_beside(processors: tuple[Any, ...]) -> str | None:
    """The name of an exporter that is behind no processor of ours, unless one amends spans in place."""
    if any(isinstance(each, DelegationSpanProcessor) and each._downstream is None for each in processors):
        return None
    exporters = (each.span_exporter for each in processors if hasattr(each, "span_exporter"))
    return next((type(each).__name__ for each in exporters), None)


def downstream_of(processor: object) -> SpanProcessor | None:
    return processor._downstream if isinstance(processor, DelegationSpanProcessor) else None


def end_open_spans(
    processors: Iterable[DelegationSpanProcessor], verdict: Verdict, around: Container[object] | None = None
) -> None:
    """End open spans of every sort, since their owners never will. Not to be called from a processor.

    With `around`, only those spans are ended, with what is beneath and above them.
    """
    for processor in processors:
        entries = processor._index.entries()
        forced_ends.end_all(entries if around is None else forced_ends.related(entries, around), verdict)
