"""Finds or starts the step of another library's live span, by the rules of `conventions.recognition`.

Before those, a span is the step's that an integration has started for it: see `ambient.standing_for`.
"""

from __future__ import annotations

from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from ..conventions import attributes as attr
from ..conventions.dialects import (
    CHAIN,
    SHADOWED,
    Role,
    anthropic,
    dialect_of,
    is_client_instrumentation,
    is_under,
)
from ..conventions.recognition import Identity, identity_of, is_same_call, is_unnamed
from ..conventions.span_record import to_record
from ..core.outcomes import Kind
from ..runtime import ambient
from ..runtime.registry import INTEGRATIONS
from ..runtime.step import TrackedStep
from ..runtime.tracker import live
from ..spans.step import Writes
from . import rounds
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
    record = to_record(span)
    is_in_model = parent is not None and parent.kind is Kind.MODEL
    if role == CHAIN and is_in_model and is_client_instrumentation(record.scope):
        role = Kind.MODEL  # it has no attributes yet
    identity = identity_of(record, role or Kind.PLUMBING)
    is_shadowed = (
        claim is None and record.scope in SHADOWED and INTEGRATIONS[SHADOWED[record.scope]].is_tracing()
    )
    if is_shadowed:
        claim = ambient.Claim(None)
    same_call = claim.step if claim is not None else _same_call(identity, parent)
    if same_call is not None and _has_metrics(record.scope):
        same_call.borrow().library_has_metrics = True
    if same_call is not None and _waits_for_span(same_call, record.scope, claim is not None):
        if claim is not None:
            claim.span = span
        return _attach(ObservedSpan(span, outlet, same_call, identity))
    step = live.new_step(Kind.PLUMBING, record.name, same_call or parent, {}, record.start_ns)
    step.borrow().writes = Writes.NEVER
    step.is_counted, step.grace_ns = False, outlet.grace_ns
    observed = ObservedSpan(span, outlet, step, identity)
    if claim is not None or same_call is not None:
        observed.repeats = same_call
        observed.is_identified = True
    if claim is None:
        identify(step, record, identity, is_counted=same_call is None)
    else:
        step.borrow().is_shadowed = True
        claim.plumbing = step
        step.borrow().wraps_graph = is_shadowed and role is Kind.RUN
    if step.is_counted and (owner := step.owner()) is not None:
        for held in owner.borrowed.spans[1:]:
            held.release()  # the agent goes on, so its end will say nothing of that span
    _attach(observed)
    rounds.started(step, identity)
    live.begin(step)
    return observed


def _attach(observed: ObservedSpan) -> ObservedSpan:
    step = observed.step
    for earlier in step.borrowed.spans:  # a client that tries again makes a span for each request
        earlier.release()
    step.borrow().spans = (*step.borrowed.spans[-1:], observed)
    step.borrow().span = trace.NonRecordingSpan(observed.span_context)
    return observed


def _same_call(identity: Identity, parent: TrackedStep | None) -> TrackedStep | None:
    """The open step that this span shows a second time."""
    if parent is not None and parent.kind is Kind.PLUMBING:
        parent = parent.owner()
    if parent is None or parent.verdict is not None:
        return None
    span: Any = next(iter(parent.borrowed.spans), None)
    outer = Identity(parent.kind, parent.name, attr.SCOPE) if span is None else span.identity
    is_embedding = outer.is_embedding or parent.attribute(attr.OPERATION) == attr.EMBEDDINGS
    name = outer.name if is_unnamed(outer) else parent.name
    outer = outer._replace(role=parent.kind, name=name, is_embedding=is_embedding)
    return parent if is_same_call(identity, outer) else None


def _waits_for_span(step: TrackedStep, scope: str, is_claimed: bool) -> bool:
    """A client that traces itself records no prompt, so only a client's instrumentation replaces our span."""
    if step.borrowed.writes in (Writes.ALWAYS, Writes.NEVER) or any(
        each.is_open for each in step.borrowed.spans
    ):
        return False
    if step.borrowed.writes is Writes.IF_NONE_CAME and step.kind is Kind.MODEL and not is_claimed:
        return is_client_instrumentation(scope) or dialect_of(scope).name not in ("", anthropic.DIALECT.name)
    return True


def _has_metrics(scope: str) -> bool:
    is_client = is_client_instrumentation(scope) and is_under(scope, ("opentelemetry",))
    return is_client or dialect_of(scope).counts_tokens
