"""A step as an integration handles it. No integration writes to a span."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ..conventions import attributes as attr
from ..conventions.control_flow import verdict_of_exception
from ..conventions.replies import Reply
from ..core import answers, guard, settings
from ..core.content import Message, captured, captured_messages
from ..core.error_types import BUDGET_EXHAUSTED
from ..core.outcomes import AGENTS, CONTAINERS, SUCCESS, Kind, Outcome, Verdict, failure
from ..core.results import verdict_of_result
from ..core.rows import Row
from ..core.tasks import Tasks, is_malformed
from ..core.text import name_of
from ..core.values import is_a, size_of
from ..spans.step import SpanStep, Writes
from ..spans.step_attributes import input_attributes


class Keeper(Protocol):
    """The part of a `Tracker` that its steps use."""

    def now(self) -> int: ...

    def finish(self, step: TrackedStep, verdict: Verdict, time_ns: int | None = None) -> None: ...

    def release(self, step: TrackedStep) -> None: ...


class History:
    """What the steps of one turn, or of one outermost run, know of each other."""

    def __init__(self) -> None:
        self.tasks = Tasks()
        # Whether any of its runs keeps rows; see `history`.
        self.has_rows = False
        # The last model step that is in no other step.
        self.last_reply_id: str | None = None


class TrackedStep(SpanStep):
    parent: TrackedStep | None
    holder: TrackedStep | None
    children: dict[TrackedStep, None]  # type: ignore[assignment]
    tracker: Keeper
    # The turns that hear of this step, and so of its descendants.
    watchers: tuple[Any, ...] = ()
    # Until the step ends: its input as it was given, which tells a retry from other work. None is not known.
    task: object = None
    history: History
    # For a tool: the model step that asked for it. For any step: the last model step in it.
    reply_id: str | None = None
    last_reply_id: str | None = None
    # It ended while a durable engine ran its workflow again, and is neither exported nor measured.
    is_replayed = False
    # For a tool: whether an agent has started on the work that it hands over.
    has_delegated = False
    # For an observed step: what an integration saw, which outranks the span.
    reported: Verdict | None = None
    # For an observed step: called as its span ends, with the verdict that it would get.
    review: Callable[[Verdict], Verdict] | None = None
    # For an agent: it does nothing but pass its work to one in another process.
    is_proxy = False
    # An open step that waits for a person has not hung.
    waits_for_person = False
    # The kinds of step whose failures its integration cannot see on this version of the framework.
    unseen: frozenset[Kind] = frozenset()

    # For a run in which something went wrong: the rows of the steps beneath it, by their ids.
    rows: dict[str, Row] | None = None

    def describe(self, attributes: Mapping[str, Any]) -> None:
        """Add attributes, such as usage. On another library's span, its own values stay."""
        self.end_attributes.update(attributes)

    def hands_to(self, target: object, mode: str | None = None) -> None:
        """Name the agent that a tool gives work to. If the tool fails first, that is a failed delegation."""
        self.end_attributes[attr.TARGET] = target
        if mode is not None:
            self.end_attributes[attr.TRANSFER_MODE] = mode

    def keeps_content(self) -> bool:
        """Whether capture is on, and a backend or a turn may show this step's content."""
        if not settings.current.capture_content:
            return False
        span = self.span
        if span is None or self.watchers or span.is_recording():
            return True
        return span.get_span_context().trace_flags.sampled

    def set_input(self, value: object) -> None:
        """For an input that is known only after the step's start."""
        self.task = value
        if (text := captured(value)) is not None:
            self.input = text
            self.end_attributes.update(input_attributes(self))

    def number_task(self, verdict: Verdict) -> None:
        """Record which earlier failure this step repeats, and forget its input."""
        task, self.task = self.task, None
        is_tool = self.kind is Kind.TOOL
        failed = verdict.outcome not in (Outcome.SUCCESS, Outcome.INTERRUPTED)
        if not self.is_counted or self.kind in CONTAINERS or self.kind is Kind.MODEL:
            return
        if failed and is_tool and not self.has_delegated and is_malformed(verdict):
            return
        # A tool can succeed although the agent that it ran has failed.
        failed = failed or self.failed_delegations > 0 or self.holds_cancelled
        if (number := self.history.tasks.number((is_tool, self.name), task, failed=failed)) is not None:
            self.end_attributes[attr.TASK] = number

    def set_output(self, value: object) -> None:
        """Measure the output, and keep it if capture is on."""
        if value is not None:
            if self.kind in AGENTS and self.verdict is None and not _is_blank(value):
                self.result = value
            try:
                self.output_size = len(value) if type(value) is str else size_of(value)
                if self.keeps_content():
                    self.output = captured(value)
            except Exception as error:
                guard.foreign_error("a step's output", error)

    def set_reply(self, reply: Message, finish_reason: str | None) -> None:
        """Keep a model's reply. Ask `keeps_content` before making it."""
        finish_reason = finish_reason or ("tool_call" if reply.tool_calls else "stop")
        self.output = captured_messages([reply._replace(role="assistant", finish_reason=finish_reason)])

    def replied(self, reply: Reply, verdict: Verdict = SUCCESS) -> Verdict:
        """End a model call with its usage, stop reason and output.

        Returns the verdict, which is the one given unless the reply is unusable.
        """
        verdict = reply.unusable() or verdict
        try:
            self.end_attributes.update(reply.attributes)
            if reply.finish_reason:
                self.end_attributes[attr.FINISH_REASONS] = (reply.finish_reason,)
            self.output_size = len(reply.text)
            if self.keeps_content():
                said = Message("assistant", reply.text, reply.tool_calls, parts=reply.parts)
                self.set_reply(said, reply.finish_reason)
        finally:
            self._conclude(verdict)
        return verdict

    def chunk_arrived(self) -> None:
        """A model's reply is streamed. Only the first call counts."""
        if attr.TIME_TO_FIRST_CHUNK not in self.end_attributes:
            seconds = (self.tracker.now() - self.start_ns) / 1e9
            self.describe({attr.TIME_TO_FIRST_CHUNK: seconds, attr.REQUEST_PREFIX + "stream": True})

    def returned(self, value: object = None) -> None:
        """End with a result. A tool's is read for signs of failure."""
        self.set_output(value)
        self._conclude(verdict_of_result(self.name, value) if self.kind is Kind.TOOL else SUCCESS)

    def raised(self, error: BaseException) -> None:
        """End with an exception, which may be control flow."""
        self._conclude(verdict_of_exception(error))

    def _conclude(self, verdict: Verdict) -> None:
        """An observed step ends with its span, which may know more than that the call returned."""
        if self.borrowed.writes is not Writes.NEVER:
            self.finish(verdict)
        elif verdict is SUCCESS:
            self.report(self.unanswered if self.kind is Kind.TOOL else None)
        else:
            self.report(verdict)

    def expect(self, verdict: Verdict | None) -> None:
        """Say that this step's work is done, while a later verdict can still come. None takes that back.

        Turns show it as ended from now on. It ends so, at this time, at the latest before its parent does.
        """
        if self.verdict is None:
            self.expected = verdict and (verdict, self.tracker.now())

    def settle(self) -> None:
        """End as expected, since no later verdict will come."""
        if (expected := self.expected) is not None:
            self.finish(*expected)

    def finish(self, verdict: Verdict, time_ns: int | None = None) -> None:
        self.tracker.finish(self, verdict, time_ns)

    def finish_now(self, verdict: Verdict) -> None:
        """End with a cancellation whose cause is known, which the parent's end must not replace."""
        self.finish(verdict)
        self.tracker.release(self)

    def report(self, verdict: Verdict | None) -> None:
        """Say how an observed step went. It ends so when its span does; None leaves it to the span again."""
        if self.verdict is None:
            self.reported = verdict

    def drop_references(self) -> None:
        super().drop_references()
        self.task = self.review = self.rows = None
        if self.reported is not None and self.reported.exception is not None:
            self.reported = self.reported._replace(exception=None)

    def to_row(self, parent_id: str | None, verdict: Verdict | None, end_ns: int, **content: Any) -> Row:
        """This step with a verdict, or still running."""
        target, call_id = self.attribute(attr.TARGET), self.attribute(attr.CALL_ID)
        return Row(
            id=self.id,
            parent_id=parent_id,
            kind=self.kind,
            name=self.name,
            outcome=verdict and verdict.outcome,
            reason=verdict and verdict.reason,
            error_type=verdict and verdict.error_type,
            forced_end=verdict and verdict.forced,
            start_ns=self.start_ns,
            end_ns=verdict and max(end_ns, self.start_ns),
            detached=self.detached,
            target=None if target is None else name_of(target),
            call_id=None if call_id is None else name_of(call_id),
            reply_id=self.reply_id,
            task=self.attribute(attr.TASK),
            **content,
        )

    def adopt(self, plumbing: TrackedStep) -> None:
        """Take over another library's span that started before this step, and was plumbing until now."""
        if (
            self.span is None
            and plumbing.verdict is None
            and plumbing.borrowed.span
            and not self.borrowed.spans
        ):
            self.borrow().spans = plumbing.borrowed.spans
            self.borrow().span = plumbing.borrowed.span
            plumbing.borrow().spans = ()
            for each in self.borrowed.spans:
                each.move_to(self)
            plumbing.borrow().wraps_graph = False
            plumbing.finish(SUCCESS)

    def share_status_with(self, plumbing: TrackedStep) -> None:
        plumbing.borrow().wraps_graph = False
        for each in plumbing.borrowed.spans:
            each.repeat(self)

    def gave_up(self, verdict: Verdict) -> None:
        """This agent has no answer, so returning ends it as this failure. See `core.answers`."""
        answers.stop(self, verdict, self.tracker.now())

    def out_of_budget(self, reason: object) -> None:
        self.gave_up(failure(reason, BUDGET_EXHAUSTED))

    def answered(self) -> None:
        """This agent has an answer: a fallback's, a structured one, or an end on purpose."""
        answers.answer(self)

    def owner(self) -> TrackedStep | None:
        """The nearest ancestor that is no node and no plumbing."""
        step = self.parent
        while step is not None and step.kind in CONTAINERS:
            step = step.parent
        return step

    def agent(self) -> TrackedStep | None:
        """This step if it is an agent, or else the nearest agent above it."""
        step: TrackedStep | None = self
        while step is not None and step.kind not in AGENTS:
            step = step.parent
        return step

    def proxy_steps(self) -> list[TrackedStep]:
        """The delegation that this open proxy stands for, then the proxy if it is a second span of that."""
        if not self.is_proxy or self.verdict is not None:
            return []
        wrapper = self.owner()
        steps = [wrapper, self] if not self.is_counted and wrapper and wrapper.kind in AGENTS else [self]
        return steps if steps[0].kind is Kind.DELEGATION else []


def _is_blank(value: Any) -> bool:
    return is_a(value, str) and (not str.__len__(value) or str.isspace(value))
