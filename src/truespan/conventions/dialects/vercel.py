"""The dialects of the Vercel AI SDK. Version 7 follows the GenAI conventions, and 6 has names of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...core.answers import NO_ANSWER
from ...core.error_types import INVALID_CALL, UNKNOWN_TOOL
from ...core.outcomes import AGENTS, INTERRUPTED, UNKNOWN, Kind, Outcome, Verdict, verdict_for
from .. import attributes as attr
from ..span_record import SpanRecord
from . import gen_ai
from .dialect import Dialect, FailedCall, Role, decoded

CALL_ID = "ai.toolCall.id"

_AGENTS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_ROLES = {
    **dict.fromkeys(_AGENTS, Kind.RUN),
    **{f"{name}.{call}": Kind.MODEL for name in _AGENTS for call in ("doGenerate", "doStream")},
    "ai.toolCall": Kind.TOOL,
}
# How the model is told of a call that did not run. Mastra's words are the last.
_REFUSALS = {
    "AI_InvalidToolInputError: ": INVALID_CALL,
    "Invalid input for tool ": INVALID_CALL,
    "AI_NoSuchToolError: ": UNKNOWN_TOOL,
    "Model tried to call unavailable tool ": UNKNOWN_TOOL,
    'Tool "{name}" not found': UNKNOWN_TOOL,
}


def refused_calls(messages: object) -> Iterator[FailedCall]:
    """The calls that did not run, among the results that end a list of messages in the SDK's own form."""
    match messages:
        case [*_, {"role": "tool", "content": list(results)}]:
            for result in results:
                match result:
                    case {"toolName": name, "output": {"type": "error-text", "value": str(text)}}:
                        yield from _refusal(name, result.get("toolCallId"), text)


def _refusal(name: object, call_id: object, text: str) -> Iterator[FailedCall]:
    for start, error_type in _REFUSALS.items():
        if text.startswith(start.format(name=name)):
            yield FailedCall(str(name), text, error_type, str(call_id))


def _failed_calls(span: SpanRecord) -> Iterator[FailedCall]:
    """The next request has a reply's results. After the last reply, version 7's agent has them."""
    attributes = span.attributes
    yield from refused_calls(decoded(attributes.get("ai.prompt.messages")))
    is_agent = attributes.get(attr.OPERATION) == "invoke_agent"
    messages = attributes.get(attr.OUTPUT_MESSAGES if is_agent else attr.INPUT_MESSAGES)
    for name, call_id, response in gen_ai.last_results(messages):
        if isinstance(response, str):
            yield from _refusal(name, call_id, response)


def holds_its_tools(attributes: Mapping[str, Any]) -> bool:
    """Version 6 runs a streamed reply's tools beside its span, and ends that span after them."""
    return attributes.get("ai.operationId") == "ai.streamText.doStream"


def _role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    return _ROLES.get(str(attributes.get("ai.operationId")))


def _evidence(span: SpanRecord, role: Role) -> Verdict | None:
    attributes = span.attributes
    if span.status == "ERROR":
        is_aborted = any(each.get(attr.EXCEPTION_TYPE) == "AbortError" for each in span.exceptions)
        return verdict_for(Outcome.CANCELLED, span.status_message, "AbortError") if is_aborted else None
    is_version_7 = span.name == f"invoke_agent {attributes.get(attr.REQUEST_MODEL)}"
    if role not in AGENTS or not (is_version_7 or "ai.operationId" in attributes):
        return None
    if attr.FINISH_REASONS not in attributes and "ai.response.finishReason" not in attributes:
        return UNKNOWN  # a stream that was aborted, or that its reader left
    match decoded(attributes.get(attr.OUTPUT_MESSAGES)):
        case [*_, {"parts": [*_, {"type": "tool_approval_request"}]}]:
            return INTERRUPTED
    return None


DIALECT = Dialect(
    "Vercel AI SDK",
    names=("ai.toolCall.name",),
    inputs=("ai.toolCall.args",),
    outputs=("ai.toolCall.result", "ai.response.text", "ai.response.object"),
    scopes=("ai", "gen_ai"),
    role=_role,
    evidence=_evidence,
    failed_calls=_failed_calls,
    # An agent with no `functionId` has only its span's name.
    default_names=r"ai\.(generate|stream)(Text|Object)",
    loops=True,
    # `stopWhen` ends a loop alike at a step limit and on purpose.
    after_tools=NO_ANSWER,
    lost_call=UNKNOWN,
)
