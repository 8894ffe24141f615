"""Crews, flows and agents. Each is a run or a delegation, and a flow's methods are nodes."""

from __future__ import annotations

from typing import Any

from ...kit import INTERRUPTED, Kind, Step, attr, pauses, run_attributes, values, verdict_of_exception
from .calls import CREW, Call, argument, current, is_new
from .tools import ToolCall


class AgentCall(Call):
    step: Step

    def returned(self, value: Any) -> None:
        if values.is_class(value, "crewai", "HumanFeedbackPending"):
            pauses.note(self.step, ("crewai", value.context.flow_id), [value.context.method_name])
            return self.step.finish(INTERRUPTED)
        is_wrapped = values.is_class(value, "crewai", "CrewOutput", "LiteAgentOutput", "TaskOutput")
        self.step.returned(value.raw if is_wrapped else value)

    def raised(self, error: BaseException) -> None:
        verdict = verdict_of_exception(error)
        if values.is_class(error, "crewai", "EmptyLLMResponseError"):
            verdict = self.step.unanswered or verdict  # that says why the reply was empty
        if isinstance(self.outer, ToolCall) and self.outer.is_delegation:
            self.outer.failure = verdict._replace(exception=None)  # the tool turns it into a sentence
        self.step.finish(verdict)


class MethodCall(Call):
    def returned(self, value: Any) -> None:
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


def _agent(agent: Any, given: object, beside: bool = False) -> Call | None:
    if agent is None or not is_new(agent):
        return None
    step = CREW.start(
        None, agent.role.strip(), None, {attr.AGENT_DESCRIPTION: agent.goal}, given, beside=beside
    )
    step.is_loop = True
    return AgentCall(step, agent)


def task(task: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    return _agent(argument(args, kwargs, "agent") or task.agent, task.description, beside)


def agent_on_task(agent: Any, args: Any, kwargs: Any) -> Call | None:
    return _agent(agent, argument(args, kwargs, "task").description)


def agent(agent: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    return None if _is_restored(kwargs) else _agent(agent, argument(args, kwargs, "messages"), beside)


def agent_outside_loop(instance: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    """In an event loop, `kickoff` only returns the coroutine of `kickoff_async`."""
    from crewai.utilities.agent_utils import is_inside_event_loop

    return None if is_inside_event_loop() else agent(instance, args, kwargs, beside)


def answer_forced(*_: object) -> None:
    if isinstance(call := current.get(), AgentCall):
        limit = f"max_iter={values.field(call.subject, 'max_iter')}, or the limit on repeated tool calls"
        call.step.out_of_budget(f"stopped by {limit}, and made to answer")
