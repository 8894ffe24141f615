"""How a tool call went in Agent Framework, also where it has no span."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from typing import Any

from ...conventions.dialects.agent_framework import DEFAULT_NAMES
from ...kit import (
    INTEGRATIONS,
    INTERRUPTED,
    SUCCESS,
    UNKNOWN,
    Kind,
    Outcome,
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

AGENT_FRAMEWORK = INTEGRATIONS["agent_framework"]

_HAND_OFF = "handoff_to_"


class _Call(StepScope):
    """From before the arguments are checked. The framework's span, if one comes, covers only the function."""

    step: Step

    def __init__(self, step: Step, *, is_known: bool) -> None:
        super().__init__(step)
        self._is_known = is_known

    def returned(self, value: Any) -> None:
        step, reported = self.step, self.step.reported
        if value.type == "function_approval_request":
            step.finish(INTERRUPTED)
        elif reported is not None and (reported.failed or value.exception is None):
            step.finish(reported)
        elif value.exception is not None:
            if reported is None:
                step.task = None  # the function never ran, so any later call makes this good
            error_type = error_types.TOOL_ERROR if self._is_known else error_types.UNKNOWN_TOOL
            step.finish(failure(value.exception or value.result, error_type))
        else:
            # Middleware gave a result in the function's place. It may be a refusal, or come from a cache.
            verdict = verdict_of_result(step.name, value.result)
            step.finish(UNKNOWN if verdict is SUCCESS and not self._is_hand_off() else verdict)

    def raised(self, error: BaseException) -> None:
        step, verdict, result = self.step, verdict_of_exception(error), getattr(error, "result", None)
        if verdict.outcome is not Outcome.SUCCESS:
            step.finish(verdict)
        elif values.field(result, "type") == "function_approval_request":
            step.finish(INTERRUPTED)
        elif self._is_hand_off():
            step.finish(SUCCESS)
        elif step.reported is None:  # middleware ended the loop before the function ran
            step.finish(failure(str(error) or "middleware refused the call", error_types.TOOL_ERROR))
        else:
            agent, verdict = step.agent(), step.reported
            step.finish(verdict)
            if agent is not None and verdict.failed:
                agent.gave_up(verdict)
            elif agent is not None:
                agent.answered()  # middleware ended the loop with this result

    def _is_hand_off(self) -> bool:
        return bool(self.step.attribute(attr.TRANSFER_MODE) == attr.PASS_CONTROL)


def call_starts(_: Any, _args: Any, kwargs: Any) -> StepScope | None:
    if not _is_tracing():
        return None
    call, tools = kwargs["function_call_content"], kwargs["tool_map"]
    is_approved = call.type != "function_call"
    call = call.function_call if is_approved else call
    if call is None or (is_approved and call.name not in tools):
        return None  # the model's provider runs it
    step = AGENT_FRAMEWORK.start(Kind.TOOL, call.name, None, {attr.CALL_ID: call.call_id}, beside=True)
    step.task = call.arguments
    tool = tools.get(call.name)
    if (agent := getattr(tool, "_wrapped_agent", None)) is not None:
        # A workflow has a span, and the agent around it has none.
        name = getattr(agent, "workflow", agent).name
        has_name = name and not re.fullmatch(DEFAULT_NAMES, name)
        step.hands_to(name if has_name else step.name, attr.RETURN_TO_CALLER)
    elif step.name.startswith(_HAND_OFF) and (tool is None or not tool.parameters().get("properties")):
        step.hands_to(step.name.removeprefix(_HAND_OFF), attr.PASS_CONTROL)
    return _Call(step, is_known=tool is not None)


def function_returned(result: Any, *_: Any) -> None:
    if (tool := context.own_step()) is None or tool.kind is not Kind.TOOL:
        return
    items, found = result if type(result) is list else [result], None
    if items and all(values.is_class(each, "agent_framework", "Content") for each in items):
        result = "\n".join(each.text or "" for each in items)
        if all(each.type == "error" for each in items):
            found = failure([each.message or each.error_code for each in items], error_types.TOOL_ERROR)
    tool.set_output(result)
    tool.report(verdict_of_result(tool.name, result, found))


def server_failed(error: BaseException, server: Any, *_: object) -> None:
    if isinstance(error, Exception) and _is_tracing():
        AGENT_FRAMEWORK.infer(Kind.TOOL, server.name, context.current_step()).raised(error)


def add_provider_calls(agent: Step, contents: Iterable[Any]) -> None:
    """Give a step to each tool that the provider ran. Only its raw item says whether it failed."""
    names: dict[str, str] = {}
    verdicts: dict[str, Verdict] = {}
    for each in contents:
        kind, _, part = each.type.rpartition("_tool_")
        if not kind or part not in ("call", "result") or each.user_input_request:
            continue
        names.setdefault(each.call_id, each.tool_name or kind)
        raws = each.raw_representation  # a stream's items are merged into a list
        for raw in map(values.fields, raws if type(raws) is list else [raws]):
            error = raw("error") or values.field(raw("content"), "error_code")
            if error or raw("status") == "failed" or raw("is_error") is True:
                verdicts[each.call_id] = failure(error or "it failed at the provider", error_types.TOOL_ERROR)
            elif raw("status") == "completed" or (part == "result" and raw("status") is None):
                verdicts.setdefault(each.call_id, SUCCESS)
    for call_id, verdict in verdicts.items():
        add_call(agent, names[call_id], call_id, verdict)


def add_call(agent: Step, name: str, call_id: str | None, verdict: Verdict) -> None:
    AGENT_FRAMEWORK.infer(Kind.TOOL, name, agent, {attr.CALL_ID: call_id}).finish(verdict)


def _is_tracing() -> bool:
    settings = sys.modules["agent_framework.observability"].OBSERVABILITY_SETTINGS
    return AGENT_FRAMEWORK.is_tracing() and settings.ENABLED
