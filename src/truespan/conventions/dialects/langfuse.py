"""The dialect of Langfuse."""

from __future__ import annotations

from ...core.outcomes import Kind
from .dialect import CHAIN, Dialect

SCOPE = "langfuse-sdk"

DIALECT = Dialect(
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
