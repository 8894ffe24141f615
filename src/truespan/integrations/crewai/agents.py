"""Crews, flows and agents. Each is a run or a delegation, and a flow's methods are nodes."""

from __future__ import annotations

import re
from contextvars import ContextVar
from typing import Any

from ...kit import (
    INTERRUPTED,
    Kind,
    Reader,
    Step,
    StepScope,
    attr,
    error_types,
    failure,
    pauses,
    run_attributes,
    values,
    verdict_of_exception,
)
from .calls import CREW, Call, argument, is_new
from .tools import ToolCall

# CrewAI takes a call in text for the answer if it cannot parse it, or if the agent is out of iterations.
_CALL_IN_TEXT = re.compile(
    r"\s*Thought:.{0,2000}?\nAction: *(?:\w+\(|[^\n]{1,200}\nAction Input:)", re.DOTALL
)
# The events of a server that the agent needs before its loop, and the name of the failed step for each.
_SERVER_FAILURES = {
    "mcp_connection_failed": "connect_mcp_server",
    "mcp_config_fetch_failed": "connect_mcp_server",
    "a2a_connection_error": "fetch_agent_card",
}


class AgentCall(Call):
    step: Step
    # The class that the answer has to convert to.
    schema: type | None = None

    def hear(self, event: Any) -> None:
        if name := _SERVER_FAILURES.get(event.type):
            CREW.infer(Kind.TOOL, name, self.step).finish(failure(event.error, error_types.TOOL_ERROR))

    def returned(self, value: Any) -> None:
        if values.is_class(value, "crewai", "HumanFeedbackPending"):
            pauses.note(self.step, ("crewai", value.context.flow_id), [value.context.method_name])
            return self.step.finish(INTERRUPTED)
        is_wrapped = values.is_class(value, "crewai", "CrewOutput", "LiteAgentOutput", "TaskOutput")
        answer = value.raw if is_wrapped else value
        if self.step.is_loop and type(answer) is str and _CALL_IN_TEXT.match(answer):
            self._gave_up("its answer is a tool call that was never run")
        elif self.schema and value.pydantic is None and values.field(value, "json_dict") is None:
            self._gave_up(f"its answer could not be converted to {self.schema.__name__}")
        self.step.returned(answer)

    def _gave_up(self, reason: str) -> None:
        self.step.gave_up(failure(reason, error_types.UNUSABLE_REPLY))

    def raised(self, error: BaseException) -> None:
        verdict = verdict_of_exception(error)
        cause = self.step.unanswered
        if isinstance(error, ValueError) and cause and cause.error_type == error_types.UNUSABLE_REPLY:
            verdict = cause  # CrewAI's own error says only that the reply was empty
        if isinstance(self.outer, ToolCall) and self.outer.is_delegation:
            self.outer.failure = verdict._replace(exception=None)  # the tool turns it into a sentence
        self.step.finish(verdict)


_race: ContextVar[Race | None] = ContextVar("truespan-crewai-race", default=None)


class Race(StepScope):
    """Methods of which a listener needs only the first. CrewAI cancels the others on purpose."""

    variable = _race
    is_won = False

    def __init__(self, _flow: object, args: Any, _kwargs: object) -> None:
        super().__init__(None)
        self.methods = args[0]


class MethodCall(Call, Reader):
    def __init__(self, step: Step, method: object) -> None:
        super().__init__(step, method)
        race = _race.get()
        self._race = race if race is not None and step.name in race.methods else None

    @property
    def has_left(self) -> bool:
        return super().has_left or (self._race is not None and self._race.is_won)

    def returned(self, value: Any) -> None:
        if self._race is not None:
            self._race.is_won = True
        super().returned(value[0])


def _kickoff(subject: Any, name: object, args: Any, kwargs: Any, beside: bool) -> Call | None:
    """A streamed kickoff, or one from a checkpoint, only leads to another."""
    if subject.stream or _is_restored(kwargs) or not is_new(subject):
        return None
    inputs = argument(args, kwargs, "inputs")
    named = inputs if type(inputs) is dict else {}
    attributes = run_attributes(named.get("session_id"), named.get("user_id"), metadata=named)
    return AgentCall(CREW.start(None, name, None, attributes, inputs, beside=beside), subject)


def _is_restored(kwargs: Any) -> bool:
    return bool(values.field(kwargs.get("from_checkpoint"), "restore_from"))


def crew(crew: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    return _kickoff(crew, crew.name or "crew", args, kwargs, beside)


def _is_plumbing(flow: Any) -> bool:
    """An agent's loop and its memory are flows too."""
    return bool(flow.suppress_flow_events) and type(flow).__module__.startswith("crewai.")


def flow(flow: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    if _is_plumbing(flow):
        return None
    return _kickoff(flow, flow.name or type(flow).__name__, args, kwargs, beside)


def resumed_flow(flow: Any, args: Any, kwargs: Any) -> Call | None:
    if not is_new(flow):
        return None
    pause = pauses.resume(("crewai", values.field(flow.pending_feedback, "flow_id")))
    name, feedback = flow.name or type(flow).__name__, argument(args, kwargs, "feedback")
    step = CREW.start(None, name, None, {}, feedback, links=pause.links if pause else ())
    if pause:
        pause.carry_into(step)
    return AgentCall(step, flow)


def flow_method(flow: Any, args: Any, _: Any, beside: bool = False) -> Call | None:
    name, method = args[:2]
    if _is_plumbing(flow) or not is_new(method):
        return None
    return MethodCall(CREW.start(Kind.NODE, name, beside=beside), method)


def _agent(agent: Any, given: object, schema: type | None = None, beside: bool = False) -> Call | None:
    if agent is None or not is_new(agent):
        return None
    step = CREW.start(
        None, agent.role.strip(), None, {attr.AGENT_DESCRIPTION: agent.goal}, given, beside=beside
    )
    step.is_loop = True
    call = AgentCall(step, agent)
    call.schema = schema
    return call


def task(task: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    agent = argument(args, kwargs, "agent") or task.agent
    return _agent(agent, task.description, task.output_pydantic or task.output_json, beside)


def agent_on_task(agent: Any, args: Any, kwargs: Any) -> Call | None:
    return _agent(agent, argument(args, kwargs, "task").description)


def agent(agent: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    if _is_restored(kwargs):
        return None
    return _agent(
        agent, argument(args, kwargs, "messages"), argument(args, kwargs, "response_format", 1), beside
    )


def agent_outside_loop(instance: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    """In an event loop, `kickoff` only returns the coroutine of `kickoff_async`."""
    from crewai.utilities.agent_utils import is_inside_event_loop

    return None if is_inside_event_loop() else agent(instance, args, kwargs, beside)


def agent_with_remotes(_: object, args: Any, kwargs: Any) -> Call | None:
    return agent(kwargs["self"], args, kwargs)
