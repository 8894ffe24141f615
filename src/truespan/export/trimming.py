"""Makes any span fit a request: one that cannot be encoded, or is huge, would cost its whole batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from ..conventions import attributes as attr
from ..core import guard
from ..core.text import MAX_VALUE_BYTES, capped, printable
from ..spans.copies import copy_of
from ..spans.rewriting import rewritten

# The smallest common limit on a request is 1 MB.
MAX_REQUEST_BYTES = 900_000
MAX_SPAN_BYTES = 256_000

# Tried in turn: the bytes left to each text, and the items left to each list, map or set of attributes.
_CUTS = ((MAX_SPAN_BYTES, 100_000), (32_000, 1000), (MAX_VALUE_BYTES, 128), (200, 32), (200, 8))
_ESSENTIAL = ("truespan.", "error.", "exception.", attr.OPERATION)

# Generous figures for what protobuf adds to a span, an event or link, and an attribute.
_SPAN_BYTES, _PART_BYTES, _FIELD_BYTES = 200, 50, 12
_UNENCODABLE = 2**62
# Protobuf parsers stop at 100 levels, and a nested map takes three.
_MAX_DEPTH = 20


def requests_of(spans: Iterable[ReadableSpan]) -> Iterator[list[ReadableSpan]]:
    """The spans in order, trimmed where they must be, in groups that each fit one request."""
    request: list[ReadableSpan] = []
    room = MAX_REQUEST_BYTES
    for span in spans:
        if (size := _span_size(span)) > MAX_SPAN_BYTES:
            span = _trimmed(span)
            size = _span_size(span)
        if request and size > room:
            yield request
            request, room = [], MAX_REQUEST_BYTES
        request.append(span)
        room -= size
    if request:
        yield request


def fitted(span: ReadableSpan) -> ReadableSpan:
    """The span as it would be sent."""
    return span if _span_size(span) <= MAX_SPAN_BYTES else _trimmed(span)


def _trimmed(span: ReadableSpan) -> ReadableSpan:
    """A copy that can be encoded, with as little cut as makes it fit."""
    guard.warn_once(
        "truespan: a span was too large or could not be encoded; such spans are trimmed and marked %s",
        attr.TRIMMED,
    )
    for max_bytes, max_items in _CUTS:
        copy = _cut(span, max_bytes, max_items)
        if _span_size(copy) <= MAX_SPAN_BYTES:
            break
    return copy


def _cut(span: ReadableSpan, max_bytes: int, max_items: int) -> ReadableSpan:
    def text(value: object, key: str = "") -> str:
        return capped(printable(value), max_bytes, keep_end=key == attr.EXCEPTION_STACKTRACE)

    def cut(value: Any, key: str, room: int, depth: int = 0) -> Any:
        if depth == _MAX_DEPTH and isinstance(value, (Mapping, tuple, list)):
            return "…"
        # A container shares its room among its members, so that nesting cannot multiply the size.
        if isinstance(value, Mapping):
            items = list(value.items())[:room]
            return {text(k): cut(v, k, room // len(items), depth + 1) for k, v in items}
        if isinstance(value, (tuple, list)):
            return tuple(cut(each, key, room // min(len(value), room), depth + 1) for each in value[:room])
        if isinstance(value, bytes):
            return value[:max_bytes]
        if isinstance(value, int) and _size(value) == _UNENCODABLE:
            return text(value)
        return text(value, key) if isinstance(value, str) else value

    def attributes(given: Mapping[str, Any]) -> dict[str, Any]:
        keys = sorted(given, key=lambda key: not key.startswith(_ESSENTIAL))[: max(max_items, 16)]
        return {text(key): cut(given[key], key, max_items) for key in keys}

    events = sorted(span.events, key=lambda event: event.name != attr.EXCEPTION_EVENT)[:max_items]
    kept = copy_of(
        span,
        events=sorted(events, key=lambda event: _time(event.timestamp)),
        links=span.links[:max_items],
        start_time=_time(span.start_time),
        end_time=None if span.end_time is None else _time(span.end_time),
    )
    copy: Any = rewritten(kept, text, attributes, _time)
    copy.dropped_attributes += len(span.attributes or ()) - len(copy.attributes)
    copy.dropped_events += len(span.events) - len(copy.events)
    copy.dropped_links += len(span.links) - len(copy.links)
    return copy_of(copy, attributes={**copy.attributes, attr.TRIMMED: True})


def _time(value: object) -> int:
    return int(value) if isinstance(value, (int, float)) and 0 <= value < 2**64 else 0


def _span_size(span: ReadableSpan) -> int:
    """An upper estimate of the encoded size; enormous if the span cannot be encoded."""
    size = _SPAN_BYTES + _text_size(span.name) + _text_size(span.status.description or "")
    size += _map_size(span.attributes)
    times = [span.start_time, span.end_time or 0]
    for event in span.events:
        size += _PART_BYTES + _text_size(event.name) + _map_size(event.attributes)
        times.append(event.timestamp)
    for link in span.links:
        size += _PART_BYTES + _map_size(link.attributes)
    for time_ns in times:
        if not (type(time_ns) is int and 0 <= time_ns < 2**64):
            return _UNENCODABLE
    return size


def _map_size(attributes: Mapping[str, Any] | None, depth: int = 0) -> int:
    items = (attributes or {}).items()
    return sum([_FIELD_BYTES + _text_size(key) + _size(value, depth) for key, value in items])


def _size(value: object, depth: int = 0) -> int:
    if isinstance(value, str):
        return _text_size(value)
    if isinstance(value, int):
        return _FIELD_BYTES if -(2**63) <= value < 2**63 else _UNENCODABLE
    if isinstance(value, bytes):
        return len(value)
    if not isinstance(value, (tuple, list, Mapping)):
        return _FIELD_BYTES
    if depth == _MAX_DEPTH:
        return _UNENCODABLE
    if isinstance(value, Mapping):
        return _map_size(value, depth + 1)
    return sum([_FIELD_BYTES + _size(each, depth + 1) for each in value])


def _text_size(text: Any) -> int:
    try:
        return len(text) if str.isascii(text) else len(text.encode())
    except (TypeError, UnicodeEncodeError):
        return _UNENCODABLE
