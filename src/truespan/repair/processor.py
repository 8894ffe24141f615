"""`DelegationSpanProcessor`: feeds other libraries' spans to the ledger, and passes on what it decides."""

from __future__ import annotations

import contextvars
import time
import weakref
from collections.abc import Container, Iterable
from functools import partial
from sys import exc_info
from types import SimpleNamespace
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS, dialect_of, role_of
from ..conventions.span_record import record_of, scope_of
from ..conventions.verdicts import stated_verdict
from ..core import guard, settings, timer
from ..core.forks import after_fork
from ..core.ledger import MAX_AGE_SECONDS, MAX_OPEN
from ..core.outcomes import ForcedEnd, Kind, Outcome, Verdict, inherited, lost
from ..runtime.ambient import STEP, claim
from ..spans import sdk
from ..spans.copies import late_record
from ..spans.ending import end_span
from ..spans.redaction import redacted_content
from ..spans.sdk import attributes_of
from ..spans.step import TAG
from .amending import ended_copy
from .observed import shown_verdict
from .open_spans import OpenSpan, OpenSpans
from .reentry import Helpers

_SHUTDOWN_WAIT_SECONDS = 1.0
_MAX_SWEEP_SECONDS = 60.0
_MAX_SCOPES = 1000
# Stands for a parent that has ended, which may have been in a step.
_NOT_OPEN = SimpleNamespace(**{TAG: None})
_DOWNSTREAM = "the downstream processor"
_downstream_guard = guard.Guard(_DOWNSTREAM, guard.foreign_error)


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
        # Spans whose owner's end must not go out. One that is collected can never end, and drops out.
        self._forced: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()
        self._inherited: weakref.WeakValueDictionary[int, Span] = weakref.WeakValueDictionary()
        self._outlet = _Outlet(self)
        self._index = OpenSpans(self._outlet)
        self._open = self._index.by_id
        # For each scope's name, whether its spans are plain unless their attributes say otherwise.
        self._is_plain: dict[str, bool] = {}
        self._is_called_in_order = True
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        """In a forked child, the open spans are the parent's to end and export."""
        for key, span in self._open.items():
            self._inherited[key] = span
            self._index.entry_of(span).may_be_step = False
        self._inherited.update(self._forced)
        self._forced.clear()
        self._open.clear()
        self._helpers = Helpers()
        # The number of open spans at which a start does housekeeping. Zero while no sweep is scheduled.
        self._tend_at = 0

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            if len(self._open) >= self._tend_at:
                self._tend(span)
            context = get_current() if parent_context is None else parent_context
            above = span.parent
            scope = span.instrumentation_scope
            # Most spans have nothing to do with agents, and are only listed.
            if not (
                scope is not None
                and self._is_plain.get(scope.name)
                and ROLE_KEYS.isdisjoint(attributes_of(span))
                and (
                    above is None
                    or not hasattr(self._open.get(above.span_id, _NOT_OPEN), TAG)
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
            self._open[span.context.span_id] = span
        except Exception as error:
            guard.internal_error("DelegationSpanProcessor.on_start", error)
        if self._downstream is not None:
            try:
                self._downstream.on_start(span, parent_context)
            except Exception as error:
                guard.foreign_error(_DOWNSTREAM, error)

    def _on_ending(self, span: Span) -> None:
        if self._downstream is not None:
            try:
                self._downstream._on_ending(span)
            except AttributeError:  # a processor from before this hook
                pass
            except Exception as error:
                guard.foreign_error(_DOWNSTREAM, error)

    def on_end(self, span: ReadableSpan) -> None:
        is_taken = False
        try:
            key = span.context.span_id
            live = self._open.pop(key, None)
            if live is None:
                is_taken = self._keeps_back(key, span)
            elif hasattr(live, TAG) or not ROLE_KEYS.isdisjoint(attributes_of(span)):
                entry = self._index.entry_of(live)
                entry.recognise(span)
                if (
                    entry.was_only_listed
                    and entry.span
                    and entry.step
                    and (not span.status.is_ok or exc_info()[1])
                ):
                    self._index.enter_beneath(entry)
                is_taken = entry.observed is not None
                (self._observed_ended if is_taken else self._other_ended)(entry, span)
        except Exception as error:
            guard.internal_error("DelegationSpanProcessor.on_end", error)
        if not is_taken and self._downstream is not None:
            self._pass_on(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        self._helpers.wait(min(timeout_millis / 1000, _SHUTDOWN_WAIT_SECONDS))
        with _downstream_guard:
            return self._downstream is None or self._downstream.force_flush(timeout_millis) is not False
        return False

    def shutdown(self) -> None:
        with guard.Guard("closing open spans"):
            self._give_up(self._index.entries(), lost(ForcedEnd.SHUTDOWN))
            for observed in list(self._outlet.held):
                observed.step.tracker.release(observed.step)
                observed.release()
            self._helpers.wait(_SHUTDOWN_WAIT_SECONDS)
        if self._downstream is not None:
            with _downstream_guard:
                self._downstream.shutdown()

    def _note_scope(self, span: Span) -> None:
        name = scope_of(span)
        if len(self._is_plain) < _MAX_SCOPES:
            self._is_plain[name] = name != attr.SCOPE and dialect_of(name).role is None

    def _other_ended(self, entry: OpenSpan, span: ReadableSpan) -> None:
        try:
            if entry.children:
                self._run(entry, partial(_end_beneath, entry, _stated(entry, span), span.end_time))
        finally:
            entry.close()

    def _observed_ended(self, entry: OpenSpan, span: ReadableSpan) -> None:
        observed = entry.observed
        assert observed is not None
        try:
            verdict = observed.read(span, self._outlet)
            step = observed.step

            def finish() -> None:
                ending = verdict or step.verdict
                if ending is not None and inherited(ending) is not None:
                    for each in entry.beneath():
                        each.recognise()
                if verdict is not None:
                    step.finish(verdict, span.end_time)
                if step.registry is None and entry.children:
                    _end_beneath(entry, step.verdict, span.end_time)

            self._run(entry, finish)
        finally:
            entry.close()
            observed.settle()
            if observed.is_held:
                self._outlet.held.add(observed)

    def _run(self, entry: OpenSpan, work: Any) -> None:
        """Do work that may end live spans, on a thread where that cannot deadlock."""
        step = entry.step
        may_end_spans = entry.children or (
            step is not None and (step.children or step.attribute(attr.TARGET))
        )
        if self._is_called_in_order or not may_end_spans:
            work()
        else:
            self._helpers.run(partial(contextvars.copy_context().run, guard.Guard("ending spans")(work)))

    def _keeps_back(self, key: int, span: ReadableSpan) -> bool:
        """The owner's end of a span whose forced copy has gone out is only a late result."""
        if self._downstream is None:
            return False
        live = self._forced.pop(key, None)
        if live is not None:
            record = record_of(span)
            verdict = shown_verdict(record, role_of(record.attributes, record.scope, record.name), None)
            verdict = verdict or stated_verdict(record)
            if verdict.outcome not in (Outcome.CANCELLED, Outcome.INTERRUPTED):  # which is no news
                self._pass_on(
                    late_record(redacted_content(span) if settings.current.redact else span, verdict)
                )
            if (step := getattr(live, TAG).step) is not None:
                step.finish(verdict, span.end_time)
        return live is not None or key in self._inherited

    def _pass_on(self, span: ReadableSpan) -> None:
        try:
            self._downstream.on_end(span)  # type: ignore[union-attr]
        except Exception as error:
            guard.foreign_error(_DOWNSTREAM, error)

    def _give_up(self, oldest_first: list[OpenSpan], verdict: Verdict) -> None:
        """End these spans' steps, and forget the spans that are none."""
        for entry in reversed(oldest_first):
            span = entry.span
            if entry.recognise() is not None:
                _end_step(entry, verdict, None)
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
        limit = time.time_ns() - self._max_age_seconds * 1e9
        old = [each for each in self._index.entries() if (getattr(each.span, "start_time", 0) or 0) < limit]
        self._give_up(old, lost(ForcedEnd.MAX_AGE))
        if self._open and not self._tend_at:
            self._sweep_later()


class _Outlet:
    """The processor as an observed span sees it, which keeps these names off the public class."""

    def __init__(self, processor: DelegationSpanProcessor) -> None:
        self._processor = processor
        self.wraps = processor._downstream is not None
        self.held: weakref.WeakSet[Any] = weakref.WeakSet()

    def send(self, copy: ReadableSpan, ended: ReadableSpan | None) -> None:
        processor = self._processor
        if ended is None:
            if (live := processor._open.get(key := copy.context.span_id)) is not None:
                processor._forced[key] = live
            if processor._open.pop(key, None) is None:
                processor._forced.pop(key, None)  # its owner has just ended it, and passes that end on
                return
        if self.wraps:
            processor._pass_on(copy)
        elif ended is not None and copy is not ended:
            sdk.overwrite(ended, copy)


def _stated(entry: OpenSpan, span: ReadableSpan) -> Verdict | None:
    return stated_verdict(record_of(span)) if entry.step is None else entry.step.verdict


def _end_beneath(ended: OpenSpan, verdict: Verdict | None, time_ns: int | None) -> None:
    """Tell the ledger of what it could not know when a span failed.

    Beneath a step, those are the spans that have only now said what they are. Any other span is not in the
    ledger at all, and takes only delegations with it.
    """
    if verdict is None or (forced := inherited(verdict)) is None:
        return
    top = ended.step
    for entry in list(ended.beneath()):
        step = entry.recognise()
        if step is None or step.detached or (top is None and step.kind is not Kind.DELEGATION):
            continue
        above = step.parent
        while above is not None and above is not top and not above.detached:
            above = above.parent
        if above is top:
            _end_step(entry, forced, time_ns)


def _end_step(entry: OpenSpan, verdict: Verdict, time_ns: int | None) -> None:
    step = entry.step
    step.finish(verdict, time_ns)
    if entry.observed is not None:
        # An integration ended the step, and the other library has never ended its span.
        entry.observed.end_for_owner(step.verdict or verdict, step.end_ns)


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
        for entry in reversed(entries if around is None else _related(entries, around)):
            with guard.Guard("a span processor or exporter", guard.foreign_error):
                if entry.recognise() is not None:
                    _end_step(entry, verdict, None)
                elif (span := entry.span) is not None and span.end_time is None:
                    _end_plain(entry, span, verdict)


def _end_plain(entry: OpenSpan, span: Span, verdict: Verdict) -> None:
    time_ns = max(time.time_ns(), span.start_time or 0)
    if not all(outlet.wraps for outlet in entry.outlets):
        return end_span(span, verdict, time_ns)
    copy = ended_copy(span, verdict, time_ns)
    for outlet in entry.outlets:
        outlet.send(copy, None)
    entry.close()


def _related(oldest_first: list[OpenSpan], spans: Container[object]) -> list[OpenSpan]:
    """The entries of those spans, and the entries beneath and above them."""
    chosen = set()
    for entry in oldest_first:
        if entry.parent in chosen or (entry.span is not None and entry.span in spans):
            chosen.add(entry)
    for entry in reversed(oldest_first):
        if entry in chosen and entry.parent is not None:
            chosen.add(entry.parent)
    return [entry for entry in oldest_first if entry in chosen]
