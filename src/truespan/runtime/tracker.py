"""What every source of steps talks to: a ledger, joined to a clock, the ambient context and the writer.

The rules for a tool's target, for a delegation whose agent never started, and for answers apply here, so
they hold for live runs, recorded streams and other libraries' spans alike.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, StatusCode, TracerProvider

from ..conventions import attributes as attr
from ..core import answers, timer
from ..core.content import captured
from ..core.forks import after_fork
from ..core.hooks import SUPPRESSED
from ..core.ledger import MAX_AGE_SECONDS, Ledger
from ..core.outcomes import AGENTS, UNKNOWN, Kind, Outcome, Verdict, failure, inherited
from ..core.results import reads_as_failure
from ..core.steps import Attributes, Listener
from ..core.text import name_of
from ..spans.step import Writes
from ..spans.writer import SpanWriter
from . import ambient, history
from .metrics import Metrics
from .step import History, TrackedStep
from .still_running import StillRunning

# How long a cancelled step waits for its cause. A dying run unwinds in milliseconds.
HOLD_SECONDS = 0.5
_SWEEP_SECONDS = 60.0
_ASKS_FOR_TOOLS = ("tool_call", "tool_calls", "tool_use", "function_call")
_INHERITED = (attr.CONVERSATION_ID, attr.USER_ID)


class Tracker:
    """With a `clock`, the steps are recorded ones: wall time neither releases nor expires them."""

    def __init__(
        self, provider: TracerProvider | None = None, clock: Callable[[], int] | None = None
    ) -> None:
        self.ledger = Ledger()
        self.writer = SpanWriter(provider)
        self.now = clock or time.time_ns
        # They hear of every step, in this order, and before any turn does.
        self.listeners: tuple[Listener, ...] = (history.HistoryKeeper(), self.writer)
        self._is_live = clock is None
        # A durable engine's integration says when it runs a workflow again.
        self.is_replaying: Callable[[], bool] | None = None
        if self._is_live:
            self.listeners += Metrics(), StillRunning(self.ledger, self.writer)
        self._stop_sweeping()
        after_fork(self._stop_sweeping)

    def start(
        self,
        kind: Kind | None,
        name: object,
        parent: TrackedStep | None = None,
        attributes: Attributes | None = None,
        input: object = None,
        *,
        time_ns: int | None = None,
        context: Context | None = None,
        writes: Writes = Writes.ALWAYS,
        links: tuple[Link, ...] = (),
    ) -> TrackedStep:
        """Start a step under `parent`, or under the ambient step where that is nearer.

        A `kind` of None is an agent: a run if it is outermost, else a delegation. `input` is the raw value,
        but a model's is its captured messages. A `context` stands in for the current one.
        """
        if context is None:
            context = ambient.CONTEXT.get()
        inside = ambient.current_step(context)
        while inside is not None and inside.borrowed.is_shadowed:
            inside = inside.parent
        if inside is not parent:
            if parent is None or (inside is not None and inside.is_within(parent)):
                parent = inside
            elif (anchor := parent.anchor()) is not None:
                context = trace.set_span_in_context(anchor, context)
        if (
            parent is not None
            and parent.borrowed.span
            and ambient.step_of(context.get(ambient.SPAN)) is not parent
        ):
            context = trace.set_span_in_context(
                parent.borrowed.span, context
            )  # its library left it not current
        step = self.new_step(kind or agent_kind(parent), name, parent, attributes or {}, time_ns)
        step.context = context
        if step.kind is Kind.MODEL and type(input) is str:
            step.input = input
        elif input is not None:
            step.input, step.task = captured(input), input
        if writes is not Writes.ALWAYS:
            step.borrow().writes = writes
        if links:
            step.links = links
        if context.get(SUPPRESSED) or (parent is not None and not parent.listeners):
            step.listeners = step.watchers = ()
            step.is_counted = False
        self.begin(step)
        return step

    def new_step(
        self,
        kind: Kind,
        name: object,
        parent: TrackedStep | None,
        attributes: Attributes,
        time_ns: int | None,
    ) -> TrackedStep:
        """A step that has not begun."""
        start_ns = self.now() if time_ns is None else time_ns
        step = TrackedStep(kind, name_of(name), parent, start_ns, self.listeners, attributes)
        step.tracker = self
        if attributes.get(attr.DETACHED):
            step.detached = True
        watchers = ambient.watchers.get()
        if parent is not None:
            step.caller = parent.name if parent.kind in AGENTS else parent.caller
            for key in _INHERITED:
                if (value := parent.attribute(key)) is not None and attributes.get(key) is None:
                    attributes[key] = value
            if watchers != parent.watchers:
                # A long-lived task keeps the turn in which it was made, and then serves later ones.
                watching = (each for each in watchers if each.is_watching)
                watchers = tuple(dict.fromkeys((*watching, *parent.watchers)))
            if watchers and (kind is Kind.RUN or _is_over(parent)):
                # Or a job that schedules its next run from inside a turn would fill that turn for ever.
                watchers = tuple(each for each in watchers if each.is_watching)
        if watchers:
            step.watchers = watchers
            step.listeners += watchers
        if parent is not None and not _is_over(parent):
            step.history = parent.history
        else:
            step.history = watchers[0].history if watchers else History()
        return step

    def begin(self, step: TrackedStep) -> None:
        if step.kind is Kind.DELEGATION:
            note_delegation(step)
        elif step.kind is Kind.MODEL:
            (step.owner() or step.history).last_reply_id = step.id
        elif step.kind is Kind.TOOL:
            owner = step.owner()
            step.reply_id = (owner or step.history).last_reply_id
            if owner is not None and owner.is_loop:
                owner.result = None
        self.ledger.start(step)
        if self._is_live and not self._sweeping:
            self._sweep_later()

    def finish(self, step: TrackedStep, verdict: Verdict, time_ns: int | None = None) -> None:
        if (expected := step.expected) is not None:
            verdict, time_ns = expected if verdict.forced else (verdict, time_ns or expected[1])
        if time_ns is None:
            time_ns = self.now()
        try:
            if step.verdict is None and self.is_replaying is not None and self.is_replaying():
                for each in (step, *step.open_descendants()):
                    each.is_replayed = True
            if step.children and step.verdict is None:
                _settle(step.children if inherited(verdict) is None else step.open_descendants())
            if step.verdict is None and not verdict.forced:
                verdict = self._judged(step, verdict, time_ns)
        finally:
            if self.ledger.finish(step, verdict, time_ns) and self._is_live:
                timer.call_later(HOLD_SECONDS, partial(self.release, step))

    def release(self, step: TrackedStep) -> None:
        self.ledger.release(step)

    def close(self, verdict: Verdict) -> None:
        """End every open step with this verdict."""
        _settle(self.ledger.oldest())
        self.ledger.close(verdict, self.now())

    def infer_delegation(
        self, target: object, parent: TrackedStep, verdict: Verdict, time_ns: int | None = None
    ) -> None:
        """A delegation has its span also when its agent never started. `time_ns` is when it was asked for."""
        if parent.kind is Kind.TOOL and parent.context is not None and not parent.borrowed.spans:
            self.writer.start_span(parent)  # its span would come at its end, too late to be a parent
        # An empty context, because whatever reveals the failure may run inside some other step.
        attributes = {attr.INFERRED: True}
        step = self.start(Kind.DELEGATION, target, parent, attributes, time_ns=time_ns, context=Context())
        step.finish(verdict, parent.end_ns or None)

    def _judged(self, step: TrackedStep, verdict: Verdict, time_ns: int) -> Verdict:
        if verdict.outcome is Outcome.SUCCESS:
            # Code inside the step may have marked the current span itself.
            status = getattr(step.span, "status", None)
            if status is not None and status.status_code is StatusCode.ERROR:
                verdict = failure(status.description)
        else:
            verdict = ambient.as_the_reader_sees(verdict)
        if verdict.outcome is Outcome.SUCCESS and step.kind in AGENTS and step.unanswered is None:
            step.unanswered = _missing_answer(step)
        verdict = answers.apply(step, verdict, time_ns)
        if verdict.outcome is Outcome.SUCCESS and step.is_counted:
            _note_evidence(step)
        if verdict.outcome is Outcome.SUCCESS and step.kind in step.unseen:
            verdict = UNKNOWN
        if step.task is not None:
            step.number_task(verdict)
        is_failed_tool = step.kind is Kind.TOOL and verdict.failed and step.is_counted
        if is_failed_tool and not step.has_delegated and (target := step.attribute(attr.TARGET)):
            self.infer_delegation(target, step, verdict, time_ns)
        return verdict

    def _stop_sweeping(self) -> None:
        self._sweeping = False

    def _sweep_later(self) -> None:
        self._sweeping = True
        timer.call_weakly(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self._sweeping = False
        now = self.now()
        self.ledger.expire(now - int(MAX_AGE_SECONDS * 1e9), now)
        if len(self.ledger):
            self._sweep_later()


def _settle(parents_first: Iterable[Any]) -> None:
    for step in reversed(list(parents_first)):
        step.settle()


def _missing_answer(agent: TrackedStep) -> Verdict | None:
    """The verdict of an agent that returned with no answer, and for no cause that its integration knew."""
    if agent.is_loop:
        return answers.NO_ANSWER if agent.result is None else None
    if not (agent.failed_steps or agent.holds_cancelled):
        return None
    texts = list(agent.result.values()) if type(agent.result) is dict else []
    outputs = (agent.result, *(each for each in texts if type(each) is str))
    cause = history.unrecovered_failure(agent) if any(map(reads_as_failure, outputs)) else None
    return None if cause is None else Verdict(Outcome.ERROR, cause.reason, cause.error_type)


def _note_evidence(step: TrackedStep) -> None:
    """Tell an agent loop what a successful step in it says of its answer."""
    if (loop := step.owner()) is None or not loop.is_loop or loop.verdict is not None:
        return
    if step.kind is Kind.MODEL and not step.is_side_call:
        reasons = step.attribute(attr.FINISH_REASONS) or ()
        # A model may choose to end a run in silence, but a sub-agent's caller then has nothing.
        is_missing = step.output_size == 0 and (not reasons or loop.kind is Kind.DELEGATION)
        loop.result = None if is_missing or any(each in _ASKS_FOR_TOOLS for each in reasons) else True
    elif step.kind is Kind.DELEGATION or step.attribute(attr.TRANSFER_MODE) == attr.PASS_CONTROL:
        loop.result = True


def agent_kind(parent: TrackedStep | None, *, under_chains: bool = False) -> Kind:
    """An agent is a delegation if it works inside another step. Another library's chain may yet prove one."""
    while (
        parent is not None
        and parent.kind is Kind.PLUMBING
        and not (under_chains and parent.borrowed.may_be_run)
    ):
        parent = parent.parent
    return Kind.RUN if parent is None else Kind.DELEGATION


def note_delegation(agent: TrackedStep) -> None:
    """The tool in which an agent starts hands work to that agent."""
    tool = agent.owner()
    if tool is None or tool.kind is not Kind.TOOL or not agent.is_counted:
        return
    tool.has_delegated = True
    if not tool.attribute(attr.TARGET):
        tool.hands_to(agent.name)
    if not tool.attribute(attr.TRANSFER_MODE) and not agent.attribute(attr.INFERRED):
        tool.describe({attr.TRANSFER_MODE: attr.PASS_CONTROL if agent.detached else attr.RETURN_TO_CALLER})


def _is_over(step: TrackedStep | None) -> bool:
    while step is not None and step.registry is None:
        step = step.parent
    return step is None


# The steps of this process.
live = Tracker()
