"""Reads an observed step's kind, name and details from its span, at its start and again at its end."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..conventions import attributes as attr
from ..conventions.dialects import (
    CHAIN,
    DIALECTS,
    Role,
    dialect_of,
    is_default_name,
    is_embedding,
    is_workflow,
)
from ..conventions.evidence import output_of, step_name
from ..conventions.recognition import task_of
from ..conventions.span_record import SpanRecord
from ..core import settings
from ..core.content import captured
from ..core.outcomes import AGENTS, Kind
from ..core.text import name_of
from ..runtime.step import TrackedStep
from ..runtime.tracker import agent_kind

_INPUT_TOKENS, _OUTPUT_TOKENS = zip(*(each.tokens for each in DIALECTS if each.tokens), strict=True)
# What rows, metrics and the steps beneath need, and the attributes that can hold it.
_DETAILS = {
    attr.CONVERSATION_ID: (attr.CONVERSATION_ID, "session.id"),
    attr.TARGET: (attr.TARGET, attr.TRANSFER_TARGET),
    attr.INPUT_TOKENS: _INPUT_TOKENS,
    attr.OUTPUT_TOKENS: _OUTPUT_TOKENS,
    **{key: (key,) for key in (attr.CALL_ID, attr.OPERATION, attr.PROVIDER, attr.RESPONSE_MODEL)},
}
_DETAIL_OF = {key: detail for detail, keys in _DETAILS.items() for key in keys}


def identify(step: TrackedStep, span: SpanRecord, role: Role | None, *, is_counted: bool = True) -> None:
    attributes: Mapping[str, Any] = span.attributes
    if role == CHAIN:
        step.may_be_run = True
        is_outermost = step.holds_work and agent_kind(step.parent, under_chains=True) is Kind.RUN
        if span.end_ns and (_is_graph(step, span) or is_outermost):
            role = Kind.RUN
    if attributes.get(attr.DETACHED) is True:
        step.detached = True
    if not isinstance(role, Kind) or role is Kind.PLUMBING:
        return
    if role is Kind.RUN and attr.KIND not in attributes:
        role = step.kind if step.kind in AGENTS else agent_kind(step.parent, under_chains=True)
    step.name = _name(step, span, role)
    step.kind, step.is_counted = role, is_counted
    dialect = dialect_of(span.scope)
    if role is Kind.MODEL:
        step.is_side_call = step.is_side_call or is_embedding(attributes)
    elif role in AGENTS and dialect.loops and not is_workflow(attributes, span.name):
        step.is_loop = step.is_loop or span.name.partition(" ")[0] == "invoke_agent"
    step.library_has_metrics = dialect.counts_tokens
    for key in _DETAIL_OF.keys() & attributes.keys():
        step.start_attributes[_DETAIL_OF[key]] = attributes[key]
    if role in (Kind.TOOL, Kind.RETRIEVAL) and step.task is None:
        step.task = task_of(attributes)
    if role is Kind.TOOL and span.end_ns and (output := output_of(attributes)) is not None:
        step.output_size = len(output)
        if settings.current.capture_content:
            step.output = captured(output)
    above = step.parent
    while above is not None and is_counted and role is not Kind.RUN:
        above.holds_work = True
        above = above.parent if above.kind is Kind.PLUMBING else None


def _name(step: TrackedStep, span: SpanRecord, kind: Kind) -> str:
    name = name_of(step_name(span, kind))
    if kind not in AGENTS or not is_default_name(name, span.scope):
        return name
    if step.kind in AGENTS:
        return step.name  # it was named at its start, or since by an integration
    tool = step.owner()
    return tool.name if tool is not None and tool.kind is Kind.TOOL else name


def _is_graph(chain: TrackedStep, span: SpanRecord) -> bool:
    """Children end first, so each leaves its task with its parent."""
    read_task = dialect_of(span.scope).graph_task
    task = read_task(span.attributes) if read_task else None
    if task is not None and chain.parent is not None:
        chain.parent.childs_task = task
    return chain.childs_task not in (None, task)
