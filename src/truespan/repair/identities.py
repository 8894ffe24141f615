"""Gives a step what its span says of it. A live span is read at its start, and again at its end."""

from __future__ import annotations

import sys
import weakref

from ..conventions import attributes as attr
from ..conventions.dialects import CHAIN, DIALECTS, dialect_of, openinference
from ..conventions.evidence import output_of
from ..conventions.recognition import Identity, is_unnamed, task_of
from ..conventions.span_record import SpanRecord
from ..core import settings
from ..core.content import captured
from ..core.outcomes import AGENTS, Kind
from ..runtime.registry import INTEGRATIONS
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
_INTEGRATION_OF = {each.dialect.name: each for each in INTEGRATIONS.values() if each.dialect}

# A chain's children end first, and leave here what shows whether the chain is an agent.
_chains_with_work: weakref.WeakSet[TrackedStep] = weakref.WeakSet()
_childs_tasks: weakref.WeakKeyDictionary[TrackedStep, str] = weakref.WeakKeyDictionary()


def take_identity(step: TrackedStep, identity: Identity, kind: Kind, *, is_counted: bool) -> None:
    """For live and recorded spans. `kind` is the one that the span's place in its trace gives it."""
    if not is_unnamed(identity):
        step.name = identity.name
    elif step.kind not in AGENTS:  # otherwise it has been named already, perhaps by an integration
        tool = step.owner()
        step.name = tool.name if tool is not None and tool.kind is Kind.TOOL else identity.name
    step.kind, step.is_counted = kind, is_counted
    step.detached = step.detached or identity.is_detached
    step.is_side_call = step.is_side_call or identity.is_embedding
    step.is_loop = step.is_loop or identity.is_loop


def is_watched(scope: str) -> bool:
    """Whether an integration of ours tells this library's steps what their spans do not hold."""
    integration = _INTEGRATION_OF.get(dialect_of(scope).name)
    return integration is not None and integration.module in sys.modules and integration.is_tracing()


def assume_answer(step: TrackedStep) -> None:
    """For an agent that no integration watches. Its spans do not show a hand-off or an end on purpose."""
    if step.is_loop and step.result is None:
        step.result = True


def identify(step: TrackedStep, span: SpanRecord, identity: Identity, *, is_counted: bool = True) -> None:
    """For a live span."""
    kind = _kind(step, span, identity)
    if kind is Kind.PLUMBING:
        step.detached = step.detached or identity.is_detached
        return
    take_identity(step, identity, kind, is_counted=is_counted)
    attributes, dialect = span.attributes, dialect_of(span.scope)
    step.borrow().library_has_metrics = dialect.counts_tokens
    if is_watched(span.scope):
        step.unseen = _INTEGRATION_OF[dialect.name].unseen
    for key in _DETAIL_OF.keys() & attributes.keys():
        step.start_attributes[_DETAIL_OF[key]] = attributes[key]
    if kind in (Kind.TOOL, Kind.RETRIEVAL) and step.task is None:
        step.task = task_of(attributes)
    if kind is Kind.TOOL and span.end_ns and (output := output_of(attributes)) is not None:
        step.output_size = len(output)
        if settings.current.capture_content:
            step.output = captured(output)
    above = step.parent if is_counted and kind is not Kind.RUN else None
    while above is not None and above.kind is Kind.PLUMBING:
        _chains_with_work.add(above)
        above = above.parent


def _kind(step: TrackedStep, span: SpanRecord, identity: Identity) -> Kind:
    kind = identity.kind
    if identity.role == CHAIN:
        step.borrow().may_be_run = True
        if span.end_ns and (_is_graph(step, span) or _is_outermost(step)):
            kind = Kind.RUN
    if kind is not Kind.RUN or identity.is_ours:
        return kind
    return step.kind if step.kind in AGENTS else agent_kind(step.parent, under_chains=True)


def _is_outermost(chain: TrackedStep) -> bool:
    return chain in _chains_with_work and agent_kind(chain.parent, under_chains=True) is Kind.RUN


def _is_graph(chain: TrackedStep, span: SpanRecord) -> bool:
    task = openinference.graph_task(span.attributes)
    if task is not None and chain.parent is not None:
        _childs_tasks[chain.parent] = task
    return _childs_tasks.get(chain) not in (None, task)
