"""The dialects of the instrumentations that trace other libraries."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...core.outcomes import Kind
from .. import attributes as attr
from .dialect import CHAIN, Dialect, Role

# The model clients that have instrumentations, each in a subpackage of this name.
CLIENTS = (
    *("anthropic", "bedrock", "cohere", "google_genai", "google_generativeai", "groq", "litellm"),
    *("mistralai", "ollama", "openai", "openai_v2", "together", "vertexai"),
)
# The scopes of the spans that Traceloop's and Langfuse's decorators make.
DECORATORS = ("traceloop.tracer", "langfuse-sdk")

_OPENINFERENCE_KIND = "openinference.span.kind"
_LANGGRAPH_TASK = re.compile(r'"langgraph_checkpoint_ns": "([^"]*)"')


def _openinference_role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    """Its spans have no attributes until they end. It calls any run with "agent" in its name an agent."""
    kind = attributes.get(_OPENINFERENCE_KIND)
    is_node = kind == "AGENT" and f'"langgraph_node": "{name}"' in str(attributes.get("metadata"))
    return CHAIN if kind is None or (is_node and "tool.name" not in attributes) else None


def _langgraph_task(attributes: Mapping[str, Any]) -> str | None:
    found = _LANGGRAPH_TASK.search(str(attributes.get("metadata")))
    return found[1] if found else None


OPENINFERENCE = Dialect(
    "OpenInference",
    _OPENINFERENCE_KIND,
    {
        "AGENT": Kind.RUN,
        "TOOL": Kind.TOOL,
        "LLM": Kind.MODEL,
        "EMBEDDING": Kind.MODEL,
        "RETRIEVER": Kind.RETRIEVAL,
        "CHAIN": CHAIN,
        **dict.fromkeys(("RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT"), Kind.PLUMBING),
    },
    tool_key="tool.name",
    names=("tool.name", "agent.name", "llm.model_name"),
    inputs=("input.value",),
    outputs=("output.value",),
    usage="llm.token_count.",
    tokens=("llm.token_count.prompt", "llm.token_count.completion"),
    scopes=("openinference.instrumentation",),
    role=_openinference_role,
    graph_task=_langgraph_task,
    marks_success=True,
    package="openinference.instrumentation",
    tracers=("_tracer",),
)

TRACELOOP = Dialect(
    "Traceloop",
    "traceloop.span.kind",
    {"agent": Kind.RUN, "workflow": Kind.RUN, "tool": Kind.TOOL, "task": CHAIN},
    names=("traceloop.entity.name",),
    inputs=("traceloop.entity.input",),
    outputs=("traceloop.entity.output",),
    status_key="gen_ai.task.status",
    scopes=("opentelemetry.instrumentation.langchain",),
    cuts_children=True,
    shadowed_by="langchain",
    counts_tokens=True,
    package="opentelemetry.instrumentation",
    tracers=("tracer",),
)

GEN_AI = Dialect(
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
        *("gen_ai.tool.call.result", attr.OUTPUT_MESSAGES),
        *("tool_response", "final_result", "gcp.vertex.agent.tool_response"),
    ),
    usage=attr.USAGE_PREFIX,
    tokens=(attr.INPUT_TOKENS, attr.OUTPUT_TOKENS),
    closed_stream="abandoned stream",
    scopes=("opentelemetry.instrumentation.genai.langchain",),
    drops_tool_status=True,
    counts_tokens=True,
    package="opentelemetry.instrumentation.genai",
    tracers=("_telemetry_handler._tracer", "_handler._tracer"),
    attaches_late=True,
)

LANGFUSE = Dialect(
    "Langfuse",
    "langfuse.observation.type",
    {
        "agent": Kind.RUN,
        "tool": Kind.TOOL,
        "generation": Kind.MODEL,
        "embedding": Kind.MODEL,
        "retriever": Kind.RETRIEVAL,
        "chain": CHAIN,
        **dict.fromkeys(("span", "guardrail", "evaluator"), Kind.PLUMBING),
    },
    inputs=("langfuse.observation.input",),
    outputs=("langfuse.observation.output",),
    usage="langfuse.observation.usage",
    package="langfuse",
    tracers=("_langfuse_client._otel_tracer",),
)
