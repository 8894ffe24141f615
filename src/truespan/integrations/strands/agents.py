"""How a Strands agent ended, read from the result in its stream of events."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from ...conventions.dialects.strands import UNNAMED, verdict_of_stop
from ...kit import (
    INTEGRATIONS,
    INTERRUPTED,
    SUCCESS,
    Kind,
    Reader,
    Step,
    Verdict,
    attr,
    context,
    pauses,
    run_attributes,
)

STRANDS = INTEGRATIONS["strands"]

# The innermost agent, swarm or graph.
current: ContextVar[Invocation | None] = ContextVar("truespan-strands", default=None)


class Invocation(Reader):
    """One call of an agent, a swarm or a graph. Its span starts and ends inside the generator."""

    variable = current
    span: Any = None

    def __init__(self, source: Any, args: Any, kwargs: Any) -> None:
        super().__init__()
        self.source, self.outer = source, current.get()
        self.prompt = args[0] if args else kwargs.get("prompt", kwargs.get("task"))
        self._state = (args[1] if len(args) > 1 else kwargs.get("invocation_state")) or kwargs
        blocks = [each for each in self.prompt if type(each) is dict] if type(self.prompt) is list else []
        # The ids of the interrupts that the prompt answers.
        self.resumed = [
            each["interruptResponse"]["interruptId"] for each in blocks if "interruptResponse" in each
        ]

    def bind(self, step: Step, span: Any) -> None:
        self.step, self.span = step, span
        node_id = None if self.outer is None else self.outer.node_of(self.source)
        if node_id is None:  # a member's input is its team's state, and no task of its own
            step.task = None if self.resumed else self.prompt
        elif step.name in (UNNAMED, "swarm", "graph"):
            step.name = node_id
        attributes, state, is_run = self.source.trace_attributes, self._state, step.kind is Kind.RUN
        session = attributes.get(attr.CONVERSATION_ID) or attributes.get("session.id") or self.session_id()
        user = attributes.get(attr.USER_ID) or state.get("user_id")
        step.describe(
            run_attributes(session or state.get("session_id"), user, metadata=state if is_run else None)
        )
        for interrupt_id in self.resumed if is_run else ():
            if (pause := pauses.resume(("strands", interrupt_id))) is not None:
                pause.carry_into(step)

    def yielded(self, event: Any) -> None:
        if (
            self.step is not None
            and "result" in event
            and type(event["result"]).__module__.startswith("strands.")
        ):
            # Reported now, since a reader that stops at the result has missed nothing.
            self.step.report(self.verdict_of(self.step, event["result"]))

    def returned(self, value: Any) -> None:
        """The span's end has ended the step."""

    def raised(self, error: BaseException) -> None:
        if self.span is not None and self.span.is_recording():
            with self:
                self.span.end()  # older versions leave a cancelled or closed agent's span open

    def paused(self, step: Step, interrupts: Iterable[Any], tools: Iterable[str] = ()) -> Verdict:
        first = next(iter(interrupts), None)
        pauses.note(step, ("strands", first.id) if first and step.kind is Kind.RUN else None, tools)
        return INTERRUPTED

    def node_of(self, member: object) -> str | None:
        """The id under which this team runs a member."""
        return None

    def session_id(self) -> object:
        raise NotImplementedError

    def verdict_of(self, step: Step, result: Any) -> Verdict:
        raise NotImplementedError


class AgentScope(Invocation):
    # LiteLLM's stop reason for the reply that is being read.
    native_reason: str | None = None
    # Why a hook denied the invocation or its last model call. Strands returns those words as the answer.
    refusal: Verdict | None = None

    def __init__(self, agent: Any, args: Any, kwargs: Any) -> None:
        super().__init__(agent, args, kwargs)
        # The names of the tools that the model has asked for and that have no result yet, by call id.
        self.calls: dict[str, str] = {}
        self.calls_with_span: set[str] = set()

    def session_id(self) -> object:
        return getattr(self.source._session_manager, "session_id", None)

    def verdict_of(self, step: Step, result: Any) -> Verdict:
        reason, signal = result.stop_reason, getattr(self.source, "cancel_signal", None)
        said = [block for block in result.message["content"] if "reasoningContent" not in block]
        has_content = any("text" not in block or block["text"].strip() for block in said)
        # `cancel(after_current_tools=True)` is how a tool ends the loop on purpose.
        is_on_purpose = reason == "cancelled" and signal is not None and not signal.is_set()
        stopped = None if is_on_purpose else self.refusal or verdict_of_stop(reason, has_content=has_content)
        if stopped == INTERRUPTED:
            return self.paused(step, result.interrupts or (), self.calls.values())
        if stopped is not None and not stopped.is_error:
            if (tool := step.owner()) is not None and tool.kind is Kind.TOOL:
                tool.gave_up(stopped)  # a cancelled agent returns to it as any other does
            return stopped
        if stopped is not None:
            step.gave_up(stopped)
        has_answer = has_content or is_on_purpose or result.structured_output is not None
        step.result = has_answer or None
        return SUCCESS


def session_ends(_: object, args: Any, kwargs: Any) -> None:
    """A live session need not end with an answer."""
    if (step := context.own_step(args[1])) is not None:
        step.answered()


def span_started(span: Any, *_: object) -> None:
    scope = current.get()
    if scope is not None and scope.step is None and (step := context.own_step(span)) is not None:
        scope.bind(step, span)
