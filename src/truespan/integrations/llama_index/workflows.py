"""Workflows. The starting agent is the run, and each agent that is handed to is a delegation in it.

The steps of a workflow that the user wrote are nodes. Of an agent's own steps, only its tool calls show.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any

from ...kit import (
    INTERRUPTED,
    SUCCESS,
    Kind,
    Outcome,
    Reader,
    Step,
    Verdict,
    attr,
    cancelled,
    context,
    error_types,
    failure,
    pauses,
    run_attributes,
    values,
    verdict_of_exception,
)
from .calls import LLAMA, Call, current_tool, is_of

_DEFAULT_NAME = "Agent"
_ACTION = re.compile(r"^Action: *([\w.-]{1,64})", re.MULTILINE)


class Run(Call):
    step: Step

    def __init__(self, workflow: Any, arguments: Any, beside: bool) -> None:
        from llama_index.core.instrumentation.dispatcher import active_instrument_tags

        start = arguments.get("start_event")
        # Empty for a workflow that the user wrote.
        self.agents: dict[str, Any] = {}
        name = type(workflow).__name__
        if is_of(workflow, "AgentWorkflow"):
            self.agents, name = workflow.agents, workflow.root_agent
        elif is_of(workflow, "BaseWorkflowAgent"):
            self.agents, name = {workflow.name: workflow}, workflow.name
        # The names of the tools and nodes that wait for a person, by call id or name.
        self.waiting: dict[str, str] = {}
        self._workflow, self.acting = workflow, name
        # A workflow that has its result cancels its other steps, as a stream does whose reader has left.
        self.reader = Reader()
        self.reader.attaches = False

        tags = active_instrument_tags.get()
        attributes = run_attributes(tags.get("session_id"), tags.get("user_id"), metadata=tags)
        attributes[attr.AGENT_DESCRIPTION] = values.field(self.agents.get(name), "description")
        given = None
        if start is not None:
            given = _text(start.get("user_msg")) if self.agents else vars(start) | dict(start.items())
        if name == _DEFAULT_NAME and (tool := current_tool()) is not None:
            name = tool.name
        pause = None
        if start is None:
            pause = pauses.resume(_pause_key(name, _waiting_in(arguments["init_state"])))
        super().__init__(
            LLAMA.start(
                None, name, None, attributes, given, beside=beside, links=pause.links if pause else ()
            )
        )
        self.step.is_loop = bool(self.agents)
        # The step of the agent whose turn it is.
        self.agent = self.step
        if pause:
            pause.carry_into(self.step)

    def begin_step(self, name: str, arguments: Any, beside: bool) -> WorkflowStep:
        event = arguments.get("ev")
        if not self.agents:
            self.waiting.pop("", None)
            return WorkflowStep(self, LLAMA.start(Kind.NODE, name, self.step, beside=beside), name)
        if name == "run_agent_step" and event.current_agent_name != self.acting:
            self._hand_off(event.current_agent_name)
        # Only to give a structured output does this step call a model after the answer.
        has_answer = name == "parse_agent_output" and not (event.tool_calls or event.retry_messages)
        if name == "parse_agent_output" and event.retry_messages and (text := event.response.content):
            self._note_unparsable_call(text)
        return WorkflowStep(self, None, name, is_after_answer=has_answer)

    def _note_unparsable_call(self, text: str) -> None:
        """A ReAct agent asks its model again, and no tool runs."""
        action = _ACTION.search(text)
        step = LLAMA.infer(Kind.TOOL, action[1] if action else "unparsable_reply", self.agent)
        step.finish(failure("the model's reply could not be parsed", error_types.INVALID_CALL))

    def check_structure(self, output: Any) -> None:
        """An agent only warns when its answer does not convert, and returns None in its place."""
        owners = self._workflow, self.agents[self.acting]
        is_wanted = any(each.output_cls or each.structured_output_fn for each in owners)
        if is_wanted and output.structured_response is None:
            self.agent.gave_up(failure("its answer could not be converted", error_types.UNUSABLE_REPLY))

    def enter(self, span_id: object) -> None:
        super().enter(span_id)
        self.reader.resume()

    def leave(self) -> None:
        self.reader.suspend()
        super().leave()

    def _hand_off(self, name: str) -> None:
        if self.agent is not self.step:
            self.agent.finish(SUCCESS)
        attributes = {attr.AGENT_DESCRIPTION: values.field(self.agents.get(name), "description")}
        self.acting = name
        self.agent = LLAMA.start(Kind.DELEGATION, name, self.step, attributes, self.step.input)
        self.agent.is_loop, self.agent.task = True, None  # it takes over the whole conversation

    def returned(self, stop: Any) -> None:
        if stop is None:  # `cancel_run()`, whose exception is being handled
            return self.raised(sys.exc_info()[1] or GeneratorExit())
        result = stop.result
        for step in {self.step, self.agent}:
            step.set_output(_text(result.response) if is_of(result, "AgentOutput") else result)
        self._finish(SUCCESS)

    def raised(self, error: BaseException) -> None:
        verdict = verdict_of_exception(error)
        if verdict.outcome is Outcome.CANCELLED and self.waiting:
            # The application keeps the context, and stops the run until the person answers.
            key = _pause_key(self.step.name, self.waiting) if self.agents else None
            pauses.note(self.step, key, self.waiting.values())
            verdict = INTERRUPTED
        elif is_of(error, "WorkflowRuntimeError") and str(error).startswith("Max iterations of"):
            verdict = failure(error, error_types.BUDGET_EXHAUSTED)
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

    def __init__(self, run: Run, step: Step | None, key: str, is_after_answer: bool = False) -> None:
        super().__init__(step)
        self.run, self.key, self.is_after_answer = run, key, is_after_answer
        run.waiting.pop(key, None)
        run.step.waits_for_person = bool(run.waiting)

    def inside(self) -> Step:
        return self.step or self.run.agent

    def enter(self, span_id: object) -> None:
        super().enter(span_id)
        self._current_token = current.set(self)

    def leave(self) -> None:
        context.restore(self._current_token)
        super().leave()

    def hear(self, name: str, event: Any) -> None:
        if name == "SpanCancelledEvent":
            self.stopped = cancelled()

    def returned(self, result: Any) -> None:
        if is_of(result, "StopEvent"):
            self.run.reader.reader_left = True
            if self.is_after_answer:
                self.run.check_structure(result.result)
        if self.step is None:
            return
        if result is None and self.stopped is not None:
            if self.stopped is INTERRUPTED:
                self._wait(self.key)
            return self.step.finish(self.stopped)
        self.completed(self.step, result)

    def completed(self, step: Step, event: Any) -> None:
        if is_of(event, "InputRequiredEvent"):
            self._wait("")  # whichever step runs next ends this wait
        step.finish(SUCCESS)

    def _wait(self, key: str) -> None:
        self.run.waiting[key] = self.inside().name
        self.run.step.waits_for_person = True


# The innermost step of a workflow. Each runs in a task of its own.
current: ContextVar[WorkflowStep | None] = ContextVar("truespan-llama-index", default=None)


def wait_raised(error: BaseException, *_: object) -> None:
    if (call := current.get()) is not None and verdict_of_exception(error) is INTERRUPTED:
        call.stopped = INTERRUPTED


def _text(message: Any) -> Any:
    return message.content if is_of(message, "ChatMessage") else message


def _waiting_in(state: Any) -> list[str]:
    return [
        values.field(each.event, "tool_id")
        for step in state.workers.values()
        for each in step.collected_waiters
    ]


def _pause_key(name: str, call_ids: Any) -> Hashable:
    return "llama_index", name, frozenset(call_ids)
