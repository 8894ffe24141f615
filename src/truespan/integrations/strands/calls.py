"""How a Strands tool call or model call went, also where it has no span."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ...conventions.dialects.strands import UNNAMED, verdict_of_stop
from ...kit import (
    INTERRUPTED,
    SUCCESS,
    Kind,
    Reply,
    Step,
    StepScope,
    Verdict,
    attr,
    context,
    error_types,
    failure,
    values,
    verdict_of_exception,
    verdict_of_result,
)
from .agents import STRANDS, AgentScope, current

# Tools


def tool_started(span: Any, _: object, args: Any, kwargs: Any) -> None:
    step, scope, use = context.own_step(span), current.get(), args[0]
    if step is None or not isinstance(scope, AgentScope):
        return
    step.task = use["input"]
    scope.calls_with_span.add(use["toolUseId"])
    tool = scope.source.tool_registry.registry.get(use["name"])
    if use["name"] == "handoff_to_agent" and isinstance(
        target := values.field(use["input"], "agent_name"), str
    ):
        step.hands_to(target, attr.PASS_CONTROL)
    elif tool is not None and tool.tool_type == "agent" and hasattr(tool, "agent"):
        step.hands_to(step.name if tool.agent.name == UNNAMED else tool.agent.name, attr.RETURN_TO_CALLER)


def tool_ends(_: object, args: Any, kwargs: Any) -> None:
    """Strands keeps a result in an event, where neither rows nor the `classify` hook would see it."""
    step, result = context.own_step(args[0]), args[1] if len(args) > 1 else None
    if step is None or step.kind is not Kind.TOOL or step.reported is not None:
        return
    if (error := kwargs.get("error")) is not None:
        step.report(verdict_of_exception(error))
    elif result is not None:
        step.report(_verdict(step, result))
    elif sys.exc_info()[1] is None:  # with no result and no cancellation, it has paused
        step.report(INTERRUPTED)


def _verdict(step: Step, result: Any) -> Verdict:
    output = _output(result)
    step.set_output(output)
    found = failure(output, error_types.TOOL_ERROR) if result.get("status") == "error" else None
    return verdict_of_result(step.name, output, found)


def _output(result: Any) -> object:
    blocks = result.get("content") or []
    return blocks[0].get("text", blocks[0].get("json", blocks)) if len(blocks) == 1 else blocks


class _DirectCall(StepScope):
    step: Step

    def returned(self, value: Any) -> None:
        self.step.finish(_verdict(self.step, value))


def direct_call(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """`agent.tool.name` makes the function that calls the tool."""
    call = function(*args, **kwargs)

    @functools.wraps(call)
    def traced(*given: Any, **arguments: Any) -> Any:
        step = (
            STRANDS.guard.call(STRANDS.start, Kind.TOOL, args[0], None, None, arguments)
            if STRANDS.is_tracing()
            else None
        )
        return call(*given, **arguments) if step is None else _DirectCall(step).call(call, given, arguments)

    return traced


def server_failed(error: BaseException, *_: object) -> None:
    """With `continue_on_error`, the agent goes on without this server's tools."""
    if isinstance(error, Exception) and STRANDS.is_tracing():
        STRANDS.infer(Kind.TOOL, "MCPClient", context.current_step()).raised(error)


def provider_tool_ran(_: object, args: Any, kwargs: Any) -> None:
    block, scope = args[0], current.get()
    if scope is not None and scope.step is not None and block.type.endswith("_tool_result"):
        name, code = block.type.removesuffix("_tool_result"), values.field(block.content, "error_code")
        step = STRANDS.infer(Kind.TOOL, name, scope.step, {attr.CALL_ID: block.tool_use_id})
        step.finish(failure(code, error_types.TOOL_ERROR) if code else SUCCESS)


# Models


def litellm_replied(_: object, args: Any, kwargs: Any) -> None:
    reply, scope = Reply(), current.get()
    reply.read({"choices": args[:1]})
    if reply.native_reason and isinstance(scope, AgentScope):
        scope.native_reason = reply.native_reason


def model_replied(_: object, args: Any, kwargs: Any) -> None:
    step, scope = context.own_step(args[0]), current.get()
    if step is None or step.kind is not Kind.MODEL:
        return
    reply, blocks, stop_reason = Reply(), args[1]["content"], args[4]
    if stop_reason == "cancelled":
        return step.report(verdict_of_stop(stop_reason, has_content=False))
    reply.finish_reason = stop_reason
    reply.text = "".join(block.get("text", "") for block in blocks)
    reply.has_other_content = any(block.keys().isdisjoint(("text", "reasoningContent")) for block in blocks)
    if isinstance(scope, AgentScope):
        reply.native_reason, scope.native_reason = scope.native_reason, None
    step.report(step.replied(reply))


# Hooks


def _hook_may_deny(scope: AgentScope, event: Any) -> None:
    words = event.cancel if isinstance(event.cancel, str) else "a hook denied it"
    scope.refusal = failure(words, "denied_by_hook") if event.cancel else None


def _tools_start(scope: AgentScope, event: Any) -> None:
    uses = (block["toolUse"] for block in event.message["content"] if "toolUse" in block)
    scope.calls, scope.calls_with_span = {use["toolUseId"]: use["name"] for use in uses}, set()
    before_pause = getattr(event.agent._interrupt_state, "pending_tool_execution", None)
    for result in before_pause.completed_tool_results if before_pause else ():
        scope.calls.pop(result["toolUseId"], None)


def _call_ended(scope: AgentScope, event: Any) -> None:
    """In older versions this hook runs inside the call's span, also for a call that was refused."""
    step = context.own_step()
    if event.cancel_message and step is not None and step.kind is Kind.TOOL:
        step.report(_refusal(scope, event.cancel_message))


def _tools_end(scope: AgentScope, event: Any) -> None:
    """A call has no span if a hook refused it, or if its name is not a valid one."""
    for result in (block["toolResult"] for block in event.message["content"]):
        call_id = result.get("toolUseId")
        name = scope.calls.pop(call_id, None)
        if name is not None and result.get("status") == "error" and call_id not in scope.calls_with_span:
            step = STRANDS.infer(Kind.TOOL, name, scope.step, {attr.CALL_ID: call_id})
            step.finish(_refusal(scope, _output(result)))


def _refusal(scope: AgentScope, words: object) -> Verdict:
    signal = getattr(scope.source, "cancel_signal", None)
    stopped = verdict_of_stop("cancelled", has_content=False) if signal and signal.is_set() else None
    return stopped or failure(
        words, error_types.APPROVAL_REJECTED if scope.resumed else error_types.TOOL_ERROR
    )


_AGENT_EVENTS = {
    "BeforeInvocationEvent": _hook_may_deny,
    "BeforeModelCallEvent": _hook_may_deny,
    "BeforeToolsEvent": _tools_start,
    "AfterToolCallEvent": _call_ended,
    "AfterToolsEvent": _tools_end,
}


def hooks_ran(_: object, registry: object, args: Any, kwargs: Any) -> None:
    event, scope = args[0] if args else kwargs["event"], current.get()
    hear = _AGENT_EVENTS.get(type(event).__name__)
    if hear and isinstance(scope, AgentScope) and scope.step is not None and scope.source is event.agent:
        hear(scope, event)
