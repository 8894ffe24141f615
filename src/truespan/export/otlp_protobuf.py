"""Encodes spans as OTLP's protobuf. A property test holds the result equal to the official encoder's.

That encoder builds a message for each attribute, which costs more than making the span did. Here the bytes
of an attribute that repeats are cached, and a span's bytes also give its size. Each `b"…"` below is the key
of a field in `trace.proto` or `common.proto`: its number times 8, plus its wire type.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, SpanContext

from ..core.text import printable

# Protobuf parsers stop at 100 levels, and a nested map takes three.
MAX_DEPTH = 20
# What `encoded` raises for a lone surrogate, a number out of range, deep nesting, or a field of a wrong type.
UNENCODABLE = (ValueError, TypeError, AttributeError, OverflowError, struct.error)

_HAS_IS_REMOTE, _IS_REMOTE = 0x100, 0x200
_MAX_CACHED_TEXT = 200
_ONE_BYTE = [bytes([number]) for number in range(128)]


class Encoded(NamedTuple):
    span: ReadableSpan
    # The span as one of the `spans` of a `ScopeSpans`.
    data: bytes


def encoded(span: ReadableSpan) -> Encoded:
    context, parent, status = span.context, span.parent, span.status
    message = _field(b"\x12", status.description.encode()) if status.description else b""
    parts = [
        _ids(context),
        _field(b"\x1a", context.trace_state.to_header().encode()) if context.trace_state else b"",
        b"\x22\x08" + parent.span_id.to_bytes(8, "big") if parent else b"",
        _field(b"\x2a", span.name.encode()),
        # OTLP counts kinds from "unspecified".
        struct.pack("<BBBQBQ", 0x30, span.kind.value + 1, 0x39, span.start_time, 0x41, span.end_time or 0),
        _attributes(b"\x4a", span.attributes),
        _count(b"\x50", span.dropped_attributes),
        *map(_event, span.events),
        _count(b"\x60", span.dropped_events),
        *map(_link, span.links),
        _count(b"\x70", span.dropped_links),
        _field(b"\x7a", message + _count(b"\x18", status.status_code.value)),
        b"\x85\x01" + _flags(parent),
    ]
    return Encoded(span, _field(b"\x12", b"".join(parts)))


def request_of(spans: Iterable[Encoded]) -> Any:
    """An `ExportTraceServiceRequest`."""
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    groups: dict[int, tuple[Any, dict[Any, list[bytes]]]] = {}
    for span, data in spans:
        scopes = groups.setdefault(id(span.resource), (span.resource, {}))[1]
        scopes.setdefault(span.instrumentation_scope, []).append(data)
    request = ExportTraceServiceRequest()
    for resource, scopes in groups.values():
        group = request.resource_spans.add()
        for scope, parts in scopes.items():
            envelope = _envelope(resource, scope)
            group.resource.CopyFrom(envelope.resource)
            group.schema_url = envelope.schema_url
            group.scope_spans.extend(envelope.scope_spans)
            group.scope_spans[-1].MergeFromString(b"".join(parts))
    return request


@functools.lru_cache(maxsize=256)
def _envelope(resource: Any, scope: Any) -> Any:
    """A `ResourceSpans` with one scope and no span, from the official encoder."""
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    blank = ReadableSpan("", SpanContext(1, 1, False), resource=resource, instrumentation_scope=scope)
    envelope = encode_spans([blank]).resource_spans[0]
    envelope.scope_spans[0].ClearField("spans")
    return envelope


def _event(event: Event) -> bytes:
    head = struct.pack("<BQ", 0x09, event.timestamp) + _field(b"\x12", event.name.encode())
    tail = _attributes(b"\x1a", event.attributes) + _count(b"\x20", event.dropped_attributes)
    return _field(b"\x5a", head + tail)


def _link(link: Link) -> bytes:
    attributes = _attributes(b"\x22", link.attributes) + _count(b"\x28", link.dropped_attributes)
    return _field(b"\x6a", _ids(link.context) + attributes + b"\x35" + _flags(link.context))


def _ids(context: SpanContext) -> bytes:
    return b"\x0a\x10%b\x12\x08%b" % (
        context.trace_id.to_bytes(16, "big"),
        context.span_id.to_bytes(8, "big"),
    )


def _flags(other: SpanContext | None) -> bytes:
    return struct.pack("<I", _HAS_IS_REMOTE | _IS_REMOTE if other and other.is_remote else _HAS_IS_REMOTE)


def _attributes(key: bytes, attributes: Any) -> bytes:
    # The SDK's mapping makes two Python calls for each item, and its copy none.
    items = (attributes.copy() if hasattr(attributes, "copy") else attributes or {}).items()
    return b"".join(
        [
            _cached_attribute(key, name, value)
            if (type(value) is str and len(value) <= _MAX_CACHED_TEXT) or type(value) is int
            else _attribute(key, name, value)
            for name, value in items
        ]
    )


def _attribute(key: bytes, name: str, value: object, depth: int = 0) -> bytes:
    return _field(key, _field(b"\x0a", name.encode()) + _field(b"\x12", _value(value, depth)))


_cached_attribute = functools.lru_cache(maxsize=4096)(_attribute)


def _value(value: object, depth: int) -> bytes:
    if isinstance(value, str):
        return _field(b"\x0a", value.encode())
    if isinstance(value, bool):
        return b"\x10\x01" if value else b"\x10\x00"
    if isinstance(value, int):
        return b"\x18" + _varint(int.from_bytes(struct.pack("<q", value), "little"))
    if isinstance(value, float):
        return struct.pack("<Bd", 0x21, value)
    if isinstance(value, bytes):
        return _field(b"\x3a", value)
    if not isinstance(value, (tuple, Sequence, Mapping)):
        return b"" if value is None else _value(printable(value), depth)
    if depth == MAX_DEPTH:
        raise ValueError("an attribute is nested too deeply")
    if isinstance(value, (tuple, Sequence)):
        return _field(b"\x2a", b"".join([_field(b"\x0a", _value(each, depth + 1)) for each in value]))
    return _field(b"\x32", b"".join([_attribute(b"\x0a", str(k), v, depth + 1) for k, v in value.items()]))


def _field(key: bytes, data: bytes) -> bytes:
    size = len(data)
    return key + (_ONE_BYTE[size] if size < 128 else _varint(size)) + data


def _count(key: bytes, number: int) -> bytes:
    return key + _varint(number) if number else b""


def _varint(number: int) -> bytes:
    return _ONE_BYTE[number] if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
