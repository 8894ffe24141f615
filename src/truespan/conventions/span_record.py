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
    parent = span.parent
    return SpanRecord(
        trace_id=f"{span.context.trace_id:032x}",
        span_id=f"{span.context.span_id:016x}",
        parent_id=f"{parent.span_id:016x}" if parent else "",
        name=span.name,
        start_ns=span.start_time or 0,
        end_ns=span.end_time or 0,
        status=span.status.status_code.name,
        status_message=span.status.description or "",
        attributes=attributes_copied(span),
        events=[(event.name, event.attributes or {}) for event in span.events],
        scope=scope_of(span),
        parent_is_remote=bool(parent and parent.is_remote),
    )


def scope_of(span: ReadableSpan) -> str:
    scope = span.instrumentation_scope
    return (scope.name or "") if scope is not None else ""


def attributes_copied(span: ReadableSpan) -> dict[str, Any]:
    """`dict(span.attributes)` makes a call for each key."""
    attributes: Any = span.attributes
    return attributes.copy() if attributes else {}
