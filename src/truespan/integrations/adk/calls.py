"""How an ADK tool call or model call went, before a callback can hide it."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any

from opentelemetry import context as otel_context

from ...conventions import attributes as attr
from ...conventions.control_flow import verdict_of_exception
from ...conventions.replies import unusable_reply
from ...core.outcomes import INTERRUPTED, SUCCESS, Kind, Outcome, Verdict, failure
from ...core.reasons import reason_from, shortened
from ...core.results import APPROVAL_REJECTED, TOOL_ERROR, verdict_of_result
from ...core.values import class_names, is_a
from ...runtime import ambient
from ...runtime.step import TrackedStep
from . import agents


def tool_starts(_: object, args: Any, kwargs: Any) -> None:
    step, tool, context = _tool_step(), kwargs["tool"], kwargs["tool_context"]
    if step is None:
        return
    step.describe({attr.CALL_ID: context.function_call_id})
    step.task = kwargs["tool_args"]
    if _runs_agent(tool):
        step.hands_to(tool.agent.name, attr.RETURN_TO_CALLER)
    # ADK would put an agent that this call runs beside the call, where one failure would count as two.
    context._telemetry_context = dataclasses.replace(
        context._telemetry_context, otel_context=otel_context.get_current()
    )


def tool_raised(_: object, args: Any, kwargs: Any) -> None:
    step, error = _tool_step(), kwargs["error"]
    if step is None:
        return
    if type(kwargs["tool"]).__name__ == "BaseTool":
        # It stands in for an unknown tool, and the rest of the message is general advice.
        step.report(failure(str(error).partition("\n")[0], type(error).__name__))
    else:
        step.report(verdict_of_exception(error))


def tool_returned(_: object, args: Any, kwargs: Any) -> None:
    step, context = _tool_step(), kwargs["tool_context"]
    if step is None:
        return
    if step.reported is None:  # or it raised, and this result is a callback's
        step.set_output(kwargs["result"])
        step.report(_verdict(step, kwargs["tool"], context, kwargs["result"]))
    if target := context.actions.transfer_to_agent:
        step.hands_to(target, attr.PASS_CONTROL)
        if context._invocation_context.agent.root_agent.find_agent(target) is None:
            step.report(failure(f"there is no agent named {target!r}", "ValueError"))
    if context.actions.skip_summarization and (agent := step.agent()) is not None:
        verdict = step.reported if step.reported and step.reported.failed else step.unanswered
        if verdict is not None:  # the agent ends with this result
            agent.gave_up(verdict)


def tool_ends(_: object, args: Any, kwargs: Any) -> None:
    step, scope, passing = _tool_step(), agents.current.get(), sys.exc_info()[1]
    if step is None:
        return
    if scope is not None:
        scope.inner.pop(step, None)
    if kwargs.get("error") is not None:
        step.report(None)  # the span has it
    elif step.reported is None and kwargs.get("function_response_event") is None and passing is not None:
        step.report(verdict_of_exception(passing))


def model_replied(_: object, args: Any, kwargs: Any) -> None:
    step, reply = ambient.current_step(), args[2]
    if step is None or step.kind is not Kind.MODEL:
        return
    parts = (reply.content and reply.content.parts) or ()
    has_content = any(not part.thought and (part.text is None or part.text.strip()) for part in parts)
    # A prompt that was blocked has an error code and no finish reason.
    code = getattr(reply.error_code, "value", reply.error_code)
    verdict = unusable_reply(code or getattr(reply.finish_reason, "value", None), has_content=has_content)
    if verdict is not None and reply.error_message:
        verdict = verdict._replace(reason=shortened(f"{verdict.reason}: {reason_from(reply.error_message)}"))
    elif verdict is None and code and not has_content:
        verdict = failure(reply.error_message or code, code)
    step.report(verdict)


def _verdict(step: TrackedStep, tool: Any, context: Any, result: Any) -> Verdict | None:
    """None leaves it to the span, since many of ADK's own tools know their own forms of failure."""
    actions, confirmation = context.actions, context.tool_confirmation
    if actions.requested_tool_confirmations or actions.requested_auth_configs:
        return INTERRUPTED
    if tool.is_long_running and result is None:
        return INTERRUPTED
    if (
        confirmation is not None
        and not confirmation.confirmed
        and (found := verdict_of_result(step.name, result)).failed
    ):
        return found._replace(error_type=APPROVAL_REJECTED)
    scope = agents.current.get()
    if _runs_agent(tool) and scope is not None and (inner := scope.inner.get(step)) and inner.verdict:
        # Both come back as plain text: an agent's exception, and a pause that an `AgentTool` cannot pass on.
        if inner.verdict.failed:
            return inner.verdict._replace(exception=None, forced=None)
        if inner.verdict.outcome is Outcome.INTERRUPTED:
            return failure(f"{inner.name} paused, and an AgentTool cannot resume it", TOOL_ERROR)
    verdict = verdict_of_result(step.name, result)
    # ADK takes any `error` for a failure, also a margin of error.
    overrules_adk = verdict is not SUCCESS or (is_a(result, dict) and dict.__contains__(result, "error"))
    return verdict if overrules_adk else None


def _runs_agent(tool: object) -> bool:
    return "AgentTool" in class_names(tool)


def _tool_step() -> TrackedStep | None:
    """A tool that is a graph's node has only the node's span."""
    step = ambient.current_step()
    return step if step is not None and step.observed and step.kind in (Kind.TOOL, Kind.NODE) else None
