"""The little that is kept of a span, and what a span says of itself."""

from __future__ import annotations

import functools
import sys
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
_KINDS = {kind.value: kind for kind in Kind}
_FORCED_ENDS = {each.value: each for each in ForcedEnd}


class Details(NamedTuple):
    """Many spans have the same, and so share one."""

    flags: int
    scope: str
    # As the file has them, so that masking cannot make two users one. Print them through `printable_id`.
    user: str | None
    conversation: str | None
    call_id: str | None
    # For a chain: the task of a graph that it runs in.
    task: str | None
    # Calls of one name with the same number did the same work; see `core.tasks`.
    task_number: int | None
    # What a command keeps for itself.
    extra: Any


class Span:
    """One trace can have a million, so it has few fields. As a step it is a `core.causes.ExplainedWork`."""

    __slots__ = (
        *("details", "end_ns", "kind", "name", "parent", "parent_id"),
        *("reply_id", "start_ns", "target", "verdict"),
    )

    start_ns: int
    end_ns: int

    def __init__(self, fields: tuple[Any, ...]) -> None:
        kind, name, self.start_ns, self.end_ns, verdict, target, details = fields
        # HTTP, database and other spans of no dialect are plumbing here.
        self.kind = _KINDS[kind]
        self.name: str = sys.intern(name)
        self.verdict = _verdict(*verdict)
        self.target: str | None = target
        self.details = _details(*details)
        # The parent span, and the nearest step above. A step's id is the step itself.
        self.parent: Any = None
        self.parent_id: Span | None = None
        self.reply_id: Span | None = None

    @property
    def id(self) -> Span:
        return self

    @property
    def flags(self) -> int:
        return self.details.flags

    @property
    def outcome(self) -> Outcome:
        return self.verdict.outcome

    @property
    def reason(self) -> str | None:
        """None where another library gave only the exception's class."""
        verdict = self.verdict
        return None if verdict.reason == verdict.error_type and not self.flags & HAS_KIND else verdict.reason

    @property
    def forced_end(self) -> str | None:
        return self.verdict.forced

    @property
    def detached(self) -> bool:
        return bool(self.flags & IS_DETACHED)

    @property
    def call_id(self) -> str | None:
        return self.details.call_id

    @property
    def task(self) -> int | None:
        return self.details.task_number

    @property
    def time_ns(self) -> int:
        """When it ended, or else when it started; zero if neither is known."""
        return max(self.start_ns, self.end_ns)


def fields_of(span: SpanRecord, extra: object = None) -> tuple[Any, ...]:
    """What `Span` is made from, in types that `marshal` writes."""
    attributes = span.attributes
    role = None if attr.RECORD in attributes else role_of(attributes, span.scope, span.name)
    kind, name, verdict, flags = Kind.PLUMBING, span.name, UNKNOWN, 0
    target = call_id = task = None
    if role is not None:
        kind = role if isinstance(role, Kind) else Kind.PLUMBING
        name = (role is Kind.NODE and _text(span, (attr.NODE_NAME,))) or evidence.step_name(span, role)
        said = evidence.verdict_of_span(span, role)
        verdict = said or (evidence.verdict_without_evidence(span, role) if _has_ended(span) else UNKNOWN)
        flags = _flags(span, kind) | IS_CHAIN * (role == CHAIN)
    if role == CHAIN and (read_task := dialect_of(span.scope).graph_task):
        task = read_task(attributes)
    if kind is Kind.TOOL:
        target, call_id = _text(span, (attr.TARGET, attr.TRANSFER_TARGET)), _text(span, (attr.CALL_ID,))
    error_type, target = verdict.error_type and _name(verdict.error_type), target and _name(target)
    number = number if type(number := attributes.get(attr.TASK)) is int else None
    return (
        *(kind.value, _name(name), _time(span.start_ns), _time(span.end_ns)),
        (verdict.outcome.value, verdict.reason, error_type, _text(span, (attr.FORCED_END,))),
        target,
        (flags, span.scope, _text(span, _USERS), _text(span, _CONVERSATIONS), call_id, task, number, extra),
    )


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


def _time(nanoseconds: int) -> int:
    return nanoseconds if 0 < nanoseconds < 2**63 else 0


def _text(span: SpanRecord, keys: tuple[str, ...]) -> str | None:
    value = verdicts.first_of(span.attributes, keys)
    return None if value is None or value == "" else str(value)


@functools.lru_cache(maxsize=1024)
def _name(text: str) -> str:
    return name_of(masked(text))


_details = functools.lru_cache(maxsize=1024)(Details)


@functools.lru_cache(maxsize=1024)
def _verdict(outcome: str, reason: str | None, error_type: str | None, forced: str | None) -> Verdict:
    return Verdict(Outcome(outcome), reason, error_type, _FORCED_ENDS.get(forced or ""))
