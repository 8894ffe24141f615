"""What sets each instrumentation's spans apart. Another one is another row in `DIALECTS`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final, Literal, NamedTuple

from ..core.outcomes import Kind
from . import attributes as attr

# A framework's plumbing, which some instrumentations trace, or a span that has not yet said what it is.
CHAIN: Final = "chain"
Role = Kind | Literal["chain"]


class Dialect(NamedTuple):
    name: str
    # The attribute that says what a span is, and its values. An agent reads as a run: only its ancestors
    # show that it is a delegation.
    role_key: str = ""
    roles: Mapping[str, Role] = {}
    # An attribute that only tools have, whatever `role_key` says.
    tool_key: str = ""
    # Attributes for a step's name, and for its output.
    names: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    # The prefix of its token counts.
    usage: str = ""
    # Its spans in scopes with this prefix have no attributes until they end.
    bare_scope: str = ""
    # Its spans in this scope keep a tool message's content, and drop the message's status.
    lossy_scope: str = ""
    # In this scope it ends a span's open children with it, and gives them no status.
    cutting_scope: str = ""
    # Its own word for how a step ended, which a child that was cut off lacks.
    status_key: str = ""
    # Exceptions by which it pauses for a human.
    pauses: tuple[str, ...] = ()
    # Its fixed sentence for a stream that its reader closed.
    closed_stream: str = ""
    # It sets OK on each step that succeeds, so no status means no outcome.
    marks_success: bool = False
    # The package that holds its instrumentations, one subpackage a library.
    package: str = ""
    # The ways from its LangChain handler, or its processor for OpenAI Agents, to its tracer.
    tracers: tuple[str, ...] = ()
    # It attaches its span to the context after LangChain's start callbacks, and detaches it after the call.
    attaches_late: bool = False


DIALECTS = (
    Dialect("truespan", attr.KIND, {kind.value: kind for kind in Kind}),
    Dialect(
        "OpenInference",
        "openinference.span.kind",
        {
            "AGENT": Kind.RUN,
            "TOOL": Kind.TOOL,
            "LLM": Kind.MODEL,
            "EMBEDDING": Kind.MODEL,
            "RETRIEVER": Kind.RETRIEVAL,
            **dict.fromkeys(("CHAIN", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT"), CHAIN),
        },
        tool_key="tool.name",  # it calls anything with "agent" in its name an agent
        names=("tool.name", "agent.name"),
        outputs=("output.value",),
        usage="llm.token_count.",
        bare_scope="openinference.instrumentation",
        marks_success=True,
        package="openinference.instrumentation",
        tracers=("_tracer",),
    ),
    Dialect(
        "Traceloop",
        "traceloop.span.kind",
        {"agent": Kind.RUN, "workflow": Kind.RUN, "tool": Kind.TOOL, "task": CHAIN},
        names=("traceloop.entity.name",),
        outputs=("traceloop.entity.output",),
        cutting_scope="opentelemetry.instrumentation.langchain",
        status_key="gen_ai.task.status",
        package="opentelemetry.instrumentation",
        tracers=("tracer",),
    ),
    Dialect(
        "OpenTelemetry GenAI",
        attr.OPERATION,
        {
            "invoke_agent": Kind.RUN,
            "invoke_workflow": Kind.RUN,
            "execute_tool": Kind.TOOL,
            "retrieval": Kind.RETRIEVAL,
            **dict.fromkeys(("chat", "text_completion", "generate_content", "embeddings"), Kind.MODEL),
        },
        names=(attr.TOOL_NAME,),
        outputs=("gen_ai.tool.call.result", "gen_ai.output.messages"),
        usage=attr.USAGE_PREFIX,
        lossy_scope="opentelemetry.instrumentation.genai.langchain",
        closed_stream="abandoned stream",
        package="opentelemetry.instrumentation.genai",
        tracers=("_telemetry_handler._tracer", "_handler._tracer"),
        attaches_late=True,
    ),
    Dialect(
        "Langfuse",
        "langfuse.observation.type",
        {
            "agent": Kind.RUN,
            "tool": Kind.TOOL,
            "generation": Kind.MODEL,
            "embedding": Kind.MODEL,
            "retriever": Kind.RETRIEVAL,
            "chain": CHAIN,
        },
        outputs=("langfuse.observation.output",),
        usage="langfuse.observation.usage",
        package="langfuse",
        tracers=("_langfuse_client._otel_tracer",),
    ),
    # These two follow the GenAI conventions, with additions.
    Dialect(
        "Pydantic AI",
        outputs=("tool_response", "final_result"),
        pauses=("pydantic_ai.exceptions.ApprovalRequired", "pydantic_ai.exceptions.CallDeferred"),
    ),
    Dialect("Google ADK", outputs=("gcp.vertex.agent.tool_response",)),
)

_BARE_SCOPES = tuple(each.bare_scope for each in DIALECTS if each.bare_scope)
_ROLES = tuple((each.role_key, each.roles, each.tool_key) for each in DIALECTS if each.role_key)


def role_of(attributes: Mapping[str, Any], scope: str) -> Role | None:
    """What a span says it is; None for HTTP, database and other spans."""
    for key, roles, tool_key in _ROLES:
        value = attributes.get(key)
        if isinstance(value, str) and value in roles:
            role = roles[value]
            return Kind.TOOL if role is Kind.RUN and tool_key in attributes else role
    return CHAIN if scope.startswith(_BARE_SCOPES) else None
