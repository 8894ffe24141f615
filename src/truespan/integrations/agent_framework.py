"""Microsoft Agent Framework writes its own spans. This tells each what it does not record.

Middleware would not do: it runs outside those spans, misses unknown tools, and belongs to one agent.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ..conventions import attributes as attr
from ..conventions.control_flow import verdict_of_exception
from ..conventions.dialects.agent_framework import DEFAULT_NAMES, LIMIT_REACHED
from ..conventions.replies import unusable_reply
from ..core import guard
from ..core.outcomes import AGENTS, INTERRUPTED, SUCCESS, Kind, Outcome, failure
from ..core.results import APPROVAL_REJECTED, TOOL_ERROR
from ..core.values import is_a
from ..runtime import pauses
from ..runtime.observing import ReaderScope, own_step, report_result, write_failed_call
from ..runtime.patching import Function, Patch, PatchSet, after, around, before
from ..runtime.registry import INTEGRATIONS
from ..runtime.scopes import StepScope, scoped
from ..runtime.step import TrackedStep
from ..runtime.tracker import live
from ..spans.step import Writes

_TRACING, _TOOLS = "agent_framework.observability", "agent_framework._tools"
_TYPES, _WORKFLOWS = "agent_framework._types", "agent_framework._workflows"
_HAND_OFF = "handoff_to_"

_guard = guard.Guard("the Agent Framework integration")
# One function is given a response, and the next its span.
_response: ContextVar[Any] = ContextVar("truespan-agent-framework", default=None)


def _failed(_: Any, args: Any, kwargs: Any) -> None:
    given = dict(zip(("span", "exception"), args, strict=False), **kwargs)
    if step := own_step(given["span"]):
        step.report(verdict_of_exception(given["exception"]))


def _note_response(_: Any, args: Any, _kwargs: Any) -> None:
    _response.set(args[1])


def _responded(_: Any, _args: Any, kwargs: Any) -> None:
    response, step = _response.get(), own_step(kwargs["span"])
    _response.set(None)
    if response is None or step is None or step.reported is not None:
        return
    if step.kind is Kind.MODEL:
        contents = [content for message in response.messages for content in message.contents]
        has_content = any(
            each.text if each.type == "text" else each.type not in ("text_reasoning", "usage")
            for each in contents
        )
        step.report(unusable_reply(response.finish_reason, has_content=has_content))
    elif step.kind in AGENTS and (requests := response.user_input_requests):
        names = ((each.function_call or each).name for each in requests)
        pauses.note(step, requests[0].id if step.kind is Kind.RUN else None, filter(None, names))
        step.report(INTERRUPTED)
    elif step.kind in AGENTS:
        step.set_output(response.text)
        step.report(SUCCESS)  # the answer rule has seen more than the dialect can


def _stream_started(span: Any, *_: Any) -> None:
    """A stream that is closed or dropped ends its span just as one that was read to its end."""
    if step := own_step(span):
        step.report(INTERRUPTED)


class _Pull:
    """Around each pull of a stream, with the stream's span current."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is StopAsyncIteration:
            with _guard:
                if (step := own_step()) and step.reported is INTERRUPTED:
                    step.report(None)


def _follow_stream(result: Any, *_: Any) -> None:
    if is_a(result, sys.modules[_TYPES].ResponseStream):
        result.with_pull_context_manager(_Pull)


def _run_agent(function: Function, _: Any, args: Any, kwargs: Any) -> Any:
    def execute(original: Callable[[], Any]) -> Any:
        _resume(kwargs.get("messages"))
        return original()

    if "execute" in kwargs:
        kwargs["execute"] = functools.partial(execute, kwargs["execute"])
    result = function(*args, **kwargs)
    _guard.call(_follow_stream, result)
    return result


@_guard
def _resume(messages: Any) -> None:
    """The last message of a resume holds a person's answers. Those before it are history."""
    last = messages[-1] if is_a(messages, (list, tuple)) and messages else messages
    if (agent := own_step()) is None:
        return
    if agent.parent is None or agent.parent.kind is not Kind.NODE:  # in a workflow, the messages are shared
        agent.task = getattr(last, "text", last)
    for content in getattr(last, "contents", [last]):
        if getattr(content, "type", None) in ("function_approval_response", "function_result"):
            if pause := pauses.resume(content.id):
                pause.carry_into(agent)
            if content.approved is False and (call := content.function_call):
                write_failed_call(
                    agent, call.name, call.call_id, failure("the call was rejected", APPROVAL_REJECTED)
                )


def _limit_reached(has_no_answer: bool, *_: Any) -> None:
    if has_no_answer and (agent := own_step()) and agent.is_loop:
        agent.out_of_budget(LIMIT_REACHED)


class _Call(StepScope):
    """From before the arguments are checked. The framework's span, if one comes, covers only the function."""

    step: TrackedStep

    def returned(self, value: Any) -> None:
        if value.type == "function_approval_request":
            self.step.finish(INTERRUPTED)
        elif value.exception is not None and not (self.step.reported and self.step.reported.failed):
            self.step.finish(failure(value.exception or value.result, TOOL_ERROR))
        else:
            self.step.finish(self.step.reported or SUCCESS)

    def raised(self, error: BaseException) -> None:
        verdict = verdict_of_exception(error)
        if verdict.outcome is not Outcome.SUCCESS:
            self.step.finish(verdict)
        elif (result := getattr(error, "result", None)) is not None and hasattr(result, "exception"):
            self.returned(result)  # middleware ended the loop, as it does for a hand-off
        else:
            self.step.finish(self.step.reported or SUCCESS)


def _call(_: Any, _args: Any, kwargs: Any) -> StepScope | None:
    if not (
        INTEGRATIONS["agent_framework"].is_tracing() and sys.modules[_TRACING].OBSERVABILITY_SETTINGS.ENABLED
    ):
        return None
    call, tools = kwargs["function_call_content"], kwargs["tool_map"]
    is_approved = call.type != "function_call"
    call = call.function_call if is_approved else call
    if call is None or (is_approved and call.name not in tools):
        return None  # the model's provider runs it
    step = live.start(Kind.TOOL, call.name, None, {attr.CALL_ID: call.call_id}, writes=Writes.IF_FAILED)
    step.task = call.arguments
    if (agent := getattr(tools.get(call.name), "_wrapped_agent", None)) is not None:
        if is_a(agent, sys.modules["agent_framework"].WorkflowAgent):
            agent = agent.workflow  # only the workflow has a span, so its name is the delegation's
        has_name = agent.name and not re.fullmatch(DEFAULT_NAMES, agent.name)
        step.hands_to(agent.name if has_name else step.name, attr.RETURN_TO_CALLER)
    elif step.name.startswith(_HAND_OFF):
        step.hands_to(step.name.removeprefix(_HAND_OFF), attr.PASS_CONTROL)
    return _Call(step)


def _function_returned(result: Any, *_: Any) -> None:
    if (tool := own_step()) is None or tool.kind is not Kind.TOOL:
        return
    content = sys.modules[_TYPES].Content
    items = result if type(result) is list else [result]
    is_content = bool(items) and all(is_a(each, content) for each in items)
    report_result(tool, "\n".join(each.text or "" for each in items) if is_content else result)
    if is_content and all(each.type == "error" for each in items):
        tool.report(failure([each.message or each.error_code for each in items], TOOL_ERROR))


class _Workflow(ReaderScope):
    def __init__(self, workflow: TrackedStep) -> None:
        super().__init__(None)
        self._workflow = workflow
        self._requests: list[Any] = []

    def yielded(self, item: Any) -> None:
        if item.type == "request_info":
            self._requests.append(item)

    def returned(self, value: Any) -> None:
        if self._requests:
            calls = (getattr(each.data, "function_call", None) for each in self._requests)
            key = self._requests[0].request_id if self._workflow.kind is Kind.RUN else None
            pauses.note(self._workflow, key, (each.name for each in calls if each is not None))
            self._workflow.report(INTERRUPTED)


def _run_workflow(*_: Any) -> StepScope | None:
    workflow = own_step()
    return None if workflow is None else _Workflow(workflow)


def _resume_workflow(_: Any, args: Any, _kwargs: Any) -> None:
    if (workflow := own_step()) and workflow.kind is Kind.RUN and (pause := pauses.resume(args[0])):
        pause.carry_into(workflow)


PATCHES = PatchSet(
    "Microsoft Agent Framework",
    [
        # Without content, a failed span has no reason. Each of these modules imports the function.
        *(
            Patch(module, "capture_exception", before(_failed))
            for module in (_TRACING, _TOOLS, f"{_WORKFLOWS}._workflow", f"{_WORKFLOWS}._functional")
        ),
        # An unusable reply, a pause and its resume, and a reader that leaves all look like success.
        Patch(_TRACING, "_get_response_attributes", before(_note_response)),
        Patch(_TRACING, "_capture_response", before(_responded)),
        Patch(_TRACING, "_start_streaming_span", after(_stream_started)),
        Patch(_TRACING, "ChatTelemetryLayer.get_response", after(_follow_stream)),
        Patch(_TRACING, "AgentTelemetryLayer._trace_agent_invocation", around(_run_agent)),
        Patch(f"{_WORKFLOWS}._runner", "RunnerImpl.run_until_convergence", scoped(_run_workflow)),
        Patch(
            f"{_WORKFLOWS}._runner_context",
            "InProcRunnerContext.send_request_info_response",
            before(_resume_workflow),
        ),
        # So do a limit and a returned error, and a call that never starts has no span.
        Patch(_TOOLS, "_ensure_function_invocation_limit_fallback_response", after(_limit_reached)),
        Patch(_TOOLS, "FunctionTool._invoke_function", after(_function_returned)),
        Patch(_TOOLS, "_auto_invoke_function", scoped(_call)),
    ],
)
install, uninstall = PATCHES.apply, PATCHES.undo
