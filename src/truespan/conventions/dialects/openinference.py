"""The dialect of OpenInference."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...core.outcomes import Kind
from .dialect import CHAIN, Dialect, Role

KIND = "openinference.span.kind"
# Only a tool has this, whatever its kind says.
TOOL_NAME = "tool.name"

_LANGGRAPH_TASK = re.compile(r'"langgraph_checkpoint_ns": ?"([^"]*)"')
_LANGGRAPH_NODE = re.compile(r'"langgraph_node": ?"([^"]*)"')


def role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    """Its spans have no attributes until they end. It calls any run with "agent" in its name an agent."""
    kind = attributes.get(KIND)
    is_node = kind == "AGENT" and _in_metadata(_LANGGRAPH_NODE, attributes) == name
    return CHAIN if kind is None or (is_node and TOOL_NAME not in attributes) else None


def graph_task(attributes: Mapping[str, Any]) -> str | None:
    """The LangGraph task that a chain runs in. A chain whose children run in other tasks is a graph."""
    return _in_metadata(_LANGGRAPH_TASK, attributes) if KIND in attributes else None


def _in_metadata(pattern: re.Pattern[str], attributes: Mapping[str, Any]) -> str | None:
    found = pattern.search(str(attributes.get("metadata")))
    return found[1] if found else None


DIALECT = Dialect(
    "OpenInference",
    KIND,
    {
        "AGENT": Kind.RUN,
        "TOOL": Kind.TOOL,
        "LLM": Kind.MODEL,
        "EMBEDDING": Kind.MODEL,
        "RETRIEVER": Kind.RETRIEVAL,
        "CHAIN": CHAIN,
        **dict.fromkeys(("RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT"), Kind.PLUMBING),
    },
    names=(TOOL_NAME, "agent.name", "llm.model_name"),
    inputs=("input.value",),
    outputs=("output.value",),
    usage="llm.token_count.",
    tokens=("llm.token_count.prompt", "llm.token_count.completion"),
    scopes=("openinference.instrumentation",),
    role=role,
    marks_success=True,
    package="openinference.instrumentation",
    tracers=("_tracer",),
)
