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
from .otlp_protobuf import MAX_DEPTH, UNENCODABLE, Encoded, encoded

# The smallest common limit on a request is 1 MB.
MAX_REQUEST_BYTES = 900_000
MAX_SPAN_BYTES = 256_000

# Tried in turn: the bytes left to each text, and the items left to each list, map or set of attributes.
_CUTS = ((MAX_SPAN_BYTES, 100_000), (32_000, 1000), (MAX_VALUE_BYTES, 128), (200, 32), (200, 8))
_ESSENTIAL = ("truespan.", "error.", "exception.", attr.OPERATION)


def requests_of(spans: Iterable[ReadableSpan]) -> Iterator[list[Encoded]]:
    """The spans in order, trimmed where they must be, in groups that each fit one request."""
    request: list[Encoded] = []
    room = MAX_REQUEST_BYTES
    for each in map(fitted, spans):
        if request and len(each.data) > room:
            yield request
            request, room = [], MAX_REQUEST_BYTES
        request.append(each)
        room -= len(each.data)
    if request:
        yield request


def fitted(span: ReadableSpan) -> Encoded:
    """The span as it would be sent: itself, or a copy with as little cut as makes it fit."""
    try:
        if len((whole := encoded(span)).data) <= MAX_SPAN_BYTES:
            return whole
    except UNENCODABLE:
        pass
    guard.warn_once(
        "truespan: a span was too large or could not be encoded; such spans are trimmed and marked %s",
        attr.TRIMMED,
    )
    for max_bytes, max_items in _CUTS:
        copy = encoded(_cut(span, max_bytes, max_items))
        if len(copy.data) <= MAX_SPAN_BYTES:
            break
    return copy


def _cut(span: ReadableSpan, max_bytes: int, max_items: int) -> ReadableSpan:
    def text(value: object, key: str = "") -> str:
        return capped(printable(value), max_bytes, keep_end=key == attr.EXCEPTION_STACKTRACE)

    def cut(value: Any, key: str, room: int, depth: int = 0) -> Any:
        if depth == MAX_DEPTH and isinstance(value, (Mapping, tuple, list)):
            return "…"
        # A container shares its room among its members, so that nesting cannot multiply the size.
        if isinstance(value, Mapping):
            items = list(value.items())[:room]
            return {text(k): cut(v, k, room // len(items), depth + 1) for k, v in items}
        if isinstance(value, (tuple, list)):
            return tuple(cut(each, key, room // min(len(value), room), depth + 1) for each in value[:room])
        if isinstance(value, bytes):
            return value[:max_bytes]
        is_number = isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63)
        return value if is_number or value is None else text(value, key)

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
