"""Writes spans as OTLP JSON. The official encoder is beta, and ties the SDK to one minor version."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from ..conventions.span_record import attributes_copied
from ..core.text import printable

Json = dict[str, Any]

_HAS_IS_REMOTE, _IS_REMOTE = 0x100, 0x200
_to_text = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def request_line(spans: Iterable[ReadableSpan]) -> bytes:
    """One export request as a line of UTF-8."""
    groups: dict[int, tuple[ReadableSpan, dict[object, list[Json]]]] = {}
    for span in spans:
        scopes = groups.setdefault(id(span.resource), (span, {}))[1]
        scopes.setdefault(span.instrumentation_scope, []).append(_span(span))
    request = {
        "resourceSpans": [
            {
                "resource": {"attributes": _attributes(first.resource.attributes)},
                **_schema(first.resource),
                "scopeSpans": [
                    {"scope": _scope(scope), **_schema(scope), "spans": encoded}
                    for scope, encoded in scopes.items()
                ],
            }
            for first, scopes in groups.values()
        ]
    }
    return _to_text(request).encode("utf-8", "replace") + b"\n"


def _scope(scope: Any) -> Json:
    if scope is None:
        return {}
    return _present(name=scope.name, version=scope.version, attributes=_attributes(scope.attributes))


def _schema(owner: Any) -> Json:
    return _present(schemaUrl=owner and owner.schema_url)


def _span(span: ReadableSpan) -> Json:
    parent = span.parent
    return _present(
        **_ids(span.context),
        parentSpanId=parent and f"{parent.span_id:016x}",
        flags=span.context.trace_flags | _HAS_IS_REMOTE | (_IS_REMOTE if parent and parent.is_remote else 0),
        name=span.name,
        kind=span.kind.value + 1,  # OTLP counts from "unspecified"
        startTimeUnixNano=str(span.start_time or 0),
        endTimeUnixNano=str(span.end_time or 0),
        attributes=_attributes(attributes_copied(span)),
        droppedAttributesCount=span.dropped_attributes,
        events=[
            _present(
                timeUnixNano=str(event.timestamp), name=event.name, attributes=_attributes(event.attributes)
            )
            for event in span.events
        ],
        droppedEventsCount=span.dropped_events,
        links=[
            _present(**_ids(link.context), attributes=_attributes(link.attributes)) for link in span.links
        ],
        droppedLinksCount=span.dropped_links,
    ) | {"status": _present(message=span.status.description, code=span.status.status_code.value)}


def _ids(context: SpanContext) -> Json:
    return {
        "traceId": f"{context.trace_id:032x}",
        "spanId": f"{context.span_id:016x}",
        "traceState": context.trace_state and context.trace_state.to_header(),
    }


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value}


def _attributes(attributes: Mapping[str, Any] | None) -> list[Json]:
    return [
        {"key": key, "value": {"stringValue": value} if type(value) is str else _value(value)}
        for key, value in (attributes or {}).items()
    ]


def _value(value: object) -> Json:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return {"intValue": str(int(value))}
    if isinstance(value, float):
        return {"doubleValue": value if math.isfinite(value) else json.dumps(value)}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if isinstance(value, Mapping):
        return {"kvlistValue": {"values": _attributes(value)}}
    if isinstance(value, Sequence):
        return {"arrayValue": {"values": [_value(each) for each in value]}}
    return {} if value is None else {"stringValue": printable(value)}
