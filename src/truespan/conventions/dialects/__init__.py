"""The dialects, and what a span is by them. Another library is another file and another row here."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ...core.outcomes import Kind
from .. import attributes as attr
from . import a2a, adk, agent_framework, crewai, llama_index, mcp, pydantic_ai, strands
from .dialect import CHAIN, Dialect, Role
from .instrumentations import CLIENTS, DECORATORS, GEN_AI, LANGFUSE, OPENINFERENCE, TRACELOOP

__all__ = [
    "CHAIN",
    "DIALECTS",
    "ROLE_KEYS",
    "Dialect",
    "Role",
    "dialect_of",
    "is_client_instrumentation",
    "is_default_name",
    "is_embedding",
    "is_under",
    "is_workflow",
    "role_of",
    "traces_agents",
]

DIALECTS = (
    Dialect("truespan", attr.KIND, {kind.value: kind for kind in attr.BY_KIND}),
    OPENINFERENCE,
    TRACELOOP,
    GEN_AI,
    LANGFUSE,
    a2a.DIALECT,
    adk.DIALECT,
    agent_framework.DIALECT,
    crewai.DIALECT,
    llama_index.DIALECT,
    mcp.DIALECT,
    pydantic_ai.DIALECT,
    strands.DIALECT,
)
ROLE_KEYS = frozenset(each.role_key for each in DIALECTS if each.role_key)

_ROLES = tuple((each.role_key, each.roles, each.tool_key) for each in DIALECTS if each.role_key)
_PLAIN = Dialect("")
_CLIENT_PACKAGES = tuple(f"{each.package}.{name}." for each in DIALECTS if each.package for name in CLIENTS)


@functools.lru_cache(maxsize=1024)
def dialect_of(scope: str) -> Dialect:
    """The dialect of a scope's spans. An unknown scope has one with every default."""
    return next((each for each in DIALECTS if is_under(scope, each.scopes)), _PLAIN)


def is_under(name: str, packages: Iterable[str]) -> bool:
    """Whether a scope or a module is one of these, or inside one. `a.bc` is not under `a.b`."""
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def traces_agents(scope: str) -> bool:
    """Whether a scope's spans can be steps that say so only after they have started."""
    return dialect_of(scope) is not _PLAIN or is_client_instrumentation(scope) or is_under(scope, DECORATORS)


def is_client_instrumentation(module_or_scope: str) -> bool:
    return f"{module_or_scope}.".startswith(_CLIENT_PACKAGES)


def role_of(attributes: Mapping[str, Any], scope: str, name: str = "") -> Role | None:
    """What a span says it is; None for HTTP, database and other spans."""
    read_role = dialect_of(scope).role
    if read_role and attr.KIND not in attributes and (role := read_role(name, attributes)) is not None:
        return role
    for key, roles, tool_key in _ROLES:
        if key in attributes and isinstance(value := attributes[key], str) and value in roles:
            role = roles[value]
            return Kind.TOOL if role is Kind.RUN and tool_key in attributes else role
    return None


def is_workflow(attributes: Mapping[str, Any], name: str) -> bool:
    """Whether an agent's span can be a wrapper, which is one step with an agent of the same name."""
    return name.partition(" ")[0] == "invoke_workflow" or _has_role_word(
        attributes, ("invoke_workflow", "workflow")
    )


def is_default_name(name: str, scope: str) -> bool:
    """Whether an agent has no name of its own, and so takes that of the tool that carries it."""
    pattern = dialect_of(scope).default_names
    return bool(pattern and re.fullmatch(pattern, name))


def is_embedding(attributes: Mapping[str, Any]) -> bool:
    return _has_role_word(attributes, (attr.EMBEDDINGS, "embedding", "EMBEDDING"))


def _has_role_word(attributes: Mapping[str, Any], words: tuple[str, ...]) -> bool:
    return any(map(words.__contains__, map(attributes.get, ROLE_KEYS)))
