"""Reads a line of OTLP JSON in the specification's spelling, which nearly every large file has.

Typed decoding is several times faster than `span_forms`, which reads every line that does not fit.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from ..conventions.span_record import SpanRecord
from .span_forms import IS_REMOTE, id_of

_STATUSES = ("UNSET", "OK", "ERROR")


class _Message(Struct, rename="camel", gc=False):
    pass


class _Value(_Message, forbid_unknown_fields=True):
    string_value: str | None = None
    int_value: int | None = None
    bool_value: bool | None = None
    double_value: float | None = None


class _Array(_Message):
    values: tuple[_Value, ...] = ()


class _ValueOrArray(_Value):
    array_value: _Array | None = None


class _Pair(_Message):
    key: str
    value: _ValueOrArray


class _Event(_Message):
    name: str
    attributes: tuple[_Pair, ...] = ()


class _Status(Struct, frozen=True, gc=False):
    code: Literal[0, 1, 2] = 0
    message: str = ""


class _Span(_Message):
    # Ids in base64 are shorter.
    trace_id: Annotated[str, Meta(min_length=32, max_length=32)]
    span_id: Annotated[str, Meta(min_length=16, max_length=16)]
    name: str
    start_time_unix_nano: int
    end_time_unix_nano: int
    parent_span_id: str = ""
    status: _Status = _Status()
    attributes: tuple[_Pair, ...] = ()
    events: tuple[_Event, ...] = ()
    flags: int = 0


class _Scope(Struct, frozen=True, gc=False):
    name: str = ""


class _ScopeSpans(_Message):
    spans: list[_Span]
    scope: _Scope = _Scope()


class _ResourceSpans(_Message):
    scope_spans: list[_ScopeSpans]


class Request(_Message):
    resource_spans: list[_ResourceSpans]

    def spans(self) -> list[SpanRecord]:
        return [
            SpanRecord(
                span.trace_id.lower(),
                span.span_id.lower(),
                _parent_id(span.parent_span_id),
                span.name,
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                _STATUSES[span.status.code],
                span.status.message,
                _attributes(span.attributes),
                [(event.name, _attributes(event.attributes)) for event in span.events] if span.events else [],
                group.scope.name,
                span.flags & IS_REMOTE != 0,
            )
            for resource in self.resource_spans
            for group in resource.scope_spans
            for span in group.spans
        ]


# Not strict, since the specification writes 64-bit numbers as text.
_decode = msgspec.json.Decoder(Request, strict=False).decode


def decoded(line: str) -> Any:
    """A `Request` if the line fits one, and otherwise plain JSON."""
    try:
        return _decode(line)
    except msgspec.ValidationError:
        return msgspec.json.decode(line)


def _parent_id(text: str) -> str:
    return text.lower() if len(text) == 16 and text != "0" * 16 else id_of(text, 16)


def _attributes(pairs: tuple[_Pair, ...]) -> dict[str, Any]:
    return {pair.key: pair.value.string_value or _plain(pair.value) for pair in pairs}


def _plain(value: _Value) -> Any:
    for each in (value.int_value, value.string_value, value.bool_value, value.double_value):
        if each is not None:
            return each
    array = getattr(value, "array_value", None)
    return array and [_plain(each) for each in array.values]
