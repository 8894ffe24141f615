"""Tool calls and hand-offs. The SDK turns most of their failures into text, and these hear of it first."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Iterable
from typing import Any

from agents import (
    AgentOutputSchemaBase,
    AgentsException,
    FunctionToolResult,
    ToolApprovalItem,
    UserError,
)

from ...kit import (
    INTERRUPTED,
    SUCCESS,
    UNKNOWN,
    Kind,
    Verdict,
    attr,
    cancelled,
    error_types,
    failure,
    values,
    verdict_of_result,
)
from . import items
from .calls import SDK, SdkCall, current, field, verdict_of
from .runs import Run, current_run

_HAND_OFF_PREFIX = "transfer_to_"
# The tools that run at the provider, and the conventions' type for each.
_HOSTED_CALLS = {
    "mcp_call": "extension",
    "mcp_list_tools": "extension",
    "web_search_call": "extension",
    "file_search_call": "datastore",
    "code_interpreter_call": "extension",
    "image_generation_call": "extension",
}


class ToolCall(SdkCall):
    span_types: tuple[str, ...] = ("function",)
    # A failure that stands whatever the call returns.
    failure: Verdict | None = None
    # A failure and the text made of it. It stands if that text is passed on, since a wrapper may retry.
    handled: tuple[object, Verdict] | None = None
    # The failure that an MCP server flagged in its result.
    flagged: Verdict | None = None

    def __init__(self, run: Run, name: object, call: object, attributes: dict[str, Any]) -> None:
        self._run, self._call_id = run, field(call, "call_id")
        attributes = {attr.CALL_ID: self._call_id, attr.TOOL_TYPE: "function", **attributes}
        here = attr.INFERRED not in attributes
        super().__init__(run.start(Kind.TOOL, name, attributes, items.arguments(call), here=here))

    def answered(self, output: object) -> None:
        shown = items.tool_output(output)
        self.step.set_output(shown)
        self.finish(self._verdict_of_output(output, shown))

    def _verdict_of_output(self, output: object, shown: object) -> Verdict:
        if self.handled is not None and _passes_on(output, self.handled[0]):
            return self.failure or self.handled[1]
        verdict = self.failure or verdict_of_result(self.step.name, shown, self.flagged)
        # After `uninstrument()`, nothing reveals a failure that became text.
        return UNKNOWN if verdict is SUCCESS and not SDK.is_tracing() else verdict

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        if error is not None:
            return self.failure or verdict_of(_unwrapped(error))
        if (output := field(span_data, "output")) is not None:
            return self._verdict_of_output(output, items.tool_output(output))
        return self.failure or self.flagged or (self.handled and self.handled[1]) or None

    def raised(self, error: BaseException) -> None:
        self.finish(self.failure or verdict_of(_unwrapped(error)))

    def finish(self, verdict: Verdict) -> None:
        cause_is_known = verdict is self.failure
        self.failure = self.handled = self.flagged = None
        if cause_is_known:
            self.step.finish_now(verdict)
        else:
            self.step.finish(verdict)
        verdict = self.step.verdict or verdict  # an agent inside the tool may have had no answer
        if verdict.failed:
            self._run.failed_calls[self._call_id] = verdict._replace(exception=None)
        elif verdict is INTERRUPTED:
            self._run.is_paused = True


def _unwrapped(error: BaseException) -> BaseException:
    """The SDK raises a `UserError` from any exception of a tool that is not its own."""
    cause = error.__cause__
    is_wrapped = type(error) is UserError and cause is not None and not isinstance(cause, AgentsException)
    return cause if cause is not None and is_wrapped else error


def _passes_on(output: Any, text: Any) -> bool:
    return output is text or (
        values.is_a(output, str) and values.is_a(text, str) and str.__contains__(output, text)
    )


def _handing_to(target: str | None, mode: str) -> dict[str, Any]:
    return {attr.TARGET: target, attr.TRANSFER_MODE: mode} if target else {}


class FunctionCall(ToolCall):
    """A function tool, an MCP server's tool, or an agent used as a tool."""

    def __init__(self, run: Run, options: dict[str, Any]) -> None:
        tool, self._state = options["func_tool"], options["task_state"]
        self.function_name = tool.name
        attributes = _handing_to(field(field(tool, "_agent_instance"), "name"), attr.RETURN_TO_CALLER)
        self._runs_agent = attr.TARGET in attributes
        attributes[attr.TOOL_DESCRIPTION] = tool.description or None
        super().__init__(run, field(tool, "qualified_name") or tool.name, options["tool_call"], attributes)

    def _waits(self) -> bool:
        """Whether the call, or the agent that it runs, waits for an approval."""
        agent_waits = self._runs_agent and self.step.waits_for_person
        return (agent_waits or not self._state.in_post_invoke_phase) and self.failure is None

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        return INTERRUPTED if error is None and self._waits() else super().predicted_verdict(span_data, error)

    def returned(self, result: Any) -> None:
        if values.is_a(result, FunctionToolResult):  # it was not let run
            if values.is_a(result.run_item, ToolApprovalItem):
                return self.finish(INTERRUPTED)
            result = result.output
        elif self._runs_agent and self._waits():
            return self.finish(INTERRUPTED)
        self.answered(result)

    def finish(self, verdict: Verdict) -> None:
        self._state = None
        super().finish(verdict)


class BuiltInCall(ToolCall):
    """A shell, patch, computer or custom tool that runs in this process."""

    def __init__(self, run: Run, options: dict[str, Any]) -> None:
        planned = options.get("call") or options["action"]
        (tool,) = (value for name, value in vars(planned).items() if name.endswith("_tool"))
        attributes = {attr.TOOL_DESCRIPTION: field(tool, "description") or None}
        super().__init__(run, tool.name, planned.tool_call, attributes)

    def returned(self, item: Any) -> None:
        if values.is_a(item, ToolApprovalItem):
            return self.finish(INTERRUPTED)
        if self.failure is None and field(item.raw_item, "status") == "failed":
            self.failure = failure(item.output, error_types.TOOL_ERROR)
        self.answered(item.output)


class HandOff(ToolCall):
    """The tool that makes a hand-off. Its success says nothing about the target, which runs after it."""

    span_types = ("handoff",)

    def __init__(self, run: Run, options: dict[str, Any]) -> None:
        chosen, *others = options["run_handoffs"]
        target = chosen.handoff.agent_name
        for other in others:
            lost = None if other.handoff.agent_name == target else other.handoff.agent_name
            verdict = failure(f"ignored for the hand-off to {target} in the same turn", "handoff_ignored")
            _infer(run, other.tool_call.name, other.tool_call, verdict, _handing_to(lost, attr.PASS_CONTROL))
        if field(chosen.handoff, "failure_error_function") is not None:
            options["run_handoffs"] = [self._listening(chosen), *others]
        attributes = _handing_to(target, attr.PASS_CONTROL)
        attributes[attr.TOOL_DESCRIPTION] = chosen.handoff.tool_description or None
        super().__init__(run, chosen.tool_call.name, chosen.tool_call, attributes)

    def _listening(self, planned: Any) -> Any:
        """A copy of a planned hand-off that shows us the exception, which only this function is given."""
        explain = planned.handoff.failure_error_function

        def failure_error_function(context: object, error: Exception) -> Any:
            with SDK.guard:
                self.failure = verdict_of(error)
            return explain(context, error)

        planned = copy.copy(planned)
        planned.handoff = copy.copy(planned.handoff)
        planned.handoff.failure_error_function = failure_error_function
        return planned

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        return super().predicted_verdict(span_data, error) or SUCCESS

    def returned(self, result: Any) -> None:
        agent = field(result.next_step, "new_agent")
        if agent is None:
            return self.finish(self.failure or UNKNOWN)
        self.step.hands_to(agent.name)
        self.finish(SUCCESS)
        self._run.hand_off(agent)


def _infer(run: Run, name: str, call: object, verdict: Verdict, attributes: dict[str, Any]) -> None:
    """Record the failure of a call that never ran in this process."""
    ToolCall(run, name, call, {**attributes, attr.INFERRED: True}).finish(verdict)


def _open_call() -> ToolCall | None:
    call = current.get()
    return call if isinstance(call, ToolCall) and call.step.verdict is None else None


def error_became_text(text: object, _: object, _args: object, kwargs: Any) -> None:
    if text is None:
        return
    verdict = verdict_of(kwargs["error"])
    if not isinstance(current.get(), ToolCall):  # the application or a realtime session called the tool
        _record_failure(kwargs["function_tool"].name, verdict)
    elif (call := _open_call()) is not None:
        if isinstance(kwargs["error"], asyncio.CancelledError):
            call.failure = verdict
        else:
            call.handled = (text, verdict)


def server_failed(error: BaseException, server: Any, *_: object) -> None:
    """An MCP server that cannot be reached or listed is a failed tool step with the server's name."""
    if isinstance(error, Exception) and _open_call() is None:
        _record_failure(server.name, verdict_of(error))


def _record_failure(name: str, verdict: Verdict) -> None:
    if SDK.is_tracing():
        run = current_run()
        SDK.infer(Kind.TOOL, name, run.agent if run else None).finish(verdict)


def built_in_failed(_: object, args: Any, _kwargs: object) -> None:
    if (call := _open_call()) is not None:
        call.failure = verdict_of(args[0])


def timed_out(_: object, error: Any, *_arguments: object) -> None:
    if (call := _open_call()) is not None and error.tool_name == field(call, "function_name"):
        call.failure = cancelled(error)


def guardrail_ran(output: Any, *_: object) -> None:
    if output.behavior["type"] == "reject_content" and (call := _open_call()) is not None:
        call.failure = failure(output.behavior["message"], "guardrail_rejected")


def mcp_answered(_: object, _args: object, kwargs: Any) -> None:
    if (call := _open_call()) is not None:
        result = kwargs["result"]
        is_error = field(result, "is_error") or field(result, "isError")
        call.flagged = failure(result.content, error_types.TOOL_ERROR) if is_error else None


def rejected(message: str, _: object, _args: object, kwargs: Any) -> None:
    verdict = failure(message, error_types.APPROVAL_REJECTED)
    if (call := _open_call()) is not None:
        call.failure = verdict
    elif (run := current_run()) is not None:  # a resumed run does not start a rejected call
        target = field(field(kwargs.get("existing_pending"), "tool_origin"), "agent_name")
        asked = kwargs.get("tool_call") or {"call_id": kwargs["call_id"]}
        _infer(run, kwargs["tool_name"], asked, verdict, _handing_to(target, attr.RETURN_TO_CALLER))


def unknown_tools_answered(answers: list[Any], _: object, _args: object, kwargs: Any) -> None:
    for missing, answer in zip(kwargs["calls"], answers, strict=True):
        _unknown_tool(missing.tool_name, missing.tool_call, answer.output)


def response_refused(error: BaseException, _: object, _args: object, kwargs: Any) -> None:
    """By default, a call to a tool that does not exist fails the run."""
    named, found, _agent = str(error).removeprefix("Tool ").partition(" not found in agent ")
    for call in kwargs["response"].output if found else ():
        if named in (name := field(call, "name"), f"{field(call, 'namespace')}.{name}"):
            return _unknown_tool(named, call, str(error))


def _unknown_tool(name: str, call: object, reason: object) -> None:
    if (run := current_run()) is not None:
        target = name.removeprefix(_HAND_OFF_PREFIX) if name.startswith(_HAND_OFF_PREFIX) else None
        _infer(
            run, name, call, failure(reason, error_types.UNKNOWN_TOOL), _handing_to(target, attr.PASS_CONTROL)
        )


def answer_was_invalid(run: Run, failed: Any) -> None:
    """A structured answer that fails validation is a failed call of a tool that is named for its type."""
    if any(map(items.text, failed.run_data.raw_responses[-1].output)):
        wanted = failed.run_data.last_agent.output_type
        name = wanted.name() if isinstance(wanted, AgentOutputSchemaBase) else field(wanted, "__name__")
        _infer(run, name or "final_output", None, verdict_of(failed.error), {attr.TOOL_TYPE: None})


def infer_hosted_calls(run: Run, output: Iterable[object]) -> None:
    """A hosted tool runs at the provider, and shows only as an item of the model's response.

    A call is a step if it failed, or if it succeeded after a failure that it may make good.
    """
    for item in output:
        if (sort := field(item, "type")) not in _HOSTED_CALLS:
            continue
        name = field(item, "name") or field(item, "server_label") or sort.removesuffix("_call")
        error = field(item, "error")
        if error or field(item, "status") == "failed":
            run.failed_hosted_tools.add(name)
            verdict = failure(error or "the provider reports that the call failed", error_types.TOOL_ERROR)
        elif name in run.failed_hosted_tools and field(item, "status") == "completed":
            verdict = SUCCESS
        else:
            continue
        asked = {"call_id": field(item, "id"), "arguments": items.arguments(item)}
        call = ToolCall(run, name, asked, {attr.TOOL_TYPE: _HOSTED_CALLS[sort], attr.INFERRED: True})
        call.step.reply_id = None  # the provider makes the calls of one reply in turn, so one can be a retry
        call.finish(verdict)
