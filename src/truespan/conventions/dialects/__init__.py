"""The dialects, and what a span is by them. Another library is another file and another row here."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...core.outcomes import Kind
from .. import attributes as attr
from . import (
    a2a,
    adk,
    agent_framework,
    agno,
    anthropic,
    crewai,
    gen_ai,
    langfuse,
    langgraph_js,
    llama_index,
    mastra,
    mcp,
    openinference,
    pydantic_ai,
    smolagents,
    strands,
    traceloop,
    vercel,
)
from .dialect import CHAIN, Dialect, FailedCall, Role

__all__ = [
    "CHAIN",
    "DIALECTS",
    "ROLE_KEYS",
    "SHADOWED",
    "Dialect",
    "FailedCall",
    "Role",
    "dialect_of",
    "is_client_instrumentation",
    "is_default_name",
    "is_under",
    "role_of",
    "traces_agents",
]

DIALECTS = (
    Dialect("truespan", attr.KIND, {kind.value: kind for kind in attr.BY_KIND}),
    # These two scopes are under OpenInference's, so they come first.
    agno.DIALECT,
    smolagents.DIALECT,
    openinference.DIALECT,
    traceloop.DIALECT,
    gen_ai.DIALECT,
    langfuse.DIALECT,
    a2a.DIALECT,
    adk.DIALECT,
    agent_framework.DIALECT,
    crewai.DIALECT,
    llama_index.DIALECT,
    mcp.DIALECT,
    pydantic_ai.DIALECT,
    strands.DIALECT,
    anthropic.DIALECT,
    langgraph_js.DIALECT,
    mastra.DIALECT,
    vercel.DIALECT,
)
# The scopes whose spans are no steps, since the named integration of ours writes a step for each call.
SHADOWED = {
    traceloop.LANGCHAIN: "langchain",
    "openinference.instrumentation.claude_agent_sdk": "claude_agent_sdk",
    "com.anthropic.claude_code.tracing": "claude_agent_sdk",
}
ROLE_KEYS = frozenset(each.role_key for each in DIALECTS if each.role_key)

_ROLES = tuple((each.role_key, each.roles) for each in DIALECTS if each.role_key)
_PLAIN = Dialect("")
# The model clients that have instrumentations, each in a subpackage of this name.
_CLIENTS = {
    *("anthropic", "bedrock", "cohere", "google_genai", "google_generativeai", "groq", "litellm"),
    *("mistralai", "ollama", "openai", "openai_v2", "together", "vertexai"),
}
_CLIENT_PACKAGES = tuple(f"{each.package}.{name}." for each in DIALECTS if each.package for name in _CLIENTS)


@functools.lru_cache(maxsize=1024)
def dialect_of(scope: str) -> Dialect:
    """The dialect of a scope's spans. An unknown scope has one with every default."""
    dialect = next((each for each in DIALECTS if is_under(scope, each.scopes)), _PLAIN)
    # An application can well have a package named `ai`.
    return _PLAIN if dialect is vercel.DIALECT and scope not in dialect.scopes else dialect


def is_under(name: str, packages: Iterable[str]) -> bool:
    """Whether a scope or a module is one of these, or inside one. `a.bc` is not under `a.b`."""
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def traces_agents(scope: str) -> bool:
    """Whether a scope's spans can be steps that say so only after they have started."""
    is_known = dialect_of(scope) is not _PLAIN or scope in (traceloop.DECORATORS, langfuse.SCOPE)
    return is_known or is_client_instrumentation(scope)


def is_client_instrumentation(module_or_scope: str) -> bool:
    return f"{module_or_scope}.".startswith(_CLIENT_PACKAGES)


def role_of(attributes: Mapping[str, Any], scope: str, name: str = "") -> Role | None:
    """What a span says it is; None for HTTP, database and other spans."""
    read_role = dialect_of(scope).role
    if read_role and attr.KIND not in attributes and (role := read_role(name, attributes)) is not None:
        return role
    for key, roles in _ROLES:
        if key in attributes and isinstance(value := attributes[key], str) and value in roles:
            is_tool = key == openinference.KIND and value == "AGENT" and openinference.TOOL_NAME in attributes
            return Kind.TOOL if is_tool else roles[value]
    return None


def is_default_name(name: str, scope: str) -> bool:
    """Whether an agent has no name of its own, and so takes that of the tool that carries it."""
    pattern = dialect_of(scope).default_names
    return bool(pattern and re.fullmatch(pattern, name))
