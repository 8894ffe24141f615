"""Tool calls: an agent's, and those that the application makes itself."""

from __future__ import annotations

import re
from typing import Any

from ...kit import UNKNOWN, Kind, Step, Verdict, attr, error_types, failure, values, verdict_of_result
from .calls import LLAMA, Call, current_tool, is_of
from .workflows import Run, WorkflowStep

_DIRECT_METHODS = {"call", "acall", "__call__"}
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?: .*\n)+(.+)", re.MULTILINE)


class ToolCall(WorkflowStep):
    def __init__(self, run: Run, call: Any, beside: bool) -> None:
        tools = values.field(run.agents.get(run.acting), "tools") or ()
        described = (values.field(tool, "metadata") for tool in tools)
        metadata = next((each for each in described if values.field(each, "name") == call.tool_name), None)
        attributes = {attr.CALL_ID: call.tool_id, **_attributes(metadata)}
        step = LLAMA.start(Kind.TOOL, call.tool_name, run.agent, attributes, call.tool_kwargs, beside=beside)
        super().__init__(run, step, call.tool_id)
        is_hand_off = call.tool_name == "handoff" and len(run.agents) > 1
        if is_hand_off and isinstance(target := call.tool_kwargs.get("to_agent"), str):
            step.hands_to(target, attr.PASS_CONTROL)

    def completed(self, step: Step, event: Any) -> None:
        output = event.tool_output
        step.set_output(output.content)
        if (error := output.exception) is not None:
            return step.raised(error)
        found = flagged_failure(output) or self._refused_hand_off(step, output)
        verdict = verdict_of_result(step.name, output.raw_output, found)
        runs_code = step.name == "execute" and is_of(self.run.agents[self.run.acting], "CodeActAgent")
        if verdict is UNKNOWN and runs_code and (raised := _TRACEBACK.search(output.content)):
            verdict = failure(raised[1], error_types.TOOL_ERROR)
        if verdict.is_error and event.return_direct and not output.is_error and step.name != "handoff":
            self.run.agent.gave_up(verdict)  # the failure is about to be returned as the answer
        step.finish(verdict)

    def _refused_hand_off(self, step: Step, output: Any) -> Verdict | None:
        if step.attribute(attr.TRANSFER_MODE) != attr.PASS_CONTROL:
            return None
        target, allowed = step.attribute(attr.TARGET), self.run.agents[self.run.acting].can_handoff_to
        if target in self.run.agents and (allowed is None or target in allowed):
            return None
        return failure(output.content, error_types.TOOL_ERROR)


class _DirectCall(Call):
    step: Step

    def returned(self, output: Any) -> None:
        self.step.set_output(output.content)
        self.step.finish(verdict_of_result(self.step.name, output.raw_output, flagged_failure(output)))


def direct_call(tool: Any, method: str, arguments: Any, beside: bool) -> Call | None:
    """A call of a tool's own method is a step unless it is part of a tool call already."""
    if method not in _DIRECT_METHODS or not is_of(tool, "BaseTool") or current_tool() is not None:
        return None
    given = {name: value for name, value in arguments.items() if value}
    return _DirectCall(
        LLAMA.start(Kind.TOOL, tool.metadata.name, None, _attributes(tool.metadata), given, beside=beside)
    )


def flagged_failure(output: Any) -> Verdict | None:
    """The failure in a `ToolOutput`. One that a function returns is wrapped in a healthy one."""
    while is_of(output, "ToolOutput"):
        if output.is_error:
            return failure(output.content, error_types.TOOL_ERROR)
        output = output.raw_output
    return None


def _attributes(metadata: object) -> dict[str, Any]:
    return {attr.TOOL_TYPE: "function", attr.TOOL_DESCRIPTION: values.field(metadata, "description")}
