"""The dialect of smolagents, as OpenInference traces it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...core.error_types import BUDGET_EXHAUSTED, INVALID_CALL, UNKNOWN_TOOL
from ...core.outcomes import Kind
from .. import attributes as attr
from ..span_record import SpanRecord
from . import openinference
from .dialect import Dialect, FailedCall, Role

_MODEL_CALL = re.compile(r"\w+\.generate(_stream)?")
# After `max_steps`, a last request begins so. smolagents gives that run the state `max_steps_error`.
_FIRST_TEXT = "llm.input_messages.0.message.contents.0.message_content.text"
_STUCK = "An agent tried to answer a user query but it got stuck"
_UNKNOWN_TOOL = re.compile(r"Unknown tool (.+?), should be one of")
_MEMBER = re.compile(r"Error executing request to team member '(.+?)' with arguments")


def _role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    if openinference.KIND not in attributes and name.endswith(".run"):
        return Kind.RUN
    return Kind.MODEL if _MODEL_CALL.fullmatch(name) else openinference.role(name, attributes)


def _failed_calls(span: SpanRecord) -> Iterator[FailedCall]:
    """The error of one step of a run goes back to the model. Most do not say which tool they are about."""
    if str(span.attributes.get(_FIRST_TEXT)).startswith(_STUCK):
        yield FailedCall(None, "it reached its limit on steps", BUDGET_EXHAUSTED)
    raised = span.exceptions[-1] if span.exceptions and span.name.partition(" ")[0] == "Step" else {}
    error_type, text = raised.get(attr.EXCEPTION_TYPE), str(raised.get(attr.EXCEPTION_MESSAGE))
    if error_type == "smolagents.utils.AgentToolExecutionError":
        if found := _UNKNOWN_TOOL.match(text):
            yield FailedCall(found[1], text, UNKNOWN_TOOL)
        elif found := _MEMBER.match(text):  # the span of an agent that raises is never ended
            yield FailedCall(found[1], text, error_type, target=found[1])
    elif error_type in ("smolagents.utils.AgentToolCallError", "smolagents.utils.AgentParsingError"):
        yield FailedCall("unknown", text, INVALID_CALL)
    elif error_type == "smolagents.utils.AgentExecutionError":
        yield FailedCall("python_interpreter", text, error_type)


DIALECT = Dialect(
    "smolagents",
    scopes=("openinference.instrumentation.smolagents",),
    role=_role,
    failed_calls=_failed_calls,
    default_names="CodeAgent|ToolCallingAgent",
    marks_success=True,
)
