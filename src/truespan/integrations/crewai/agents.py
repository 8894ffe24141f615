"""Crews, flows and agents. Each is a run or a delegation, and a flow's methods are nodes."""

from __future__ import annotations

from typing import Any

from ...conventions import attributes as attr
from ...conventions.control_flow import verdict_of_exception
from ...core import settings
from ...core.outcomes import INTERRUPTED, Kind
from ...core.steps import Attributes
from ...core.values import field, is_a
from ...runtime import ambient, pauses
from ...runtime.identity import run_attributes
from ...runtime.tracker import live
from ...spans.step import Writes
from .calls import Call, argument, current, is_new
from .tools import ToolCall


class AgentCall(Call):
    def returned(self, value: Any) -> None:
        from crewai.crews.crew_output import CrewOutput
        from crewai.flow.async_feedback.types import HumanFeedbackPending
        from crewai.lite_agent_output import LiteAgentOutput
        from crewai.tasks.task_output import TaskOutput

        if is_a(value, HumanFeedbackPending):
            pauses.note(self.step, ("crewai", value.context.flow_id), [value.context.method_name])
            return self.step.finish(INTERRUPTED)
        self.step.returned(value.raw if is_a(value, (CrewOutput, LiteAgentOutput, TaskOutput)) else value)

    def raised(self, error: BaseException) -> None:
        verdict = verdict_of_exception(error)
        if verdict.error_type == "crewai.llms.base_llm.EmptyLLMResponseError":
            verdict = self.step.unanswered or verdict  # that says why the reply was empty
        if isinstance(self.outer, ToolCall) and self.outer.is_delegation:
            self.outer.failure = verdict._replace(exception=None)  # the tool turns it into a sentence
        self.step.finish(verdict)


class MethodCall(Call):
    def returned(self, value: Any) -> None:
        self.step.returned(value[0])


def _writes() -> Writes:
    """While a claim is open, another instrumentation is about to start this call's span."""
    return Writes.ALWAYS if ambient.claim.get() is None else Writes.IF_NONE_CAME


def _start(
    subject: object, name: object, given: object, attributes: Attributes, links: Any = ()
) -> AgentCall:
    step = live.start(None, name, None, attributes, given, writes=_writes(), links=links)
    return AgentCall(step, subject)


def _kickoff(subject: Any, name: object, args: Any, kwargs: Any) -> AgentCall | None:
    """A streamed kickoff, or one from a checkpoint, only leads to another."""
    if subject.stream or field(kwargs.get("from_checkpoint"), "restore_from") or not is_new(subject):
        return None
    inputs = argument(args, kwargs, "inputs")
    named = inputs if type(inputs) is dict else {}
    attributes = run_attributes(named.get("session_id"), named.get("user_id"), metadata=named)
    return _start(subject, name, inputs, attributes)


def crew(crew: Any, args: Any, kwargs: Any) -> Call | None:
    return _kickoff(crew, crew.name or "crew", args, kwargs)


def _is_plumbing(flow: Any) -> bool:
    """An agent's loop and its memory are flows too."""
    return bool(flow.suppress_flow_events) and type(flow).__module__.startswith("crewai.")


def flow(flow: Any, args: Any, kwargs: Any) -> Call | None:
    return None if _is_plumbing(flow) else _kickoff(flow, flow.name or type(flow).__name__, args, kwargs)


def resumed_flow(flow: Any, args: Any, kwargs: Any) -> Call | None:
    if not is_new(flow):
        return None
    pause = pauses.resume(("crewai", field(flow.pending_feedback, "flow_id")))
    name, feedback = flow.name or type(flow).__name__, argument(args, kwargs, "feedback")
    call = _start(flow, name, feedback, {}, pause.links if pause else ())
    if pause:
        pause.carry_into(call.step)
    return call


def flow_method(flow: Any, args: Any, _: Any) -> Call | None:
    if _is_plumbing(flow) or not is_new(args[1]):
        return None
    writes = _writes() if settings.current.node_spans else Writes.IF_FAILED
    return MethodCall(live.start(Kind.NODE, args[0], writes=writes), args[1])


def _agent(agent: Any, given: object) -> Call | None:
    if agent is None or not is_new(agent):
        return None
    call = _start(agent, agent.role.strip(), given, {attr.AGENT_DESCRIPTION: agent.goal})
    call.step.is_loop = True
    return call


def task(task: Any, args: Any, kwargs: Any) -> Call | None:
    return _agent(argument(args, kwargs, "agent") or task.agent, task.description)


def agent_on_task(agent: Any, args: Any, kwargs: Any) -> Call | None:
    return _agent(agent, argument(args, kwargs, "task").description)


def agent(agent: Any, args: Any, kwargs: Any) -> Call | None:
    is_restored = field(kwargs.get("from_checkpoint"), "restore_from")
    return None if is_restored else _agent(agent, argument(args, kwargs, "messages"))


def agent_outside_loop(instance: Any, args: Any, kwargs: Any) -> Call | None:
    """In an event loop, `kickoff` only returns the coroutine of `kickoff_async`."""
    from crewai.utilities.agent_utils import is_inside_event_loop

    return None if is_inside_event_loop() else agent(instance, args, kwargs)


def answer_forced(*_: object) -> None:
    if isinstance(call := current.get(), AgentCall):
        limit = f"max_iter={field(call.subject, 'max_iter')}, or the limit on repeated tool calls"
        call.step.out_of_budget(f"stopped by {limit}, and made to answer")
