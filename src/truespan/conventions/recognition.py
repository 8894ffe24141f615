"""Which step another library's span stands for. Live and recorded spans follow these same rules.

| The span                                                      | Is                                       |
|---------------------------------------------------------------|------------------------------------------|
| has `truespan.kind`                                           | a step of that kind                      |
| has only `truespan.outcome`, in such a step of its own kind   | the same call again: it is not counted   |
| is a model call in a model call, or an MCP request in a tool  | the same call again                      |
| is a tool or agent in one of the same name, from another      | the same call again                      |
| scope; or an agent and its workflow, of the same name         |                                          |
| is an outermost chain that holds steps                        | a run                                    |
| is a chain whose children run in other tasks of a graph       | an agent                                 |
| is any other chain, a router or a turn of a loop              | plumbing: closed, repaired, not counted  |
| is any other agent, tool, model call or retrieval             | a step of its own                        |
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..core.outcomes import AGENTS, Kind
from ..core.text import name_of
from . import attributes as attr
from .dialects import CHAIN, ROLE_KEYS, FailedCall, Role, dialect_of, is_default_name, traceloop, vercel
from .evidence import step_name
from .span_record import SpanRecord
from .verdicts import INPUTS, OUTPUTS, finish_reason_of, first_of

_WORKFLOWS = ("invoke_workflow", "workflow")
_TOOL_REASONS = ("tool_call", "tool_calls", "tool_use")
# The JSON of empty text, alone or as the first field of an agent's result.
_IS_BLANK = re.compile(r'""\Z|\{"text":""[,}]').match
_EMBEDDINGS = (attr.EMBEDDINGS, "embedding", "EMBEDDING")


class Identity(NamedTuple):
    """What one span says that it is. Nothing here is unique to the span, so many can share one."""

    role: Role
    name: str
    scope: str
    # Whether it has `truespan.kind`, and `truespan.outcome`.
    is_ours: bool = False
    is_judged: bool = False
    is_detached: bool = False
    # An agent's span that can wrap an agent of the same name.
    is_workflow: bool = False
    # An agent's span that is a model-and-tools cycle, to which the answer rule applies.
    is_loop: bool = False
    is_embedding: bool = False
    is_mcp_request: bool = False
    # A model's reply that asks for tools, and a tool's output that has no text.
    asks_for_tools: bool = False
    is_blank: bool = False
    # A model's span that lasts until the tools that it asked for have run.
    holds_its_tools: bool = False
    # Its status would be the same had it been cancelled.
    may_be_cancelled: bool = False
    # See `dialects.traceloop`.
    states_error: bool = False
    may_be_cut_off: bool = False

    @property
    def kind(self) -> Kind:
        return self.role if isinstance(self.role, Kind) else Kind.PLUMBING


def identity_of(span: SpanRecord, role: Role) -> Identity:
    attributes, dialect = span.attributes, dialect_of(span.scope)
    operation = span.name.partition(" ")[0]
    is_workflow = role in AGENTS and (operation == "invoke_workflow" or _has_role(attributes, _WORKFLOWS))
    is_team = is_workflow or (operation.startswith("invoke_") and operation != "invoke_agent")
    name = (role is Kind.NODE and attributes.get(attr.NODE_NAME)) or step_name(span, role)
    return Identity(
        role,
        name_of(name),
        span.scope,
        is_ours=attr.KIND in attributes,
        is_judged=attr.OUTCOME in attributes,
        is_detached=attributes.get(attr.DETACHED) in (True, "true"),
        is_workflow=is_workflow,
        is_loop=role in AGENTS and dialect.loops and not is_team,
        is_embedding=role is Kind.MODEL and _has_role(attributes, _EMBEDDINGS),
        is_mcp_request=role is Kind.TOOL and "mcp.method.name" in attributes,
        asks_for_tools=role is Kind.MODEL and finish_reason_of(span) in _TOOL_REASONS,
        is_blank=role is Kind.TOOL and _IS_BLANK(str(first_of(attributes, OUTPUTS))[:20]) is not None,
        holds_its_tools=role is Kind.MODEL and vercel.holds_its_tools(attributes),
        # A framework that ends its spans in its own loop can set OK on the way out of a cancellation.
        may_be_cancelled=attr.OUTCOME not in attributes and (span.status == "UNSET" or dialect.loops),
        states_error=traceloop.states_error(span),
        may_be_cut_off=traceloop.may_be_cut_off(span),
    )


def is_same_call(inner: Identity, outer: Identity) -> bool:
    """Whether a span shows the nearest step above it a second time."""
    is_alike = inner.role is outer.role or (inner.role in AGENTS and outer.role in AGENTS)
    if inner.is_ours or not is_alike or inner.role in (CHAIN, Kind.PLUMBING):
        return False
    if inner.role is Kind.MODEL:
        return inner.is_embedding == outer.is_embedding
    if inner.is_mcp_request or (inner.is_judged and outer.is_ours):
        return True
    return inner.name == outer.name and (inner.scope != outer.scope or inner.is_workflow != outer.is_workflow)


def is_unnamed(agent: Identity) -> bool:
    """Whether an agent takes the name of the tool that carries it."""
    return agent.role in AGENTS and is_default_name(agent.name, agent.scope)


def task_of(attributes: Mapping[str, Any]) -> object:
    """A call's arguments, by which a retry is told from other work."""
    return traceloop.arguments(first_of(attributes, INPUTS))


def failed_calls_in(span: SpanRecord) -> tuple[FailedCall, ...]:
    read = dialect_of(span.scope).failed_calls
    return () if read is None else tuple(read(span))


def _has_role(attributes: Mapping[str, Any], words: tuple[str, ...]) -> bool:
    return any(attributes.get(key) in words for key in ROLE_KEYS)
