"""`DelegationSpanProcessor`: feeds other libraries' spans to the ledger, and passes on what it decides."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable, Container, Iterable
from functools import partial
from sys import exc_info
from types import SimpleNamespace
from typing import Final

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import StatusCode

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS, dialect_of
from ..conventions.span_record import record_of, scope_of
from ..conventions.verdicts import stated_verdict
from ..core import guard, timer
from ..core.forks import after_fork
from ..core.ledger import MAX_AGE_SECONDS, MAX_OPEN
from ..core.outcomes import AGENTS, ForcedEnd, Verdict, inherited, lost
from ..runtime.ambient import CONTEXT, STEP, claim
from ..spans import sdk
from ..spans.sdk import attributes_of
from ..spans.step import TAG
from . import forced_ends
from .observed import ObservedSpan
from .open_spans import OpenSpan, OpenSpans
from .outlet import DOWNSTREAM, Outlet
from .reentry import Helpers

_SHUTDOWN_WAIT_SECONDS = 1.0
_MAX_SWEEP_SECONDS = 60.0
_MAX_SCOPES = 1000
_ERROR = StatusCode.ERROR
# A span's context is a tuple. Every span in the process pays for reading its id, and a property is slower.
_SPAN_ID: Final = 1
# Stands for a parent that has ended, which may have been in a step.
_NOT_OPEN = SimpleNamespace(**{TAG: None})
_downstream_guard = guard.Guard(DOWNSTREAM, guard.foreign_error)


class DelegationSpanProcessor(SpanProcessor):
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
        self._downstream = downstream
        self._max_age_seconds = max_age_seconds
        self._max_open = max_open_spans
        self._outlet = Outlet(downstream)
        self._open = self._outlet.open
        self._index = OpenSpans(self._outlet)
        # For each scope's name, whether its spans are plain unless their attributes say otherwise.
        self._is_plain: dict[str, bool] = {}
        self._is_called_in_order = True
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        """A forked child starts with no spans of its own."""
        for entry in self._index.entries():
            entry.may_be_step = False
        self._outlet.disown()
        self._helpers = Helpers()
        # The number of open spans at which a start does housekeeping. Zero while no sweep is scheduled.
        self._tend_at = 0

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            if len(self._open) >= self._tend_at:
                self._tend(span)
            context = CONTEXT.get() if parent_context is None else parent_context
            above = span.parent
            scope = span.instrumentation_scope
            # Most spans have nothing to do with agents, and are only listed.
            if not (
                scope is not None
                and self._is_plain.get(scope.name)
                and ROLE_KEYS.isdisjoint(attributes_of(span))
                and (
                    above is None
                    or not hasattr(self._open.get(above[_SPAN_ID], _NOT_OPEN), TAG)
                    or above.is_remote
                )
                and STEP not in context
                and claim.get() is None
                and exc_info()[1] is None
                and not hasattr(span, TAG)
            ):
                if scope is None or scope.name not in self._is_plain:
                    self._note_scope(span)
                self._index.add(span, context)
            self._open[span.context[_SPAN_ID]] = span
        except Exception as error:
            guard.internal_error("DelegationSpanProcessor.on_start", error)
        if self._downstream is not None:
            try:
                self._downstream.on_start(span, parent_context)
            except Exception as error:
                guard.foreign_error(DOWNSTREAM, error)

    def _on_ending(self, span: Span) -> None:
        if self._downstream is not None:
            try:
                self._downstream._on_ending(span)
            except AttributeError:  # a processor from before this hook
                pass
            except Exception as error:
                guard.foreign_error(DOWNSTREAM, error)

    def on_end(self, span: ReadableSpan) -> None:
        is_taken = False
        try:
            live = self._open.pop(span.context[_SPAN_ID], None)
            if live is None:
                is_taken = self._outlet.takes_unlisted(span)
            elif (
                hasattr(live, TAG)
                or not ROLE_KEYS.isdisjoint(attributes_of(span))
                or (span.status.status_code is _ERROR and self._index.may_hide_delegation(span))
            ):
                entry = self._index.entry_of(live)
                entry.recognise(is_ending=True)
                if entry.may_lack_children and (not span.status.is_ok or exc_info()[1]):
                    self._index.find_children(entry, span.context.span_id)
                if entry.observed is None:
                    self._other_ended(entry, span)
                else:
                    is_taken = True
                    self._observed_ended(entry, entry.observed, span)
        except Exception as error:
            guard.internal_error("DelegationSpanProcessor.on_end", error)
        if not is_taken and self._downstream is not None:
            try:
                self._downstream.on_end(span)
            except Exception as error:
                guard.foreign_error(DOWNSTREAM, error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        with guard.Guard("releasing held spans"):
            self._outlet.release_held()
        self._helpers.wait(min(timeout_millis / 1000, _SHUTDOWN_WAIT_SECONDS))
        with _downstream_guard:
            return self._downstream is None or self._downstream.force_flush(timeout_millis) is not False
        return False

    def shutdown(self) -> None:
        with guard.Guard("closing open spans"):
            self._give_up(self._index.entries(), lost(ForcedEnd.SHUTDOWN))
            self._outlet.release_held()
            self._helpers.wait(_SHUTDOWN_WAIT_SECONDS)
        if self._downstream is not None:
            with _downstream_guard:
                self._downstream.shutdown()

    def _note_scope(self, span: Span) -> None:
        name = scope_of(span)
        if len(self._is_plain) < _MAX_SCOPES:
            self._is_plain[name] = name != attr.SCOPE and dialect_of(name).role is None

    def _other_ended(self, entry: OpenSpan, span: ReadableSpan) -> None:
        """A plain span, or one of ours."""
        try:
            if entry.children:
                verdict = stated_verdict(record_of(span)) if entry.step is None else entry.step.verdict
                self._run(entry, partial(forced_ends.end_beneath, entry, verdict, span.end_time))
        finally:
            entry.close()

    def _observed_ended(self, entry: OpenSpan, observed: ObservedSpan, span: ReadableSpan) -> None:
        try:
            verdict = observed.read(span, self._outlet)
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


def _finish(entry: OpenSpan, observed: ObservedSpan, verdict: Verdict | None, time_ns: int | None) -> None:
    """End an observed span's step, if the span has the verdict, and what must end with it."""
    step = observed.step
    if (ending := verdict or step.verdict) is not None and inherited(ending) is not None:
        for each in entry.beneath():
            each.recognise()
    if verdict is not None:
        if step.kind in AGENTS:
            forced_ends.end_leaked(entry, observed, verdict)
        step.finish(verdict, time_ns)
    if step.registry is None and entry.children:
        forced_ends.end_beneath(entry, step.verdict, time_ns)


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
