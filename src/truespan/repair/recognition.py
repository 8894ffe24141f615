"""Which step another library's span stands for.

| The span                                                      | Is                                       |
|---------------------------------------------------------------|------------------------------------------|
| starts in `ambient.standing_for(step)`                        | that step's                              |
| is the call that an integration waits to see a span for       | that step's                              |
| is a model call in a model call, or an MCP request in a tool  | the same call again: it is not counted   |
| is a tool or agent in one of the same name, from another      | the same                                 |
| scope; or an agent and its workflow, of the same name         |                                          |
| is a chain, a router or a turn of a loop                      | plumbing: closed, repaired, not counted  |
| is any other agent, tool, model call or retrieval             | a step of its own                        |
"""

from __future__ import annotations

from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..conventions.dialects import (
    CHAIN,
    Role,
    dialect_of,
    is_client_instrumentation,
    is_embedding,
    is_under,
    is_workflow,
)
from ..conventions.evidence import step_name
from ..conventions.span_record import SpanRecord, statement_of
from ..core.outcomes import AGENTS, Kind
from ..runtime import ambient
from ..runtime.registry import INTEGRATIONS
from ..runtime.step import TrackedStep
from ..runtime.tracker import live
from ..spans.step import Writes
from .identities import identify
from .observed import ObservedSpan
from .outlet import Outlet


def ambient_step(span: Any, context: Context) -> TrackedStep | None:
    """The written step that a span starts in, unless the span begins a trace of its own."""
    step: Any = context.get(ambient.STEP)
    if (
        step is not None
        and step.span is not None
        and step.span.get_span_context().trace_id != span.context.trace_id
    ):
        return None
    return step  # type: ignore[no-any-return]


def observe(
    span: Any, outlet: Outlet, role: Role | None, parent: TrackedStep | None, claim: ambient.Claim | None
) -> ObservedSpan:
    record = statement_of(span)
    if (
        role == CHAIN
        and parent is not None
        and parent.kind is Kind.MODEL
        and is_client_instrumentation(record.scope)
    ):
        role = Kind.MODEL  # it has no attributes yet
    shadow = INTEGRATIONS.get(dialect_of(record.scope).shadowed_by)
    is_shadowed = claim is None and shadow is not None and shadow.is_tracing()
    if is_shadowed:
        claim = ambient.Claim(None)
    same_call = claim.step if claim is not None else _same_call(record, role, parent)
    if same_call is not None and _has_metrics(record.scope):
        same_call.library_has_metrics = True
    if same_call is not None and _waits_for_span(same_call, record, claim is not None):
        if claim is not None:
            claim.span = span
        return _attach(ObservedSpan(span, outlet, same_call, record), record)
    step = live.new_step(Kind.PLUMBING, record.name, same_call or parent, {}, record.start_ns)
    step.writes, step.is_counted, step.grace_ns = Writes.NEVER, False, outlet.grace_ns
    observed = ObservedSpan(span, outlet, step, record)
    if claim is not None or same_call is not None:
        observed.repeats = same_call
        observed.is_identified = True
    if claim is None:
        identify(step, record, role, is_counted=same_call is None)
    else:
        step.is_shadowed = True
        claim.plumbing, step.wraps_graph = step, is_shadowed and role is Kind.RUN
    if step.is_counted and (owner := step.owner()) is not None:
        for held in owner.observed[1:]:
            held.release()  # the agent goes on, so its end will say nothing of that span
    _attach(observed, record)
    live.begin(step)
    return observed


def _attach(observed: ObservedSpan, record: SpanRecord) -> ObservedSpan:
    step = observed.step
    for earlier in step.observed:  # a client that tries again makes a span for each request
        earlier.release()
    step.observed = (*step.observed[-1:], observed)
    step.foreign = trace.NonRecordingSpan(observed.span_context)
    return observed


def _same_call(record: SpanRecord, role: Role | None, parent: TrackedStep | None) -> TrackedStep | None:
    """The open step that this span shows a second time."""
    if parent is not None and parent.kind is Kind.PLUMBING:
        parent = parent.owner()
    if parent is None or parent.verdict is not None or role in (CHAIN, Kind.PLUMBING):
        return None
    outer: Any = next(iter(parent.observed), None)
    if role is Kind.MODEL:
        embeds = parent.attribute(attr.OPERATION) == attr.EMBEDDINGS or bool(outer and outer.is_embedding)
        same = parent.kind is Kind.MODEL and is_embedding(record.attributes) == embeds
        return parent if same else None
    if not (parent.kind is role or (parent.kind in AGENTS and role in AGENTS)):
        return None
    if role is Kind.TOOL and "mcp.method.name" in record.attributes:
        return parent
    if attr.KIND in record.attributes or step_name(record, role) != parent.name:
        return None
    if outer is None or outer.scope != record.scope:
        return parent
    return (
        parent
        if role in AGENTS and outer.is_workflow != is_workflow(record.attributes, record.name)
        else None
    )


def _waits_for_span(step: TrackedStep, record: SpanRecord, is_claimed: bool) -> bool:
    """A client that traces itself records no prompt, so only a client's instrumentation replaces our span."""
    if step.writes in (Writes.ALWAYS, Writes.NEVER) or any(each.is_open for each in step.observed):
        return False
    if step.writes is Writes.IF_NONE_CAME and step.kind is Kind.MODEL and not is_claimed:
        return is_client_instrumentation(record.scope) or bool(dialect_of(record.scope).name)
    return True


def _has_metrics(scope: str) -> bool:
    is_client = is_client_instrumentation(scope) and is_under(scope, ("opentelemetry",))
    return is_client or dialect_of(scope).counts_tokens
