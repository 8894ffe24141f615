"""Another library's span that stands for a step: what it tells the ledger, and when its copy goes out.

    open   its owner has not ended it
    held   ended, and waiting briefly for its step's verdict; only behind processors that wrap
    gone   passed on, once

The step's outcome comes from an integration that saw the call; else from the span's status and evidence;
else from a cancellation that is in flight as the span ends and was not when it started.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, Protocol

from opentelemetry.sdk.trace import ReadableSpan

from ..conventions.control_flow import outcome_of_exception, verdict_of_exception
from ..conventions.dialects import Role, dialect_of, is_workflow, role_of
from ..conventions.evidence import verdict_of_span, verdict_without_evidence
from ..conventions.span_record import SpanRecord, record_of
from ..conventions.verdicts import verdict_of_cut_off
from ..core import guard, timer
from ..core.forks import ForkSafeLock
from ..core.outcomes import AGENTS, ForcedEnd, Kind, Outcome, Verdict, lost, shows_as_error
from ..runtime import ambient
from ..runtime.step import TrackedStep
from ..runtime.tracker import note_delegation
from ..spans.copies import copy_of
from ..spans.ending import end_span
from ..spans.step import SpanStep, Writes
from .amending import amended, has_usage
from .identities import identify

_HOLD_SECONDS = 2.0


class Outlet(Protocol):
    """A processor of ours."""

    # Whether it stands in front of the exporters, and so can hold a span back or send a copy.
    wraps: bool

    def send(self, copy: ReadableSpan, ended: ReadableSpan | None) -> None:
        """Pass on the copy of an ended span; with None, of a live one whose own end is to be kept back."""


class Entry(Protocol):
    span: Any
    parent: Any
    step: Any
    outlets: tuple[Outlet, ...]
    in_flight: BaseException | None

    def beneath(self) -> Iterator[Any]: ...

    def close(self) -> None: ...


_lock = ForkSafeLock()


class ObservedSpan:
    # The step that this span shows a second time, such as an agent inside its workflow.
    repeats: TrackedStep | None = None
    # Whether an integration has said what the span is, so that its attributes are not asked.
    is_identified = False
    _ended: ReadableSpan | None = None
    # What the span itself says, once it has ended.
    _own: Verdict | None = None
    _copy: ReadableSpan | None = None
    _is_gone = _shows_failure = _is_being_ended = False
    _waiting: tuple[Outlet, ...] = ()

    def __init__(self, entry: Entry, step: TrackedStep, record: SpanRecord) -> None:
        self.step = step
        self.scope = record.scope
        self.span_context = entry.span.context
        self.is_workflow = is_workflow(record.attributes, record.name)
        self._entry: Entry | None = entry
        self._outlets = entry.outlets

    @property
    def is_open(self) -> bool:
        return self._ended is None and not self._is_gone

    @property
    def is_held(self) -> bool:
        return self._ended is not None

    def read(self, span: ReadableSpan, outlet: Outlet) -> Verdict | None:
        """Take the owner's end. Returns the verdict to end the step with, if this span ends it."""
        with _lock.held:
            entry, is_first = self._entry, self.is_open
            if is_first:
                self._ended, self._entry = span, None
            if not self._is_gone:
                self._waiting += (outlet,)
        if not is_first or entry is None:
            if self._is_gone:
                outlet.send(self._copy or span, span)
            return None
        self._outlets = entry.outlets
        step, record = self.step, record_of(span)
        role = role_of(record.attributes, record.scope, record.name)
        ends_step = step.writes is Writes.NEVER and step.verdict is None
        if ends_step and not self.is_identified:
            identify(step, record, role)
            if step.kind is Kind.DELEGATION:
                note_delegation(step)
        if step.verdict is None:
            self._own = ambient.as_the_reader_sees(step.reported or _verdict(record, role, entry))
        if self.repeats is not None and self.repeats.kind is Kind.MODEL and has_usage(record.attributes):
            self.repeats.has_tokens_beneath = True
        if not ends_step or self._own is None:
            return None
        if (
            self._own.is_error
            and self.repeats
            and self.repeats.kind in AGENTS
            and self.repeats.writes is Writes.NEVER
        ):
            self.repeats.gave_up(self._own)
        if step.kind in AGENTS:
            self._end_leaked(entry)
        return self._own

    def settle(self) -> None:
        """After `read`, and the step's end if there was one: pass the span on, or hold it."""
        if self._is_gone:
            return
        if self.step.registry is None and not self._waits_for_wrapper():
            self._send()
        elif all(outlet.wraps for outlet in self._outlets):
            timer.call_weakly(_HOLD_SECONDS, self.release)
        else:
            self._send()

    def step_ended(self, step: SpanStep) -> bool:
        verdict = step.verdict
        assert verdict is not None
        if self._is_gone:
            if (
                shows_as_error(verdict)
                and not self._shows_failure
                and not all(o.wraps for o in self._outlets)
            ):
                guard.warn_once(
                    "truespan: a span had been exported before its failure was known. To amend such spans, "
                    "use truespan.configure(), or DelegationSpanProcessor(your_processor)"
                )
            return self._shows_failure or not shows_as_error(verdict)
        if self._ended is not None:
            if step is not self.step or not self._waits_for_wrapper():
                self._send()
        elif verdict.forced:
            self.end_for_owner(verdict, step.end_ns)
        return True

    def move_to(self, step: TrackedStep) -> None:
        self.step = step
        if self._entry is not None:
            self._entry.step = step

    def repeat(self, step: TrackedStep) -> None:
        self.repeats = step

    def release(self) -> None:
        if self._ended is not None:
            self._send()

    def end_for_owner(self, verdict: Verdict, time_ns: int) -> None:
        """End the live span: in place beside other processors, or else as a copy."""
        with _lock.held:
            entry = self._entry
            if entry is None or entry.span is None or self._is_being_ended:
                return
            span, self._is_being_ended = entry.span, True
            as_copy = all(outlet.wraps for outlet in entry.outlets)
            if as_copy:
                self._is_gone, self._entry = True, None
        time_ns = max(time_ns, span.start_time or 0)
        if not as_copy:
            if span.end_time is None:
                with guard.Guard("a span processor or exporter", guard.foreign_error):
                    end_span(span, verdict, time_ns)
            return
        self._shows_failure = shows_as_error(verdict)
        copy = amended(copy_of(span, end_time=time_ns), self.step, verdict, None)
        for outlet in entry.outlets:
            outlet.send(copy, None)
        entry.close()

    def _waits_for_wrapper(self) -> bool:
        """An agent and its workflow are one step, so the agent's span waits to learn if that fails."""
        wrapper, verdict = self.repeats, self.step.verdict
        if (
            wrapper is None
            or wrapper.kind not in AGENTS
            or not wrapper.observed
            or (verdict and verdict.failed)
        ):
            return False
        with _lock.held:
            if wrapper.registry is not None and self not in wrapper.observed:
                held = (each for each in wrapper.observed[1:] if each.is_held)
                wrapper.observed = (wrapper.observed[0], *held, self)
            return wrapper.registry is not None

    def _send(self) -> None:
        with _lock.held:
            span, outlets = self._ended, self._waiting
            if self._is_gone or span is None:
                return
            self._is_gone, self._ended, self._waiting = True, None, ()
        step, wrapper = self.step, self.repeats
        verdict = step.verdict or self._own
        if wrapper is not None and wrapper.kind in AGENTS and wrapper.span is None and wrapper.verdict:
            verdict = wrapper.verdict
        copy = span
        with guard.Guard("amending a span"):
            if verdict is not None:
                self._shows_failure = shows_as_error(verdict)
                # A request that is released for a later one is not its step's span.
                is_the_steps = step.verdict is not None or not all(each.wraps for each in self._outlets)
                own = None if step.reported else self._own
                copy = amended(span, step, verdict, own, is_the_steps=is_the_steps)
        self._own = None
        if len(self._outlets) > len(outlets):
            self._copy = copy
        for outlet in outlets:
            outlet.send(copy, span)

    def _end_leaked(self, entry: Entry) -> None:
        leaks = dialect_of(self.scope).leaks
        for each in reversed(list(entry.beneath())) if leaks else ():
            observed = each.observed
            is_leaked = observed is not None and observed.scope == self.scope and observed.step.kind in leaks
            if (
                is_leaked
                and observed.step.owner() is self.step
                and self._own
                and self._own.outcome in _LETS_RUN
            ):
                observed.step.finish(lost(ForcedEnd.PARENT_ENDED))


_LETS_RUN = (Outcome.SUCCESS, Outcome.UNKNOWN)


def _verdict(span: SpanRecord, role: Role | None, entry: Entry) -> Verdict:
    dialect, above = dialect_of(span.scope), entry.parent and entry.parent.span
    if (
        dialect.cuts_children
        and above is not None
        and (cut_off := verdict_of_cut_off(span, record_of(above)))
    ):
        return cut_off
    return shown_verdict(span, role, entry.in_flight) or verdict_without_evidence(span, role)


def shown_verdict(span: SpanRecord, role: Role | None, earlier: BaseException | None) -> Verdict | None:
    """By a span's status and evidence, or else by an exception that is in flight now and was not earlier."""
    if (verdict := verdict_of_span(span, role)) is not None:
        return verdict
    passing, dialect = sys.exc_info()[1], dialect_of(span.scope)
    if passing is not None and passing is not earlier and (span.status != "OK" or dialect.ok_when_cancelled):
        is_group = hasattr(passing, "exceptions") and not isinstance(passing, Exception)
        if is_group or outcome_of_exception(passing) is not Outcome.ERROR:
            return verdict_of_exception(passing)
    return None
