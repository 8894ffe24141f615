"""Strands writes its own spans. These patches tell their steps what no span holds."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ..conventions import attributes as attr
from ..conventions.control_flow import verdict_of_exception
from ..conventions.dialects.strands import UNNAMED, verdict_of_stop
from ..core.outcomes import INTERRUPTED, SUCCESS, Kind, Verdict, failure
from ..core.results import APPROVAL_REJECTED, TOOL_ERROR, verdict_of_result
from ..runtime import ambient, pauses
from ..runtime.identity import run_attributes
from ..runtime.observing import write_failed_call
from ..runtime.patching import Patch, PatchSet, after, before
from ..runtime.step import TrackedStep


@dataclass
class _Invocation:
    # The names of the tools that the model has asked for and that have no result yet, by call id.
    calls: dict[str, str] = field(default_factory=dict)
    calls_with_span: set[str] = field(default_factory=set)
    result: Any = None


_invocations: weakref.WeakKeyDictionary[TrackedStep, _Invocation] = weakref.WeakKeyDictionary()
_teams: weakref.WeakKeyDictionary[TrackedStep, Any] = weakref.WeakKeyDictionary()


def _step_of(span: object) -> TrackedStep | None:
    """By Strands' own span, since its streams leave other spans current."""
    step = ambient.step_of(span)
    return step if step is not None and step.observed and step.verdict is None else None


# Agents


def _agent_starts(step: TrackedStep, event: Any) -> None:
    agent, state = event.agent, event.invocation_state
    _invocations[step] = _Invocation()
    session = getattr(agent._session_manager, "session_id", None)
    _identify(step, agent.trace_attributes, state, session)
    _resume(step, agent)
    owner = step.owner()
    if owner is None or owner not in _teams:  # a member's input is its team's state
        step.task = _text_of(event.messages or ()) or None
    elif step.name == UNNAMED:
        step.name = next(
            (key for key, node in _teams[owner].nodes.items() if node.executor is agent), step.name
        )


def _text_of(messages: Iterable[Any]) -> str:
    return "\n".join(block["text"] for each in messages for block in each["content"] if "text" in block)


def _agent_has_result(step: TrackedStep, event: Any) -> None:
    _invocations.setdefault(step, _Invocation()).result = event.result


def _agent_ends(agent: Any, args: Any, kwargs: Any) -> None:
    step = _step_of(agent.trace_span)
    if step is None:
        return
    invocation, cancellation = _invocations.pop(step, _Invocation()), kwargs.get("cancellation")
    result = kwargs.get("response")
    if cancellation is not None:
        verdict = _verdict_of_leaving(cancellation)
        # A reader that stops at the result has missed nothing.
        result = invocation.result if verdict == INTERRUPTED else None
        step.report(verdict)
    if result is None:
        return
    has_content = any("text" in block for block in result.message["content"])
    stopped = verdict_of_stop(result.stop_reason, has_content=has_content)
    if stopped is None or (result.stop_reason == "cancelled" and not agent.cancel_signal.is_set()):
        if step.unanswered is None and (
            has_content or result.stop_reason != "end_turn" or result.structured_output
        ):
            step.answered()
        stopped = SUCCESS  # `cancel(after_current_tools=True)` is how a tool ends the loop on purpose
    elif stopped == INTERRUPTED:
        _pause(step, result.interrupts or (), invocation.calls.values())
    elif stopped.is_error:
        step.gave_up(stopped)
        stopped = SUCCESS
    step.report(stopped)


def _verdict_of_leaving(error: BaseException) -> Verdict:
    """A loop that stops throws a cancellation into an abandoned stream, which was then awaiting nothing."""
    was_thrown_in = error.__traceback__ is not None and error.__traceback__.tb_next is None
    return INTERRUPTED if was_thrown_in else verdict_of_exception(error)


def _identify(step: TrackedStep, attributes: Any, state: Any, session: object) -> None:
    session = attributes.get(attr.CONVERSATION_ID) or attributes.get("session.id") or session
    user = attributes.get(attr.USER_ID) or state.get("user_id")
    metadata = state if step.kind is Kind.RUN else None
    step.describe(run_attributes(session or state.get("session_id"), user, metadata=metadata))


def _pause(step: TrackedStep, interrupts: Iterable[Any], tools: Iterable[str] = ()) -> None:
    first = next(iter(interrupts), None)
    pauses.note(step, ("strands", first.id) if first and step.kind is Kind.RUN else None, tools)


def _resume(step: TrackedStep, source: Any) -> None:
    for interrupt_id in source._interrupt_state.interrupts if step.kind is Kind.RUN else ():
        if (pause := pauses.resume(("strands", interrupt_id))) is not None:
            pause.carry_into(step)


# Tools


def _tools_start(step: TrackedStep, event: Any) -> None:
    uses = (block["toolUse"] for block in event.message["content"] if "toolUse" in block)
    calls = {use["toolUseId"]: use["name"] for use in uses}
    before_pause = event.agent._interrupt_state.pending_tool_execution
    for result in before_pause.completed_tool_results if before_pause else ():
        calls.pop(result["toolUseId"], None)
    _invocations[step] = _Invocation(calls)


def _tool_starts(telemetry: Any, _: object, args: Any, kwargs: Any) -> None:
    step, tool, use = _step_of(telemetry[0]), args[0].tool, args[0].tool_use
    if step is None or step.kind is not Kind.TOOL:
        return
    step.task = use["input"]
    if (agent := step.agent()) is not None and agent in _invocations:
        _invocations[agent].calls_with_span.add(use["toolUseId"])
    if use["name"] == "handoff_to_agent" and isinstance(use["input"], dict):
        if isinstance(target := use["input"].get("agent_name"), str):
            step.hands_to(target, attr.PASS_CONTROL)
    elif tool is not None and tool.tool_type == "agent" and hasattr(tool, "agent"):
        step.hands_to(step.name if tool.agent.name == UNNAMED else tool.agent.name, attr.RETURN_TO_CALLER)


def _tool_ends(_: object, args: Any, kwargs: Any) -> None:
    """Strands keeps a result in an event, where neither rows nor the `classify` hook would see it."""
    step, result = _step_of(args[0]), args[1]
    if step is None or step.kind is not Kind.TOOL or result is None or kwargs.get("error") is not None:
        return
    output = _output(result)
    step.set_output(output)
    found = failure(output, TOOL_ERROR) if result.get("status") == "error" else None
    step.report(verdict_of_result(step.name, output, found))


def _tools_end(step: TrackedStep, event: Any) -> None:
    """A call has no span if a hook refused it, or if its name is not a valid one."""
    invocation = _invocations.setdefault(step, _Invocation())
    for result in (block["toolResult"] for block in event.message["content"]):
        call_id = result.get("toolUseId")
        name = invocation.calls.pop(call_id, None)
        if name is None or result.get("status") != "error" or call_id in invocation.calls_with_span:
            continue
        was_asked = event.agent._interrupt_state.activated
        verdict = failure(_output(result), APPROVAL_REJECTED if was_asked else TOOL_ERROR)
        if event.agent.cancel_signal.is_set():
            verdict = verdict_of_stop("cancelled", has_content=False) or verdict
        write_failed_call(step, name, call_id, verdict)


def _output(result: Any) -> object:
    blocks = result.get("content") or []
    return blocks[0].get("text", blocks[0].get("json", blocks)) if len(blocks) == 1 else blocks


# Swarms and graphs


def _team_step() -> TrackedStep | None:
    step = ambient.current_step()
    while step is not None and (step.is_loop or step.kind not in (Kind.RUN, Kind.DELEGATION)):
        step = step.parent
    return step if step is not None and step.observed else None


def _member_starts(step: TrackedStep, event: Any) -> None:
    team = _teams[step] = event.source
    session = getattr(team.session_manager, "session_id", None)
    _identify(step, team.trace_attributes, event.invocation_state or {}, session)
    _resume(step, team)


def _limits_checked(answer: tuple[bool, str], *_: object) -> None:
    if not answer[0] and (step := _team_step()) is not None:
        step.out_of_budget(answer[1])


def _team_ends(step: TrackedStep, event: Any) -> None:
    """A swarm returns its failure, and so does a graph that reaches a limit."""
    _teams.pop(step, None)
    state, passing = event.source.state, sys.exc_info()[1]
    status = (getattr(state, "completion_status", None) or state.status).name
    if status == "EXECUTING":
        step.report(None if passing is None else _verdict_of_leaving(passing))
    elif status == "INTERRUPTED":
        _pause(step, event.source._interrupt_state.interrupts.values())
        step.report(INTERRUPTED)
    elif passing is None:
        if status == "FAILED" and step.unanswered is None:
            step.gave_up(_team_failure(state))
        step.report(SUCCESS)


def _team_failure(state: Any) -> Verdict:
    for name, node in state.results.items():
        if node.status.name == "FAILED":
            return failure(node.result if isinstance(node.result, Exception) else f"{name} failed")
    # A member that timed out, or that a hook refused, leaves no result.
    return failure(f"{state.current_node.node_id} was stopped before it finished")


_Hear = Callable[[TrackedStep, Any], None]
_AGENT_EVENTS: dict[str, _Hear] = {
    "BeforeInvocationEvent": _agent_starts,
    "BeforeToolsEvent": _tools_start,
    "AfterToolsEvent": _tools_end,
    "AfterInvocationEvent": _agent_has_result,
}
_TEAM_EVENTS: dict[str, _Hear] = {
    "BeforeNodeCallEvent": _member_starts,
    "AfterMultiAgentInvocationEvent": _team_ends,
}


def _hooks_ran(_: object, registry: object, args: Any, kwargs: Any) -> None:
    event = args[0] if args else kwargs["event"]
    name = type(event).__name__
    if (
        name in _AGENT_EVENTS
        and (step := _step_of(getattr(event.agent, "trace_span", None)))
        and step.is_loop
    ):
        _AGENT_EVENTS[name](step, event)
    elif name in _TEAM_EVENTS and (step := _team_step()):
        _TEAM_EVENTS[name](step, event)


PATCHES = PatchSet(
    "strands-agents",
    [
        # Hooks belong to one agent each, and there is no registry for all.
        Patch("strands.hooks.registry", "HookRegistry.invoke_callbacks_async", after(_hooks_ran)),
        # No hook knows which pass of an agent is its last, and none runs inside a tool's span.
        Patch("strands.agent.agent", "Agent._end_agent_trace_span", before(_agent_ends)),
        Patch("strands.tools.executors._executor", "_start_tool_telemetry", after(_tool_starts)),
        Patch("strands.telemetry.tracer", "Tracer.end_tool_call_span", before(_tool_ends)),
        # Which limit was reached is only logged.
        Patch("strands.multiagent.swarm", "SwarmState.should_continue", after(_limits_checked)),
        Patch("strands.multiagent.graph", "GraphState.should_continue", after(_limits_checked)),
    ],
)

install, uninstall = PATCHES.apply, PATCHES.undo
