"""The little that is kept of a span, and what a span says of itself."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from ..conventions import attributes as attr
from ..conventions import evidence
from ..conventions.dialects import CHAIN, openinference, role_of, vercel
from ..conventions.recognition import failed_calls_in, identity_of, task_of
from ..conventions.span_record import SpanRecord
from ..core.outcomes import UNKNOWN, ForcedEnd, Kind, Outcome, Verdict
from ..core.secrets import masked
from ..core.text import name_of, text_of

_USERS = (attr.USER_ID, "enduser.id", "langfuse.user.id", "traceloop.association.properties.user_id")
_CONVERSATIONS = (
    *(attr.CONVERSATION_ID, "session.id", "langfuse.session.id"),
    *("traceloop.association.properties.session_id", "traceloop.association.properties.thread_id"),
)
_MAX_INPUT = 8000
_FORCED_ENDS = {each.value: each for each in ForcedEnd}


class Shape(NamedTuple):
    """What a span says of itself, without anything unique to it, so that many spans share one."""

    # HTTP, database and other spans of no dialect are plumbing here.
    kind: Kind
    name: str
    scope: str = ""
    verdict: Verdict = UNKNOWN
    target: str | None = None
    # An `Identity`, or None for a span of no dialect.
    identity: Any = None
    has_unrecovered_delegation: bool = False
    # What a command keeps for itself.
    extra: Any = None


class Details(NamedTuple):
    # As the file has them, so that masking cannot make two users one. Print them through `printable_id`.
    user: str | None = None
    conversation: str | None = None
    call_id: str | None = None
    # For a chain: the task of a graph that it runs in.
    graph_task: str | None = None
    # Calls of one name with the same number did the same work; see `core.tasks`.
    task: int | None = None
    # For a call that truespan has not judged: its arguments, from which it gets that number.
    input: str | None = None
    # The fields of each `FailedCall` that it tells of.
    failed_calls: tuple[tuple[Any, ...], ...] = ()


class Span:
    """One trace can have a million, so it has few fields."""

    __slots__ = (
        "details",
        "end_ns",
        "identity",
        "kind",
        "name",
        "parent",
        "parent_id",
        "reply_id",
        "shape",
        "start_ns",
        "target",
        "verdict",
    )

    def __init__(self, shape: Shape, details: Details, start_ns: int, end_ns: int, parent: Any) -> None:
        self.shape, self.details, self.parent = shape, details, parent
        self.start_ns, self.end_ns, self.identity = start_ns, end_ns, shape.identity
        # The span's place in its trace can change these four.
        self.kind, self.name, self.verdict, self.target = shape.kind, shape.name, shape.verdict, shape.target
        # The nearest step above.
        self.parent_id: Span | None = None
        self.reply_id: Span | None = None

    @classmethod
    def inferred(cls, shape: Shape, time_ns: int, parent: Span | None) -> Span:
        """A step that has no span."""
        details = Details() if parent is None else Details(parent.details.user, parent.details.conversation)
        return cls(shape, details, time_ns, time_ns, parent)

    @property
    def outcome(self) -> Outcome:
        return self.verdict.outcome

    @property
    def detached(self) -> bool:
        return self.identity is not None and self.identity.is_detached

    @property
    def time_ns(self) -> int:
        """When it ended, or else when it started; zero if neither is known."""
        return max(self.start_ns, self.end_ns)


def shape_of(span: SpanRecord) -> Shape:
    """For a span that truespan judged, this may read only the attributes that `store` keys its cache by."""
    attributes = span.attributes
    role = None if attr.RECORD in attributes else role_of(attributes, span.scope, span.name)
    if role is None:
        return Shape(Kind.PLUMBING, _name(span.name), span.scope)
    identity = identity_of(span, role)
    kind, name = identity.kind, _name(identity.name)
    said = evidence.verdict_of_span(span, role)
    verdict = said or (evidence.verdict_without_evidence(span, role) if _has_ended(span) else UNKNOWN)
    forced = _FORCED_ENDS.get(_text(span, (attr.FORCED_END,)) or "")
    verdict = Verdict(verdict.outcome, verdict.reason, printable_id(verdict.error_type), forced)
    target = _text(span, (attr.TARGET, attr.TRANSFER_TARGET)) if kind is Kind.TOOL else None
    is_unrecovered = attributes.get(attr.HAS_UNRECOVERED_DELEGATION) in (True, "true")
    identity = identity._replace(name=name)
    return Shape(kind, name, span.scope, verdict, printable_id(target), identity, is_unrecovered)


def details_of(span: SpanRecord, shape: Shape) -> tuple[Any, ...]:
    """The fields of `Details`, in a plain tuple, which `marshal` can write."""
    attributes, identity = span.attributes, shape.identity
    call_id = _text(span, (attr.CALL_ID, vercel.CALL_ID)) if shape.kind is Kind.TOOL else None
    task = task if type(task := attributes.get(attr.TASK)) is int else None
    graph_task = input = None
    calls: tuple[tuple[Any, ...], ...] = ()
    if identity is not None and not identity.is_judged:
        calls = tuple(map(tuple, failed_calls_in(span)))
        if identity.role == CHAIN:
            graph_task = openinference.graph_task(attributes)
        elif shape.kind in (Kind.TOOL, Kind.RETRIEVAL) and (arguments := task_of(attributes)) is not None:
            input = text_of(arguments)[:_MAX_INPUT]
    return _text(span, _USERS), _text(span, _CONVERSATIONS), call_id, graph_task, task, input, calls


def printable_id(text: str | None) -> str | None:
    return text and _name(text)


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
