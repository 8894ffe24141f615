"""The journal's format. `docs/crashes.md` describes it, and a fixture pins it.

A file is a header and then one record a line: a CRC-32 in hex, a space, and a JSON array that starts with
a tag. Fields go by position, and a span refers to its resource and scope by number, because encoding is
most of what the journal costs.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from zlib import crc32

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from ...conventions.span_record import attributes_copied
from ...core.text import printable
from ...spans.copies import copy_of

VERSION = 1
HEADER = b"truespan-journal %d\n" % VERSION

ORIGIN, START, END, FORGET, RECOVERED, ACCEPTED = "O", "S", "E", "F", "R", "A"
# Written over a record's first byte, it forgets that span without needing any room on the disk.
STRUCK = b"#"
# Closes a last line that was cut off, so that recovery can write after it.
TORN = b" torn\n"
# On the start of a step whose parent has ended: the id of the nearest open step above. It is never exported.
ABOVE = "truespan.journal.above"

Record = list[Any]
Origin = tuple[Resource, InstrumentationScope | None]

_HEADER = re.compile(rb"truespan-journal (\d{1,9})\s+")
_RECORD_START = re.compile(rb'(?=[0-9a-f#][0-9a-f]{7} \["[A-Z]",)')
_SPAN_RECORD = re.compile(rb'\["([SE])",(\d{1,20}),')
# JSON has no bytes. They are stored as a map with the empty key, which no attribute can have.
_BYTES = ""
_PLAIN: Record = [0, None, (), (), (), "", False]
_NO_ORIGIN: Origin = (Resource({}), None)


def _unusual(value: object) -> object:
    if isinstance(value, bytes):
        return {_BYTES: base64.b64encode(value).decode()}
    return dict(value) if isinstance(value, Mapping) else printable(value)


def _encoder() -> Callable[[object, int], Any]:
    """`json.dumps` builds its C encoder anew for each call, which costs a third of a small record."""
    try:
        make, text = json.encoder.c_make_encoder, json.encoder.encode_basestring_ascii  # type: ignore[attr-defined]
        return make(None, _unusual, text, None, ":", ",", False, True, True)  # type: ignore[no-any-return]
    except (AttributeError, TypeError):
        return lambda record, _: [json.dumps(record, default=_unusual, separators=(",", ":"), skipkeys=True)]


_encode = _encoder()


def line_of(record: object) -> bytes:
    data = "".join(_encode(record, 0)).encode()
    return b"%08x %b\n" % (crc32(data), data)


def forget_line(time_ns: int, span_ids: Iterable[int]) -> bytes:
    return line_of([FORGET, time_ns, list(span_ids)])


def accepted_line(destination: str, span_ids: Iterable[int]) -> bytes:
    """One destination has these spans, and another still lacks them."""
    return line_of([ACCEPTED, destination, list(span_ids)])


def span_line(tag: str, span: ReadableSpan, origin: int, known: Mapping[str, Any] | None = None) -> bytes:
    """A `START` or an `END` record, with the attributes in `known` added."""
    context, parent, status = span.context, span.parent, span.status
    attributes = attributes_copied(span)
    record = [
        tag,
        context.span_id,
        context.trace_id,
        0 if parent is None else parent.span_id,
        origin,
        span.name,
        span.kind.value,
        span.start_time,
        span.end_time,
        {**attributes, **known} if known else attributes,
        context.trace_flags,
    ]
    events, links, is_remote = span.events, span.links, parent is not None and parent.is_remote
    dropped = span.dropped_attributes, span.dropped_events, span.dropped_links
    # The record of a plain span stops there.
    if events or links or is_remote or any(dropped) or context.trace_state or not status.is_unset:
        record += (
            status.status_code.value,
            status.description,
            [(event.name, event.timestamp, event.attributes or {}) for event in events],
            [(*_context_fields(link.context), link.attributes or {}) for link in links],
            dropped,
            context.trace_state.to_header(),
            is_remote,
        )
    return line_of(record)


def _context_fields(context: SpanContext) -> tuple[int, int, bool, str, int]:
    state = context.trace_state.to_header()
    return context.trace_id, context.span_id, context.is_remote, state, int(context.trace_flags)


def origin_line(
    number: int, origin: Origin, clean: Callable[[Mapping[str, Any]], Mapping[str, Any]]
) -> bytes:
    resource, scope = origin
    fields = scope and (scope.name, scope.version, scope.schema_url, clean(scope.attributes or {}))
    return line_of([ORIGIN, number, clean(resource.attributes), resource.schema_url, fields])


def version_of(first_line: bytes) -> int | None:
    match = _HEADER.fullmatch(first_line)
    return None if match is None else int(match[1])


def record_in(line: bytes) -> Record | None:
    """None for a line that is not as it was written."""
    data = line[9:].rstrip()
    try:
        if int(line[:8], 16) == crc32(data) and isinstance(record := json.loads(data), list) and record:
            return record
    except (ValueError, RecursionError):
        pass
    return None


def pieces_of(line: bytes) -> list[bytes]:
    """A damaged line, cut wherever a record seems to start: the damage may have taken a line break."""
    return [piece for piece in _RECORD_START.split(line) if piece]


def span_named_in(line: bytes) -> tuple[str, int] | None:
    """The tag and the span id of a line that is struck out or damaged, if they still show."""
    match = _SPAN_RECORD.match(line, 9)
    return None if match is None else (match[1].decode(), int(match[2]))


def origin_of(record: Record) -> Origin:
    resource, schema_url, scope = record[2:]
    if scope is not None:
        scope = InstrumentationScope(scope[0], scope[1], scope[2], _attributes(scope[3]))
    # Not `Resource.create`, which would add the identity of the process that recovers.
    return Resource(_attributes(resource), schema_url), scope


def span_of(record: Record, origins: Mapping[int, Origin]) -> ReadableSpan:
    span_id, trace_id, parent_id, origin, name, kind, start, end, attributes, flags = record[1:11]
    code, description, events, links, dropped, state, remote = record[11:] or _PLAIN
    resource, scope = origins.get(origin, _NO_ORIGIN)
    span: Any = ReadableSpan(
        name,
        context_of(trace_id, span_id, False, state, flags),
        context_of(trace_id, parent_id, remote, state, flags) if parent_id else None,
        resource,
        _attributes(attributes),
        [Event(name, _attributes(values), time_ns) for name, time_ns, values in events],
        [Link(context_of(*fields), _attributes(values)) for *fields, values in links],
        SpanKind(kind),
        status=Status(StatusCode(code), description),
        start_time=start,
        end_time=end,
        instrumentation_scope=scope,
    )
    if any(dropped):
        span = copy_of(span)
        span.dropped_attributes, span.dropped_events, span.dropped_links = dropped
    return span  # type: ignore[no-any-return]


def context_of(
    trace_id: int, span_id: int, remote: bool = False, state: str = "", flags: int = TraceFlags.SAMPLED
) -> SpanContext:
    trace_state = TraceState.from_header([state]) if state else None
    return SpanContext(trace_id, span_id, remote, TraceFlags(flags), trace_state)


def _attributes(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: _value(value) for key, value in stored.items()}


def _value(stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(map(_value, stored))
    if isinstance(stored, dict):
        return base64.b64decode(stored[_BYTES]) if _BYTES in stored else _attributes(stored)
    return stored
