"""Tool calls and hand-offs. The SDK turns most of their failures into text, and these hear of it first."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Iterable
from typing import Any

from agents import ToolApprovalItem, UserError

from ...conventions import attributes as attr
from ...core.content import captured
from ...core.outcomes import INTERRUPTED, SUCCESS, UNKNOWN, Kind, Outcome, Verdict, failure, verdict_for
from ...core.results import TOOL_ERROR, returned_failure, verdict_of_result
from ...core.steps import Attributes
from ...core.values import field
from ...runtime.step import TrackedStep
from ...runtime.tracker import live
from . import items
from .runs import Run, acting_agent
from .scopes import Scope, current, finish_now, guarded, verdict_of

_HAND_OFF_PREFIX = "transfer_to_"
_HOSTED_CALLS = {
    "mcp_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
}

# False without a patch that reveals failures. A call that returns text is then no evidence of success.
sees_failures = False


class ToolCall(Scope):
    # A failure that stands whatever the call returns.
    failure: Verdict | None = None
    # The failure that an MCP server flagged in its result.
    flagged: Verdict | None = None

    def __init__(
        self,
        agent: TrackedStep,
        name: object,
        call: object,
        target: str | None = None,
        *,
        inferred: bool = False,
    ) -> None:
        self.awaited = target
        attributes: Attributes = {
            attr.CALL_ID: field(call, "call_id"),
            attr.TARGET: target,
            attr.INFERRED: inferred or None,
        }
        self.step = live.start(Kind.TOOL, name, agent, attributes, captured(items.arguments(call)))

    def answered(self, output: object) -> None:
        shown = items.tool_output(output)
        self.step.set_output(shown)
        if self.handled is not None and _passes_on(output, self.handled[0]):
            self.failure = self.failure or self.handled[1]
        verdict = self.failure or verdict_of_result(self.step.name, shown)
        if verdict is SUCCESS:
            verdict = self.flagged or (SUCCESS if sees_failures else UNKNOWN)
        if verdict.failed and isinstance(self.outer, Run):
            self.outer.failed_outputs.append((output, verdict))
        self.finish(verdict)

    def raised(self, error: BaseException) -> None:
        if isinstance(error, UserError) and error.__cause__ and str(error).startswith("Error running tool"):
            error = error.__cause__
        self.finish(self.failure or verdict_of(error))

    def finish(self, verdict: Verdict) -> None:
        cause_is_known = verdict is self.failure
        self.failure = self.handled = self.flagged = None
        (finish_now if cause_is_known else live.finish)(self.step, verdict)


def _passes_on(output: object, text: object) -> bool:
    return output is text or (isinstance(output, str) and isinstance(text, str) and text in output)


class FunctionCall(ToolCall):
    """A function tool, an MCP server's tool, or an agent used as a tool."""

    def __init__(self, run: Run, options: dict[str, Any]) -> None:
        tool = options["func_tool"]
        target = field(field(tool, "_agent_instance"), "name")
        self._task = options["task_state"] if target else None
        super().__init__(run.agent, field(tool, "qualified_name") or tool.name, options["tool_call"], target)

    def returned(self, result: Any) -> None:
        if type(result).__name__ == "FunctionToolResult":  # it was not let run
            if isinstance(result.run_item, ToolApprovalItem):
                return self.finish(INTERRUPTED)
            result = result.output
        elif self._task is not None and not self._task.in_post_invoke_phase and self.failure is None:
            return self.finish(INTERRUPTED)  # its agent is waiting for an approval
        self.answered(result)

    def finish(self, verdict: Verdict) -> None:
        self._task = None
        super().finish(verdict)


class BuiltInCall(ToolCall):
    """A shell, patch, computer or custom tool that runs in this process."""

    def __init__(self, run: Run, options: dict[str, Any]) -> None:
        planned = options.get("call") or options["action"]
        (tool,) = (value for name, value in vars(planned).items() if name.endswith("_tool"))
        super().__init__(run.agent, tool.name, planned.tool_call)

    def returned(self, item: Any) -> None:
        if isinstance(item, ToolApprovalItem):
            return self.finish(INTERRUPTED)
        if self.failure is None and field(item.raw_item, "status") == "failed":
            self.failure = failure(item.output, TOOL_ERROR)
        self.answered(item.output)


class HandOff(ToolCall):
    """The tool that makes a hand-off. Its success says nothing about the target, which runs after it."""

    def __init__(self, run: Run, options: dict[str, Any]) -> None:
        self._run = run
        chosen, *others = options["run_handoffs"]
        target = chosen.handoff.agent_name
        for other in others:
            lost = other.handoff.agent_name
            verdict = failure(f"ignored for the hand-off to {target} in the same turn", "handoff_ignored")
            _infer(
                run.agent, other.tool_call.name, other.tool_call, verdict, None if lost == target else lost
            )
        if chosen.handoff.failure_error_function is not None:
            options["run_handoffs"] = [self._listening(chosen), *others]
        super().__init__(run.agent, chosen.tool_call.name, chosen.tool_call, target)

    def _listening(self, planned: Any) -> Any:
        """A copy of a planned hand-off that shows us the exception, which only this function is given."""
        explain = planned.handoff.failure_error_function

        def failure_error_function(context: object, error: Exception) -> Any:
            self.failure = guarded(verdict_of, error)
            return explain(context, error)

        planned = copy.copy(planned)
        planned.handoff = copy.copy(planned.handoff)
        planned.handoff.failure_error_function = failure_error_function
        return planned

    def returned(self, result: Any) -> None:
        agent = field(result.next_step, "new_agent")
        if agent is None:
            return self.finish(self.failure or UNKNOWN)
        self.step.end_attributes[attr.TARGET] = agent.name
        self.finish(SUCCESS)
        self._run.hand_off(agent.name)


def _infer(agent: TrackedStep, name: str, call: object, verdict: Verdict, target: str | None) -> None:
    """Record the failure of a call that never ran in this process."""
    ToolCall(agent, name, call, target, inferred=True).finish(verdict)


def _open_call() -> ToolCall | None:
    call = current.get()
    return call if isinstance(call, ToolCall) and call.step.verdict is None else None


def error_became_text(text: object, *, error: BaseException, **_: object) -> None:
    if text is not None and (call := _open_call()) is not None:
        verdict = verdict_of(error)
        if isinstance(error, asyncio.CancelledError):
            call.failure = verdict
        else:
            call.handled = (text, verdict)


def built_in_failed(_: object, error: BaseException) -> None:
    if (call := _open_call()) is not None:
        call.failure = verdict_of(error)


def timed_out(_: object, error: Any, *_args: object, **_kwargs: object) -> None:
    if (call := _open_call()) is not None and call.step.name.endswith(error.tool_name):
        call.failure = verdict_for(Outcome.CANCELLED, error)


def guardrail_ran(output: Any, *_args: object, **_kwargs: object) -> None:
    if output.behavior["type"] == "reject_content" and (call := _open_call()) is not None:
        call.failure = failure(output.behavior["message"], "guardrail_rejected")


def mcp_answered(_: object, *_args: object, result: object, **_kwargs: object) -> None:
    if (call := _open_call()) is not None:
        call.flagged = returned_failure(result)


def rejected(message: str, *, tool_name: str, call_id: str, **options: Any) -> None:
    verdict = failure(message, "approval_rejected")
    if (call := _open_call()) is not None:
        call.failure = verdict
    elif (agent := acting_agent()) is not None:  # a resumed run does not start a rejected call
        target = field(field(options.get("existing_pending"), "tool_origin"), "agent_name")
        _infer(agent, tool_name, options.get("tool_call") or {"call_id": call_id}, verdict, target)


def unknown_tools_answered(answers: list[Any], *, calls: list[Any], **_: object) -> None:
    for missing, answer in zip(calls, answers, strict=True):
        _unknown_tool(missing.tool_name, missing.tool_call, answer.output)


def response_refused(error: Exception, *, response: Any, **_: object) -> None:
    """By default, a call to a tool that does not exist fails the run."""
    named, found, _agent = str(error).removeprefix("Tool ").partition(" not found in agent ")
    for call in response.output if found else ():
        if named in (name := field(call, "name"), f"{field(call, 'namespace')}.{name}"):
            return _unknown_tool(named, call, str(error))


def infer_hosted_failures(output: Iterable[object]) -> None:
    """A hosted tool runs at the provider, and shows only as an item of the model's response."""
    for item in output:
        if (sort := field(item, "type")) in _HOSTED_CALLS:
            error = field(item, "error")
            if (error or field(item, "status") == "failed") and (agent := acting_agent()) is not None:
                call = {"call_id": field(item, "id"), "arguments": items.arguments(item)}
                name = field(item, "name") or sort.removesuffix("_call")
                _infer(agent, name, call, failure(error, TOOL_ERROR), None)


def _unknown_tool(name: str, call: object, reason: object) -> None:
    if (agent := acting_agent()) is not None:
        target = name.removeprefix(_HAND_OFF_PREFIX) if name.startswith(_HAND_OFF_PREFIX) else None
        _infer(agent, name, call, failure(reason, "unknown_tool"), target)
