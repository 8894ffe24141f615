"""Another library's span that stands for a step: what it tells the ledger, and when its copy goes out.

    open   its owner has not ended it; after a cancellation, the owner has a short while to do so
    held   ended, and waiting briefly for its step's verdict
    gone   passed on, once

The step's outcome comes from an integration that saw the call, or else from the span; see `reading`.
"""

from __future__ import annotations

import time
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from ..conventions import attributes as attr
from ..conventions.dialects import role_of
from ..conventions.recognition import Identity, failed_calls_in, identity_of
from ..conventions.span_record import SpanRecord, to_record
from ..core import guard
from ..core.forks import ForkSafeLock
from ..core.outcomes import AGENTS, Kind, Outcome, Verdict, shows_as_error
from ..runtime import ambient
from ..runtime.sampling import was_dropped
from ..runtime.step import TrackedStep
from ..runtime.tracker import note_delegation
from ..spans.copies import copy_of
from ..spans.step import JOURNALS, TAG, SpanStep, Writes
from . import rounds
from .amending import amended, cleaned, has_usage, provisional
from .identities import assume_answer, identify, is_watched
from .outlet import Outlet
from .reading import own_verdict

_HOLD_SECONDS = 2.0

_lock = ForkSafeLock()
_reviewing = guard.Guard("reviewing a step")
_amending = guard.Guard("amending a span")


class ObservedSpan:
    # The step that this span shows a second time, such as an agent inside its workflow.
    repeats: TrackedStep | None = None
    # Whether an integration has said what the span is, so that its attributes are not asked.
    is_identified = False
    is_open = True
    # While it is held: the span as it ended, and what that says.
    _ended: ReadableSpan | None = None
    _own: Verdict | None = None
    _is_gone = _shows_failure = False

    def __init__(self, span: Any, outlet: Outlet, step: TrackedStep, identity: Identity) -> None:
        self.step = step
        # What the span said as it started.
        self.identity = identity
        self.span_context = span.context
        # Kept until the span is gone, since the journal forgets a span whose live object is collected.
        self._live = span
        self._outlet = outlet

    @property
    def is_held(self) -> bool:
        return self._ended is not None

    def read(self, span: ReadableSpan, parent: Any, in_flight: BaseException | None) -> Verdict | None:
        """Take the owner's end. Returns the verdict to end the step with, if this span ends it.

        `parent` is the open span above, and `in_flight` the exception that was being handled at the start.
        """
        with _lock.held:
            was_open, self.is_open = self.is_open, False
            if was_open:
                self._ended = span
        if was_open:
            return self._tell_step(to_record(span), parent, in_flight)
        self._outlet.send(self._amended(span, self.step.verdict))  # the owner has overtaken a forced end
        return None

    def settle(self) -> None:
        """After `read`, and the step's end if there was one: pass the span on, or hold it."""
        if self._is_gone:
            return
        if self.step.registry is not None or self._waits_for_wrapper():
            self._hold()
        else:
            self.release()

    def release(self) -> None:
        """Stop waiting. Pass the span on if it is still here, and it or its step has ended."""
        if self.is_open and self in self._outlet.held and self.step.verdict is not None:
            self.end_for_owner(self.step.verdict, self.step.end_ns)
        with _lock.held:
            self._outlet.held.pop(self, None)
            span = self._ended
            if span is None:
                return
            self._is_gone, self._ended = True, None
        verdict, wrapper = self.step.verdict or self._own, self._wrapper
        if wrapper is not None and wrapper.span is None and wrapper.verdict:
            verdict = wrapper.verdict
        self._outlet.send(self._amended(span, verdict))
        self._own = self._live = None

    def step_ended(self, step: SpanStep) -> bool:
        verdict = step.verdict
        assert verdict is not None
        if self._is_gone:
            return self._shows_failure or not shows_as_error(verdict)
        if self.is_held:
            if step is not self.step or not self._waits_for_wrapper():
                self.release()
        elif verdict.forced:
            self.end_for_owner(verdict, step.end_ns)
        elif verdict.outcome is Outcome.CANCELLED and step is self.step:
            self._wait()  # an owner that catches only `Exception` never ends it
        return True

    def end_for_owner(self, verdict: Verdict, time_ns: int) -> None:
        """Pass on an ended copy of the live span, which its owner can go on using."""
        with _lock.held:
            if not self.is_open:
                return
            span, self._live = self._live, None
            self._is_gone, self.is_open = True, False
            self._outlet.held.pop(self, None)
        ended = copy_of(span, end_time=max(time_ns, span.start_time or 0))
        self._outlet.send_forced(self._amended(ended, verdict))

    def move_to(self, step: TrackedStep) -> None:
        self.step = step
        if (span := self._live) is not None:
            getattr(span, TAG).step = step

    def repeat(self, step: TrackedStep) -> None:
        self.repeats = step

    def drop(self) -> None:
        with _lock.held:
            span = self._live
            self._live = self._ended = self._own = None
            self._is_gone, self.is_open = True, False
            self._outlet.held.pop(self, None)
        if span is not None:
            self._outlet.drop(span)

    @property
    def _wrapper(self) -> TrackedStep | None:
        """The agent whose second span this is."""
        return self.repeats if self.repeats is not None and self.repeats.kind in AGENTS else None

    def _tell_step(self, record: SpanRecord, parent: Any, in_flight: BaseException | None) -> Verdict | None:
        step, own = self.step, None
        role = role_of(record.attributes, record.scope, record.name)
        identity = identity_of(record, role or Kind.PLUMBING)
        ends_step = step.borrowed.writes is Writes.NEVER and step.verdict is None
        if ends_step and not self.is_identified:
            identify(step, record, identity)
            if step.kind is Kind.DELEGATION:
                note_delegation(step)
        if ends_step and not is_watched(record.scope):
            assume_answer(step)
        if step.verdict is None:
            own = step.reported or own_verdict(record, identity, parent, in_flight)
            if ends_step and not step.borrowed.is_shadowed:
                own = rounds.ending(step, identity, failed_calls_in(record), own)
            if step.review is not None and (reviewed := _reviewing.call(step.review, own) or own) != own:
                own = step.reported = reviewed
            own = self._own = ambient.as_the_reader_sees(own)
        if self.repeats is not None and self.repeats.kind is Kind.MODEL and has_usage(record.attributes):
            self.repeats.borrow().has_tokens_beneath = True
        if self.repeats is not None and step.has_delegated and not self.repeats.attribute(attr.TARGET):
            self.repeats.has_delegated = True
            self.repeats.hands_to(step.attribute(attr.TARGET))
        if not ends_step or own is None:
            return None
        if (
            own.is_error
            and (wrapper := self._wrapper) is not None
            and wrapper.borrowed.writes is Writes.NEVER
        ):
            wrapper.gave_up(own)
        return own

    def _waits_for_wrapper(self) -> bool:
        """An agent and its workflow are one step, so the agent's span waits to learn if that fails."""
        wrapper, verdict = self._wrapper, self.step.verdict
        if wrapper is None or not (spans := wrapper.borrowed.spans) or (verdict and verdict.failed):
            return False
        with _lock.held:
            if wrapper.registry is not None and self not in wrapper.borrowed.spans:
                held = (each for each in wrapper.borrowed.spans[1:] if each.is_held)
                wrapper.borrow().spans = (spans[0], *held, self)
            return wrapper.registry is not None

    def _wait(self) -> None:
        """Have `release` called in a short while, or at a flush."""
        with _lock.held:
            if self._is_gone:
                return
            self._outlet.held[self] = time.monotonic() + _HOLD_SECONDS
        self._outlet.release_within(_HOLD_SECONDS)

    def _hold(self) -> None:
        if (span := self._ended) is None:
            return
        self._wait()
        # A kill would otherwise recover the span as one that died.
        for journal in list(JOURNALS) if span.context.trace_flags.sampled else ():
            journal.on_held(provisional(span, self.step, self._own))

    def _amended(self, span: ReadableSpan, verdict: Verdict | None) -> ReadableSpan:
        """A fault of ours in amending loses neither the span nor its redaction."""
        self._shows_failure = verdict is not None and shows_as_error(verdict)
        if was_dropped(span):
            return span
        span, step = cleaned(span), self.step
        with _amending:
            if verdict is not None:
                own = None if step.reported else self._own
                # After a retry, only the last request's span gets the step's attributes.
                return amended(span, step, verdict, own, is_the_steps=step.verdict is not None)
        return span
