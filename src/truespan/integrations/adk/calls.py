"""How an ADK tool call or model call went, before a callback can hide it."""

from __future__ import annotations

import dataclasses
import sys
import weakref
from typing import Any

from ...kit import (
    INTERRUPTED,
    SUCCESS,
    UNKNOWN,
    Kind,
    Outcome,
    Reply,
    Step,
    Verdict,
    attr,
    context,
    error_types,
    failure,
    values,
    verdict_of_exception,
    verdict_of_result,
)
from .agents import ADK, AgentScope, current, has_content, text_of

# Older versions do not say that a callback answered in a tool's place, but call each tool in this module.
OLD_CALLER = "google.adk.flows.llm_flows.functions"
_not_called: weakref.WeakSet[Step] = weakref.WeakSet()


def tool_starts(_: object, args: Any, kwargs: Any) -> None:
    step, tool, call = _tool_step(), kwargs["tool"], kwargs["tool_context"]
    if step is None:
        return
    step.describe({attr.CALL_ID: call.function_call_id})
    step.task = kwargs["tool_args"]
    if hasattr(sys.modules.get(OLD_CALLER), "__call_tool_async"):
        _not_called.add(step)
    if _runs_agent(tool):
        step.hands_to(tool.agent.name, attr.RETURN_TO_CALLER)
    # ADK would put an agent that this call runs beside the call, where one failure would count as two.
    if hasattr(call, "_telemetry_context"):
        call._telemetry_context = dataclasses.replace(call._telemetry_context, otel_context=ADK.here())


def tool_called(*_: object) -> None:
    if (step := _tool_step()) is not None:
        _not_called.discard(step)


def tool_raised(_: object, args: Any, kwargs: Any) -> None:
    step, tool, error = _tool_step(), kwargs["tool"], kwargs["error"]
    if type(tool).__name__ == "BaseTool":
        # It stands in for an unknown tool, and the rest of the message is general advice.
        verdict = failure(str(error).partition("\n")[0], error_types.UNKNOWN_TOOL)
        if step is None:  # older versions have no span for it
            _add_failed_call(tool.name, kwargs["tool_context"].function_call_id, verdict)
        else:
            step.report(verdict)
    elif step is not None:
        step.report(verdict_of_exception(error))


def tool_returned(_: object, args: Any, kwargs: Any) -> None:
    step, call, scope = _tool_step(), kwargs["tool_context"], current.get()
    if step is None:
        return
    if step.reported is None:  # or it raised, and this result is a callback's
        step.set_output(kwargs["result"])
        verdict = _verdict(step, kwargs["tool"], call, kwargs["result"])
        step.report(UNKNOWN if verdict is None and step in _not_called else verdict)
    if target := call.actions.transfer_to_agent:
        step.hands_to(target, attr.PASS_CONTROL)
        if call._invocation_context.agent.root_agent.find_agent(target) is None:
            step.report(failure(f"there is no agent named {target!r}", error_types.UNKNOWN_AGENT))
    if call.actions.skip_summarization and isinstance(scope, AgentScope):
        verdict = step.reported if step.reported and step.reported.failed else step.unanswered
        scope.final_failure = verdict._replace(exception=None) if verdict and verdict.failed else None


def tool_ends(_: object, args: Any, kwargs: Any) -> None:
    step, scope, passing = _tool_step(), current.get(), sys.exc_info()[1]
    if step is None:
        return
    if scope is not None:
        scope.inner.pop(step, None)
    if kwargs.get("error") is not None:
        step.report(verdict_of_exception(kwargs["error"]))
    elif step.reported is None and kwargs.get("function_response_event") is None and passing is not None:
        step.report(verdict_of_exception(passing))


def replaced(_: object, args: Any, kwargs: Any) -> None:
    """A callback gave a result in the tool's place. It may be a refusal, or come from a cache."""
    if args[1] == "before_tool_callback" and (step := _tool_step()) is not None and step.reported is None:
        step.report(UNKNOWN)


def toolset_failed(error: BaseException, toolset: Any, args: Any, kwargs: Any) -> None:
    """ADK lists a toolset before each model call, and one step for each agent says enough."""
    scope = current.get()
    if (
        isinstance(error, Exception)
        and isinstance(scope, AgentScope)
        and id(toolset) not in scope.failed_toolsets
    ):
        scope.failed_toolsets.add(id(toolset))
        _add_failed_call(
            toolset.tool_name_prefix or type(toolset).__name__, None, verdict_of_exception(error)
        )


def streaming_tool_failed(error: BaseException, _: object, args: Any, kwargs: Any) -> None:
    """The call's span ended when the tool began to stream."""
    if isinstance(error, Exception):
        _add_failed_call(args[1].name, args[3].function_call_id, verdict_of_exception(error))


def litellm_replied(_: object, args: Any, kwargs: Any) -> None:
    reply, scope = Reply(), current.get()
    reply.read(args[0])
    if reply.native_reason and isinstance(scope, AgentScope):
        scope.native_reason = reply.native_reason


def model_replied(_: object, __: object, args: Any, kwargs: Any) -> None:
    step, response, scope = context.own_step(), args[-1], current.get()
    if step is None or step.kind is not Kind.MODEL or response.partial:
        return
    reply = Reply()
    reply.read(response)
    reply.text, reply.has_other_content = text_of(response.content), has_content(response.content)
    # A prompt that was blocked has an error code and no finish reason.
    reply.native_reason, reply.error = response.error_code, response.error_message
    if isinstance(scope, AgentScope) and scope.native_reason:
        reply.native_reason, scope.native_reason = scope.native_reason, None
    if (usage := response.usage_metadata) and (
        usage.thoughts_token_count or usage.cached_content_token_count
    ):
        _mend_usage(reply, usage)
    verdict = step.replied(reply)
    if verdict.failed and response.error_message and not response.finish_reason:
        step.report(failure(response.error_message, response.error_code))
    # The span can stay open until whatever comes next, which then closes or cancels it.
    step.expect(None if verdict.failed else SUCCESS)
    step.review = lambda own: own if own.is_error else SUCCESS


def _mend_usage(reply: Reply, usage: Any) -> None:
    """ADK 1 leaves out thoughts and the cache. ADK 2 adds LiteLLM's thoughts to a count that has them."""
    if usage.total_token_count == (usage.prompt_token_count or 0) + (usage.candidates_token_count or 0):
        reply.attributes[attr.OUTPUT_TOKENS] = usage.candidates_token_count
    context.label_current_span(reply.attributes)


def _verdict(step: Step, tool: Any, call: Any, result: Any) -> Verdict | None:
    """None leaves it to the span, since many of ADK's own tools know their own forms of failure."""
    if call.actions.requested_tool_confirmations or call.actions.requested_auth_configs:
        return INTERRUPTED
    if tool.is_long_running and result is None:
        return INTERRUPTED
    scope = current.get()
    if _runs_agent(tool) and scope is not None and (inner := scope.inner.get(step)) and inner.verdict:
        # Both come back as plain text: an agent's exception, and a pause that an `AgentTool` cannot pass on.
        if inner.verdict.failed:
            return inner.verdict._replace(exception=None, forced=None)
        if inner.verdict.outcome is Outcome.INTERRUPTED:
            return failure(f"{inner.name} paused, and an AgentTool cannot resume it", error_types.TOOL_ERROR)
    verdict = verdict_of_result(step.name, result)
    if verdict.failed and call.tool_confirmation is not None and not call.tool_confirmation.confirmed:
        return verdict._replace(error_type=error_types.APPROVAL_REJECTED)
    # ADK takes any `error` for a failure, also a margin of error.
    overrules_adk = verdict is not SUCCESS or (
        values.is_a(result, dict) and dict.__contains__(result, "error")
    )
    return verdict if overrules_adk else None


def _add_failed_call(name: str, call_id: str | None, verdict: Verdict) -> None:
    if (scope := current.get()) is not None and scope.step is not None:
        ADK.infer(Kind.TOOL, name, scope.step, {attr.CALL_ID: call_id}).finish(verdict)


def _runs_agent(tool: object) -> bool:
    return values.is_class(tool, "google", "AgentTool")


def _tool_step() -> Step | None:
    """A tool that is a graph's node has only the node's span."""
    step = context.own_step()
    return step if step is not None and step.kind in (Kind.TOOL, Kind.NODE) else None
