"""The dialect of OpenTelemetry's GenAI conventions, and of its own instrumentations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.outcomes import Kind
from .. import attributes as attr
from .dialect import Dialect, Role, decoded

# The status description of a stream that its reader closed.
CLOSED_STREAM = "abandoned stream"

_LANGCHAIN = "opentelemetry.instrumentation.genai.langchain"


def drops_status(scope: str, role: Role | None) -> bool:
    """Its LangChain instrumentation keeps a tool message's content, and drops the message's status."""
    return role is Kind.TOOL and scope == _LANGCHAIN


def is_made_up(finish_reason: str, scope: str) -> bool:
    """Its LangChain instrumentation writes `error` for a healthy reply that gave no reason."""
    return finish_reason == "error" and scope == _LANGCHAIN


def last_results(messages: object) -> Iterator[tuple[object, object, object]]:
    """The tool results that end a recorded list of messages: each one's tool, call id and response."""
    parts: list[Any] = []
    for message in listed[-2:] if isinstance(listed := decoded(messages), list) else ():
        match message:
            case {"parts": list(more)}:
                parts += [part for part in more if isinstance(part, dict)]
    names = {str(part.get("id")): part.get("name") for part in parts if part.get("type") == "tool_call"}
    while parts and parts[-1].get("type") == "tool_call_response":
        part = parts.pop()
        yield names.get(str(part.get("id"))), part.get("id"), part.get("response")


DIALECT = Dialect(
    "OpenTelemetry GenAI",
    attr.OPERATION,
    {
        "invoke_agent": Kind.RUN,
        "invoke_workflow": Kind.RUN,
        "execute_tool": Kind.TOOL,
        "retrieval": Kind.RETRIEVAL,
        **dict.fromkeys(("chat", attr.TEXT_COMPLETION, "generate_content", attr.EMBEDDINGS), Kind.MODEL),
    },
    names=(attr.TOOL_NAME,),
    # The keys that are not the conventions' are older forms of Pydantic AI and Google ADK.
    inputs=("gen_ai.tool.call.arguments", "tool_arguments", "gcp.vertex.agent.tool_call_args"),
    outputs=(
        "gen_ai.tool.call.result",
        attr.OUTPUT_MESSAGES,
        "tool_response",
        "final_result",
        "gcp.vertex.agent.tool_response",
    ),
    usage=attr.USAGE_PREFIX,
    tokens=(attr.INPUT_TOKENS, attr.OUTPUT_TOKENS),
    scopes=(_LANGCHAIN,),
    counts_tokens=True,
    package="opentelemetry.instrumentation.genai",
    tracers=("_telemetry_handler._tracer", "_handler._tracer"),
)
