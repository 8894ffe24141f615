"""Another library's span that stands for a step: what it tells the ledger, and when its copy goes out.

    open   its owner has not ended it
    held   ended, and waiting briefly for its step's verdict; only behind processors that wrap
    gone   passed on, once

The step's outcome comes from an integration that saw the call, or else from the span; see `reading`.
"""

from __future__ import annotations

import time
from operator import attrgetter
from typing import TYPE_CHECKING

from opentelemetry.sdk.trace import ReadableSpan

from ..conventions.dialects import is_embedding, is_workflow, role_of
from ..conventions.span_record import SpanRecord, statement_of
from ..core import guard
from ..core.forks import ForkSafeLock
from ..core.outcomes import AGENTS, Kind, Verdict, shows_as_error
from ..runtime import ambient
from ..runtime.step import TrackedStep
from ..runtime.tracker import note_delegation
from ..spans.copies import copy_of
from ..spans.ending import end_span
from ..spans.step import SpanStep, Writes
from .amending import amended, has_usage, provisional, redacted
from .identities import identify
from .outlet import Outlet
from .reading import own_verdict

if TYPE_CHECKING:
    from .open_spans import OpenSpan

_HOLD_SECONDS = 2.0

_lock = ForkSafeLock()
_amending = guard.Guard("amending a span")
_wraps = attrgetter("wraps")


class ObservedSpan:
    # The step that this span shows a second time, such as an agent inside its workflow.
    repeats: TrackedStep | None = None
    # Whether an integration has said what the span is, so that its attributes are not asked.
    is_identified = False
    # While it is held: the span as it ended, what that says, and the processors that have heard of its end.
    _ended: ReadableSpan | None = None
    _own: Verdict | None = None
    _waiting: tuple[Outlet, ...] = ()
    # The journal forgets a span whose live object is collected, so that is kept too.
    _live: object = None
    # What went out, for the processors of ours that have yet to hear of the end.
    _copy: ReadableSpan | None = None
    _is_gone = _shows_failure = _is_being_ended = False

    def __init__(self, entry: OpenSpan, step: TrackedStep, record: SpanRecord) -> None:
        self.step = step
        self.scope = record.scope
        self.span_context = entry.span.context
        self.is_workflow = is_workflow(record.attributes, record.name)
        self.is_embedding = is_embedding(record.attributes)
        # None once the span has ended.
        self._entry: OpenSpan | None = entry
        self._outlets = entry.outlets

    @property
    def is_open(self) -> bool:
        return self._entry is not None

    @property
    def is_held(self) -> bool:
        return self._ended is not None

    def read(self, span: ReadableSpan, outlet: Outlet) -> Verdict | None:
        """Take the owner's end. Returns the verdict to end the step with, if this span ends it."""
        with _lock.held:
            entry, self._entry, was_gone = self._entry, None, self._is_gone
            if entry is not None:
                self._ended, self._live, self._outlets = span, entry.span, entry.outlets
            if not was_gone:
                self._waiting += (outlet,)
        if was_gone:  # by another processor of ours, or by a forced end that the owner has overtaken
            outlet.send(self._copy or self._amended(span, self.step.verdict), span)
        return None if entry is None else self._tell_step(statement_of(span), entry)

    def settle(self) -> None:
        """After `read`, and the step's end if there was one: pass the span on, or hold it."""
        if self._is_gone:
            return
        is_awaited = self.step.registry is not None or self._waits_for_wrapper()
        if is_awaited and self._can_wait:
            self._hold()
        else:
            self.release()

    def release(self) -> None:
        """Pass the span on, if it has ended and is still here."""
        with _lock.held:
            span, outlets = self._ended, self._waiting
            if span is None:
                return
            self._is_gone, self._ended, self._waiting = True, None, ()
            for outlet in outlets:
                outlet.held.pop(self, None)
        verdict, wrapper = self.step.verdict or self._own, self._wrapper
        if wrapper is not None and wrapper.span is None and wrapper.verdict:
            verdict = wrapper.verdict
        copy = self._amended(span, verdict)
        if len(self._outlets) > len(outlets):
            self._copy = copy
        for outlet in outlets:
            outlet.send(copy, span)
        self._own = self._live = None

    def step_ended(self, step: SpanStep) -> bool:
        verdict = step.verdict
        assert verdict is not None
        if self._is_gone:
            is_shown = self._shows_failure or not shows_as_error(verdict)
            if not is_shown and not self._can_wait:
                guard.warn_once(
                    "truespan: a span had been exported before its failure was known. To amend such spans, "
                    "use truespan.configure(), or DelegationSpanProcessor(your_processor)"
                )
            return is_shown
        if self.is_held:
            if step is not self.step or not self._waits_for_wrapper():
                self.release()
        elif verdict.forced:
            self.end_for_owner(verdict, step.end_ns)
        return True

    def end_for_owner(self, verdict: Verdict, time_ns: int) -> None:
        """End the live span: in place beside other processors, or else as a copy."""
        with _lock.held:
            entry = self._entry
            if entry is None or (span := entry.span) is None or self._is_being_ended:
                return
            self._is_being_ended, self._outlets = True, entry.outlets
            if self._can_wait:
                self._is_gone, self._entry = True, None
        time_ns = max(time_ns, span.start_time or 0)
        if self._can_wait:
            copy = self._amended(copy_of(span, end_time=time_ns), verdict)
            for outlet in self._outlets:
                outlet.send_forced(copy)
            entry.close()
        elif span.end_time is None:
            with guard.Guard("a span processor or exporter", guard.foreign_error):
                end_span(span, verdict, time_ns)

    def move_to(self, step: TrackedStep) -> None:
        self.step = step
        if self._entry is not None:
            self._entry.step = step

    def repeat(self, step: TrackedStep) -> None:
        self.repeats = step

    def disown(self) -> None:
        self._is_gone, self._ended = True, None

    @property
    def _can_wait(self) -> bool:
        return all(map(_wraps, self._outlets))

    @property
    def _wrapper(self) -> TrackedStep | None:
        """The agent whose second span this is."""
        return self.repeats if self.repeats is not None and self.repeats.kind in AGENTS else None

    def _tell_step(self, record: SpanRecord, entry: OpenSpan) -> Verdict | None:
        step, own = self.step, None
        role = role_of(record.attributes, record.scope, record.name)
        ends_step = step.writes is Writes.NEVER and step.verdict is None
        if ends_step and not self.is_identified:
            identify(step, record, role)
            if step.kind is Kind.DELEGATION:
                note_delegation(step)
        if step.verdict is None:
            own = step.reported or own_verdict(
                record, role, entry.parent and entry.parent.span, entry.in_flight
            )
            own = self._own = ambient.as_the_reader_sees(own)
        if self.repeats is not None and self.repeats.kind is Kind.MODEL and has_usage(record.attributes):
            self.repeats.has_tokens_beneath = True
        if not ends_step or own is None:
            return None
        if own.is_error and (wrapper := self._wrapper) is not None and wrapper.writes is Writes.NEVER:
            wrapper.gave_up(own)
        return own

    def _waits_for_wrapper(self) -> bool:
        """An agent and its workflow are one step, so the agent's span waits to learn if that fails."""
        wrapper, verdict = self._wrapper, self.step.verdict
        if wrapper is None or not (spans := wrapper.observed) or (verdict and verdict.failed):
            return False
        with _lock.held:
            if wrapper.registry is not None and self not in wrapper.observed:
                held = (each for each in wrapper.observed[1:] if each.is_held)
                wrapper.observed = (spans[0], *held, self)
            return wrapper.registry is not None

    def _hold(self) -> None:
        with _lock.held:
            span, outlets = self._ended, self._waiting
            if span is None:
                return
            for outlet in outlets:
                outlet.held[self] = time.monotonic() + _HOLD_SECONDS
        for outlet in outlets:
            outlet.release_within(_HOLD_SECONDS)
            if outlet.on_held is not None:
                outlet.on_held(provisional(span, self.step, self._own))

    def _amended(self, span: ReadableSpan, verdict: Verdict | None) -> ReadableSpan:
        """A fault of ours in amending loses neither the span nor its redaction."""
        span, step = redacted(span), self.step
        with _amending:
            if verdict is not None:
                self._shows_failure = shows_as_error(verdict)
                # A request that is released for a later one is not its step's span.
                is_the_steps = step.verdict is not None or not self._can_wait
                own = None if step.reported else self._own
                return amended(span, step, verdict, own, is_the_steps=is_the_steps)
        return span
