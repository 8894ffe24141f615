"""Workflows. The starting agent is the run, and each agent that is handed to is a delegation in it.

The steps of a workflow that the user wrote are nodes. Of an agent's own steps, only its tool calls show.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any

from ...conventions import attributes as attr
from ...conventions.control_flow import verdict_of_exception
from ...core import settings
from ...core.answers import BUDGET_EXHAUSTED
from ...core.outcomes import INTERRUPTED, SUCCESS, UNEXPLAINED, Kind, Outcome, Verdict, failure, verdict_for
from ...core.results import TOOL_ERROR, verdict_of_result
from ...core.values import field, is_a
from ...runtime import ambient, pauses
from ...runtime.identity import run_attributes
from ...runtime.step import TrackedStep
from ...runtime.tracker import live
from ...spans.step import Writes
from .calls import Call, classes_of

_DEFAULT_NAME = "Agent"


class Run(Call):
    step: TrackedStep

    def __init__(self, workflow: Any, arguments: Any, writes: Writes) -> None:
        from llama_index.core.instrumentation.dispatcher import active_instrument_tags

        classes, start = classes_of(workflow), arguments.get("start_event")
        # Empty for a workflow that the user wrote.
        self.agents: dict[str, Any] = {}
        name = type(workflow).__name__
        if "AgentWorkflow" in classes:
            self.agents, name = workflow.agents, workflow.root_agent
        elif "BaseWorkflowAgent" in classes:
            self.agents, name = {workflow.name: workflow}, workflow.name
        # The names of the tools and nodes that wait for a person, by call id or name.
        self.waiting: dict[str, str] = {}
        self.acting = name

        tags = active_instrument_tags.get()
        attributes = run_attributes(tags.get("session_id"), tags.get("user_id"), metadata=tags)
        attributes[attr.AGENT_DESCRIPTION] = field(self.agents.get(name), "description")
        given = None
        if start is not None:
            given = _text(start.get("user_msg")) if self.agents else vars(start) | dict(start.items())
        if name == _DEFAULT_NAME and (tool := _carrying_tool()) is not None:
            name = tool.name
        pause = (
            None
            if start is not None
            else pauses.resume(_pause_key(name, _waiting_in(arguments["init_state"])))
        )
        super().__init__(
            live.start(None, name, None, attributes, given, writes=writes, links=pause.links if pause else ())
        )
        self.step.is_loop = bool(self.agents)
        # The step of the agent whose turn it is.
        self.agent = self.step
        if pause:
            pause.carry_into(self.step)

    def begin_step(self, name: str, arguments: Any, writes: Writes) -> WorkflowStep:
        event = arguments.get("ev")
        if not self.agents:
            writes = writes if settings.current.node_spans else Writes.IF_FAILED
            self.waiting.pop("", None)
            return WorkflowStep(self, live.start(Kind.NODE, name, self.step, writes=writes), name)
        if name == "call_tool":
            return ToolCall(self, event, writes)
        if name == "run_agent_step" and event.current_agent_name != self.acting:
            self._hand_off(event.current_agent_name)
        # Only to give a structured output does this step call a model after the answer.
        has_answer = name == "parse_agent_output" and not event.tool_calls
        return WorkflowStep(self, None, name, is_after_answer=has_answer)

    def _hand_off(self, name: str) -> None:
        if self.agent is not self.step:
            self.agent.finish(SUCCESS)
        attributes = {attr.AGENT_DESCRIPTION: field(self.agents.get(name), "description")}
        self.acting = name
        self.agent = live.start(Kind.DELEGATION, name, self.step, attributes, self.step.input)
        self.agent.is_loop, self.agent.task = True, None  # it takes over the whole conversation

    def returned(self, stop: Any) -> None:
        if stop is None:  # `cancel_run()`, whose exception is being handled
            return self.raised(sys.exc_info()[1] or GeneratorExit())
        result = stop.result
        for step in {self.step, self.agent}:
            step.set_output(_text(result.response) if "AgentOutput" in classes_of(result) else result)
        self._finish(SUCCESS)

    def raised(self, error: BaseException) -> None:
        verdict = verdict_of_exception(error)
        if verdict.outcome is Outcome.CANCELLED and self.waiting:
            # The application keeps the context, and stops the run until the person answers.
            key = _pause_key(self.step.name, self.waiting) if self.agents else None
            pauses.note(self.step, key, self.waiting.values())
            verdict = INTERRUPTED
        elif "WorkflowRuntimeError" in classes_of(error) and str(error).startswith("Max iterations of"):
            verdict = failure(error, BUDGET_EXHAUSTED)
        self._finish(verdict)

    def _finish(self, verdict: Verdict) -> None:
        if self.agent is not self.step:
            self.agent.finish(verdict)
            if verdict is SUCCESS and (ending := self.agent.verdict) is not None and ending.is_error:
                self.step.gave_up(ending)  # that agent's answer is the run's
        self.step.finish(verdict)


class WorkflowStep(Call):
    """A step that waits or is cancelled returns None, as a healthy one may."""

    stopped: Verdict | None = None

    def __init__(self, run: Run, step: TrackedStep | None, key: str, is_after_answer: bool = False) -> None:
        super().__init__(step)
        self.run, self.key, self.is_after_answer = run, key, is_after_answer
        run.waiting.pop(key, None)
        run.step.waits_for_person = bool(run.waiting)

    def inside(self) -> TrackedStep:
        return self.step or self.run.agent

    def enter(self, span_id: object) -> None:
        super().enter(span_id)
        self._current_token = current.set(self)

    def leave(self) -> None:
        ambient.restore(self._current_token)
        super().leave()

    def hear(self, name: str, event: Any) -> None:
        if name == "SpanCancelledEvent":
            self.stopped = verdict_for(Outcome.CANCELLED, UNEXPLAINED, "asyncio.exceptions.CancelledError")

    def returned(self, result: Any) -> None:
        if self.step is None:
            return
        if result is None and self.stopped is not None:
            if self.stopped is INTERRUPTED:
                self._wait(self.key)
            return self.step.finish(self.stopped)
        self.completed(self.step, result)

    def completed(self, step: TrackedStep, event: Any) -> None:
        if "InputRequiredEvent" in classes_of(event):
            self._wait("")  # whichever step runs next ends this wait
        step.finish(SUCCESS)

    def _wait(self, key: str) -> None:
        self.run.waiting[key] = self.inside().name
        self.run.step.waits_for_person = True


class ToolCall(WorkflowStep):
    def __init__(self, run: Run, call: Any, writes: Writes) -> None:
        tools = field(run.agents.get(run.acting), "tools") or ()
        described = (field(tool, "metadata") for tool in tools)
        description = next(
            (each.description for each in described if field(each, "name") == call.tool_name), None
        )
        attributes = {
            attr.CALL_ID: call.tool_id,
            attr.TOOL_TYPE: "function",
            attr.TOOL_DESCRIPTION: description,
        }
        step = live.start(Kind.TOOL, call.tool_name, run.agent, attributes, call.tool_kwargs, writes=writes)
        super().__init__(run, step, call.tool_id)
        is_hand_off = call.tool_name == "handoff" and len(run.agents) > 1
        if is_hand_off and isinstance(target := call.tool_kwargs.get("to_agent"), str):
            step.hands_to(target, attr.PASS_CONTROL)

    def completed(self, step: TrackedStep, event: Any) -> None:
        output = event.tool_output
        step.set_output(output.content)
        failed = failed_output(output)
        if failed is not None and failed.exception is not None:
            return step.raised(failed.exception)
        if failed is None and step.attribute(attr.TRANSFER_MODE) == attr.PASS_CONTROL:
            failed = None if self._may_hand_to(step.attribute(attr.TARGET)) else output
        found = None if failed is None else failure(failed.content, TOOL_ERROR)
        verdict = verdict_of_result(step.name, output.raw_output, found)
        if verdict.is_error and event.return_direct and not output.is_error and step.name != "handoff":
            self.run.agent.gave_up(verdict)  # the failure is about to be returned as the answer
        step.finish(verdict)

    def _may_hand_to(self, target: str) -> bool:
        allowed = self.run.agents[self.run.acting].can_handoff_to
        return target in self.run.agents and (allowed is None or target in allowed)


# The innermost step of a workflow. Each runs in a task of its own.
current: ContextVar[WorkflowStep | None] = ContextVar("truespan-llama-index", default=None)


def wait_raised(error: BaseException, *_: object) -> None:
    if (call := current.get()) is not None and verdict_of_exception(error) is INTERRUPTED:
        call.stopped = INTERRUPTED


def failed_output(output: Any) -> Any:
    """The `ToolOutput` that has `is_error`. One that a function returns gets wrapped in a healthy one."""
    from llama_index.core.tools import ToolOutput

    while is_a(output, ToolOutput):
        if output.is_error:
            return output
        output = output.raw_output
    return None


def _carrying_tool() -> TrackedStep | None:
    step = ambient.current_step()
    if step is not None and step.kind is Kind.PLUMBING:
        step = step.owner()
    return step if step is not None and step.kind is Kind.TOOL else None


def _text(message: Any) -> Any:
    return message.content if "ChatMessage" in classes_of(message) else message


def _waiting_in(state: Any) -> list[str]:
    return [
        field(each.event, "tool_id") for step in state.workers.values() for each in step.collected_waiters
    ]


def _pause_key(name: str, call_ids: Any) -> Hashable:
    return "llama_index", name, frozenset(call_ids)
