"""Tool calls. CrewAI turns every failure into text for the model, and a coworker's leaves no other sign."""

from __future__ import annotations

import json
import re
from typing import Any

from ...kit import (
    UNKNOWN,
    Kind,
    Step,
    Verdict,
    attr,
    error_types,
    failure,
    values,
    verdict_of_exception,
    verdict_of_result,
)
from .calls import CREW, Call, argument, current, peer_is_on

# The keys of what the delegation tools say when they fail, in CrewAI's translation table.
_SENTENCES = ("agent_tool_unexisting_coworker", "agent_tool_execution_error")
# Releases with no `ToolFailure` refuse a call in these words alone.
_REFUSAL = re.compile(
    r"Tool not found\Z|Tool execution blocked by hook|Tool '[^']+' has reached its [\w ]*limit"
)
_ERRORS = ("tool_usage_error", "tool_selection_error", "tool_validate_input_error")
_BLOCKED = ("pre_tool_call", "aborted")
_NO_RESULT = object()


class ToolCall(Call):
    step: Step
    failure: Verdict | None = None
    result: object = _NO_RESULT
    has_sought_coworker = False

    def __init__(self, name: str, arguments: object, call_id: object, tools: Any, beside: bool) -> None:
        from crewai.utilities.string_utils import sanitize_tool_name

        name = sanitize_tool_name(name)
        tool = next((each for each in tools or () if sanitize_tool_name(each.name) == name), None)
        tool = getattr(tool, "_original_tool", None) or tool
        attributes = {
            attr.CALL_ID: call_id,
            attr.TOOL_TYPE: "function",
            attr.TOOL_DESCRIPTION: values.field(tool, "description"),
        }
        super().__init__(CREW.start(Kind.TOOL, name, None, attributes, arguments, beside=beside), tool)
        self.is_delegation = values.is_class(tool, "crewai", "BaseAgentTool")
        if self.is_delegation and (target := _coworker(tool, arguments)):
            self.step.hands_to(target, attr.RETURN_TO_CALLER)

    def hear(self, event: Any) -> None:
        if event.type == "tool_usage_started":  # a call in text is tried three times
            self.failure = None
        elif event.type in _ERRORS:
            is_raised = values.is_a(event.error, BaseException)
            self.failure = verdict_of_exception(event.error) if is_raised else _failure(event.error)
        elif event.type in ("tool_usage_finished", "tool_failure_detected"):
            self.note(values.field(event, "failure"))
            if event.type == "tool_usage_finished" and self.result is _NO_RESULT:
                self.result = event.output
        elif event.type == "hook_dispatched" and (event.interception_point, event.outcome) == _BLOCKED:
            self.failure = _failure(f"blocked by a hook: {event.abort_reason}")

    def note(self, found: Any) -> None:
        """Take a `ToolFailure`, unless a fuller account came first."""
        if found is not None and self.failure is None:
            self.failure = _failure(found.message)

    def returned(self, value: Any) -> None:
        self.note(values.field(value, "tool_failure"))
        text = values.field(value, "result")
        self.step.set_output(text)
        if self.failure is None and type(text) is str and _REFUSAL.match(text):
            self.failure = _failure(text)
        if self.result is _NO_RESULT:  # it never ran: CrewAI skips a call in text that repeats the one before
            verdict = verdict_of_result(self.step.name, text, self.failure)
            return self.step.finish(verdict if verdict.failed else UNKNOWN)
        if self.failure is None and self.is_delegation and self._reached_nobody():
            self.failure = _failure(self.result)
        self.step.finish(verdict_of_result(self.step.name, self.result, self.failure))

    def raised(self, error: BaseException) -> None:
        """Under `tool_failure_policy="raise"`, the exception only repeats the failure."""
        earlier = self.failure if values.is_a(error, Exception) else None
        self.step.finish(earlier or verdict_of_exception(error))

    def end(self, value: object, error: BaseException | None) -> None:
        super().end(value, error)
        self.failure = self.result = None

    def _reached_nobody(self) -> bool:
        from crewai.utilities.i18n import I18N_DEFAULT

        if self.has_sought_coworker:
            return not self.step.has_delegated
        # The cache keeps a failure's sentence as it does an answer.
        return str(self.result).startswith(
            tuple(I18N_DEFAULT.errors(k).partition("{")[0] for k in _SENTENCES)
        )


class _DirectCall(ToolCall):
    def returned(self, value: Any) -> None:
        self.result = value
        self.note(value if values.is_class(value, "crewai", "ToolFailure") else None)
        super().returned({"result": value})


def _failure(reason: object) -> Verdict:
    return failure(reason, error_types.TOOL_ERROR)


def _coworker(tool: Any, arguments: Any) -> str | None:
    """The role that is asked for, spelled as its agent spells it, so that a retry counts as one."""
    try:
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        asked = tool._get_coworker(arguments.get("coworker"), co_worker=arguments.get("co_worker"))
    except (ValueError, AttributeError):  # the model's arguments can be anything
        return None
    roles = {tool.sanitize_agent_name(each.role): each.role.strip() for each in tool.agents}
    return roles.get(tool.sanitize_agent_name(asked), asked) or None


def native_call(executor: Any, args: Any, kwargs: Any) -> Call | None:
    from crewai.utilities.agent_utils import extract_tool_call_info

    if not CREW.is_tracing() or not (info := extract_tool_call_info(argument(args, kwargs, "tool_call"))):
        return None
    call_id, name, arguments = info
    tools = kwargs.get("original_tools") if executor is None else executor.original_tools
    return ToolCall(name, arguments, call_id, tools, peer_is_on())


def text_call(_: Any, args: Any, kwargs: Any) -> Call | None:
    if not CREW.is_tracing():
        return None
    action, tools = argument(args, kwargs, "agent_action"), argument(args, kwargs, "tools", 1)
    return ToolCall(action.tool, action.tool_input, None, tools, beside=False)


def direct_call(tool: Any, args: Any, kwargs: Any, beside: bool = False) -> Call | None:
    """A tool's `run` is a step unless it is part of a tool call already."""
    if not CREW.is_tracing() or isinstance(current.get(), ToolCall):
        return None
    return _DirectCall(tool.name, kwargs or list(args), None, [tool], beside)


def seeking_coworker(*_: object) -> None:
    if isinstance(call := current.get(), ToolCall):
        call.has_sought_coworker = True


def result_checked(found: Any, _: object, args: Any, _kwargs: object) -> None:
    if isinstance(call := current.get(), ToolCall):
        call.result = args[0]
        call.note(found)
