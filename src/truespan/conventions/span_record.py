"""A span as plain data, whether it came from the SDK or from a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from .attributes import EXCEPTION_EVENT


@dataclass(slots=True)
class SpanRecord:
    # Ids are lower-case hex; a root's `parent_id` is empty.
    trace_id: str
    span_id: str
    parent_id: str
    name: str
    # Zero when not known.
    start_ns: int
    end_ns: int
    # UNSET, OK or ERROR.
    status: str
    status_message: str
    attributes: Mapping[str, Any]
    # Each event's name and attributes.
    events: Sequence[tuple[str, Mapping[str, Any]]] = ()
    scope: str = ""
    parent_is_remote: bool = False
    # Drawn beside the span.
    note: str = ""

    @property
    def exceptions(self) -> list[Mapping[str, Any]]:
        return [attributes for name, attributes in self.events if name == EXCEPTION_EVENT]


def record_of(span: ReadableSpan) -> SpanRecord:
    record, context, parent = to_record(span), span.context, span.parent
    record.trace_id, record.span_id = f"{context.trace_id:032x}", f"{context.span_id:016x}"
    if parent:
        record.parent_id, record.parent_is_remote = f"{parent.span_id:016x}", parent.is_remote
    return record


def to_record(span: ReadableSpan) -> SpanRecord:
    """A record with no ids, which a verdict does not need."""
    status, events = span.status, span.events
    return SpanRecord(
        trace_id="",
        span_id="",
        parent_id="",
        name=span.name,
        start_ns=span.start_time or 0,
        end_ns=span.end_time or 0,
        status=status.status_code.name,
        status_message=status.description or "",
        attributes=attributes_copied(span),
        events=[(event.name, event.attributes or {}) for event in events],
        scope=scope_of(span),
    )


def scope_of(span: ReadableSpan) -> str:
    scope = span.instrumentation_scope
    return (scope.name or "") if scope is not None else ""


def attributes_copied(span: ReadableSpan) -> dict[str, Any]:
    """`dict(span.attributes)` makes a call for each key. A span that does not record has none."""
    attributes: Any = getattr(span, "attributes", None)
    return {} if attributes is None else attributes.copy()
