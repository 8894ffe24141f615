"""The little that is kept of a span, and what a span says of itself."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..conventions import attributes as attr
from ..conventions import evidence, verdicts
from ..conventions.dialects import CHAIN, dialect_of, is_embedding, is_workflow, role_of
from ..conventions.span_record import SpanRecord
from ..core.outcomes import AGENTS, UNKNOWN, ForcedEnd, Kind, Outcome, Verdict
from ..core.secrets import masked
from ..core.text import name_of

# A span's flags.
HAS_KIND = 1  # truespan wrote or amended it, as a step
HAS_OUTCOME = 2  # truespan has judged it
IS_CHAIN = 4
IS_WORKFLOW = 8
IS_LOOP = 16
IS_EMBEDDING = 32
IS_MCP_REQUEST = 64
IS_DETACHED = 128
STATES_ERROR = 256  # in its status, and in its instrumentation's own attribute
MAY_BE_CUT_OFF = 512  # it has no status, and its instrumentation ends a failing span's children so
HAS_UNRECOVERED_DELEGATION = 1024
MAY_BE_CANCELLED = 2048  # its status would be the same had it been cancelled

_USERS = (attr.USER_ID, "enduser.id", "langfuse.user.id", "traceloop.association.properties.user_id")
_CONVERSATIONS = (
    *(attr.CONVERSATION_ID, "session.id", "langfuse.session.id"),
    *("traceloop.association.properties.session_id", "traceloop.association.properties.thread_id"),
)
_FORCED_ENDS = {each.value: each for each in ForcedEnd}


class Shape(NamedTuple):
    """What a span says of itself, without anything unique to it, so that many spans share one."""

    # HTTP, database and other spans of no dialect are plumbing here.
    kind: Kind
    name: str
    verdict: Verdict
    target: str | None
    flags: int
    scope: str
    # What a command keeps for itself.
    extra: Any = None


class Details(NamedTuple):
    # As the file has them, so that masking cannot make two users one. Print them through `printable_id`.
    user: str | None
    conversation: str | None
    call_id: str | None
    # For a chain: the task of a graph that it runs in.
    graph_task: str | None
    # Calls of one name with the same number did the same work; see `core.tasks`.
    task: int | None


class Span:
    """One trace can have a million, so it has few fields."""

    __slots__ = (
        *("details", "end_ns", "kind", "parent", "parent_id"),
        *("reply_id", "shape", "start_ns", "target", "verdict"),
    )

    def __init__(self, shape: Shape, details: Details, start_ns: int, end_ns: int, parent: Any) -> None:
        self.shape, self.details, self.parent = shape, details, parent
        self.start_ns, self.end_ns = start_ns, end_ns
        # The span's place in its trace can change these three.
        self.kind, self.verdict, self.target = shape.kind, shape.verdict, shape.target
        # The nearest step above.
        self.parent_id: Span | None = None
        self.reply_id: Span | None = None

    @property
    def name(self) -> str:
        return self.shape.name

    @property
    def flags(self) -> int:
        return self.shape.flags

    @property
    def outcome(self) -> Outcome:
        return self.verdict.outcome

    @property
    def detached(self) -> bool:
        return bool(self.flags & IS_DETACHED)

    @property
    def time_ns(self) -> int:
        """When it ended, or else when it started; zero if neither is known."""
        return max(self.start_ns, self.end_ns)


def shape_of(span: SpanRecord) -> Shape:
    """For a span that truespan judged, this may read only the attributes that `store` keys its cache by."""
    attributes = span.attributes
    role = None if attr.RECORD in attributes else role_of(attributes, span.scope, span.name)
    if role is None:
        return Shape(Kind.PLUMBING, _name(span.name), UNKNOWN, None, 0, span.scope)
    kind = role if isinstance(role, Kind) else Kind.PLUMBING
    name = (role is Kind.NODE and _text(span, (attr.NODE_NAME,))) or evidence.step_name(span, role)
    said = evidence.verdict_of_span(span, role)
    verdict = said or (evidence.verdict_without_evidence(span, role) if _has_ended(span) else UNKNOWN)
    forced = _FORCED_ENDS.get(_text(span, (attr.FORCED_END,)) or "")
    verdict = Verdict(verdict.outcome, verdict.reason, printable_id(verdict.error_type), forced)
    target = _text(span, (attr.TARGET, attr.TRANSFER_TARGET)) if kind is Kind.TOOL else None
    flags = _flags(span, kind) | IS_CHAIN * (role == CHAIN)
    return Shape(kind, _name(name), verdict, printable_id(target), flags, span.scope)


def details_of(span: SpanRecord, shape: Shape) -> tuple[Any, ...]:
    """The fields of `Details`, in a plain tuple, which `marshal` can write."""
    attributes, call_id, graph_task = span.attributes, None, None
    if shape.kind is Kind.TOOL:
        call_id = _text(span, (attr.CALL_ID,))
    elif shape.flags & IS_CHAIN and (read_task := dialect_of(span.scope).graph_task):
        graph_task = read_task(attributes)
    task = task if type(task := attributes.get(attr.TASK)) is int else None
    return _text(span, _USERS), _text(span, _CONVERSATIONS), call_id, graph_task, task


def printable_id(text: str | None) -> str | None:
    return text and _name(text)


def _flags(span: SpanRecord, kind: Kind) -> int:
    attributes, dialect = span.attributes, dialect_of(span.scope)
    flags = HAS_KIND * (attr.KIND in attributes) | HAS_OUTCOME * (attr.OUTCOME in attributes)
    flags |= IS_DETACHED * (attributes.get(attr.DETACHED) in (True, "true"))
    if kind in AGENTS:
        if is_workflow(attributes, span.name):
            flags |= IS_WORKFLOW
        elif dialect.loops and span.name.startswith("invoke_agent"):
            flags |= IS_LOOP
        if attributes.get(attr.HAS_UNRECOVERED_DELEGATION) in (True, "true"):
            flags |= HAS_UNRECOVERED_DELEGATION
    elif kind is Kind.MODEL:
        flags |= IS_EMBEDDING * is_embedding(attributes)
    elif kind is Kind.TOOL:
        flags |= IS_MCP_REQUEST * ("mcp.method.name" in attributes)
    if not flags & HAS_OUTCOME and (span.status == "UNSET" or dialect.ok_when_cancelled):
        flags |= MAY_BE_CANCELLED
    if dialect.cuts_children:
        states_status = verdicts.first_of(attributes, verdicts.STATUS_KEYS) is not None
        if span.status == "ERROR" and states_status:
            flags |= STATES_ERROR
        elif span.status == "UNSET" and not states_status and not flags & HAS_OUTCOME:
            flags |= MAY_BE_CUT_OFF
    return flags


def _has_ended(span: SpanRecord) -> bool:
    return not span.end_ns <= 0 < span.start_ns


def _text(span: SpanRecord, keys: tuple[str, ...]) -> str | None:
    for key in keys:
        if (value := span.attributes.get(key)) is not None:
            return str(value) or None
    return None


@functools.lru_cache(maxsize=1024)
def _name(text: str) -> str:
    return name_of(masked(text))
