"""One span from JSON: OTLP in all its spellings, Jaeger's and Langfuse's forms, and a span by itself.

Each function raises `ValueError` for a span that it cannot read, and names the field.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable
from datetime import datetime, timezone
from decimal import Decimal
from functools import partial
from typing import Any

from ..conventions import attributes as attr
from ..conventions.span_record import SpanRecord
from ..core.secrets import masked

Json = dict[str, Any]

IS_REMOTE = 0x200
_TRACE_DIGITS, _SPAN_DIGITS = 32, 16
_HEX = re.compile(r"(?:0x)?([0-9a-f]+)", re.IGNORECASE)
_BASE64 = re.compile(r"(?:[\w+/-]{11}|[\w+/-]{22})={0,2}", re.ASCII)
_STATUSES = {"0": "UNSET", "1": "OK", "2": "ERROR", "UNSET": "UNSET", "OK": "OK", "ERROR": "ERROR"}


def form_of(span: Json) -> Callable[[Json], SpanRecord] | None:
    """The function that reads an object that is one span, as the items of a flat list are."""
    if "startTimeUnixNano" in span or "start_time_unix_nano" in span:
        return from_otlp
    if "spanID" in span and "operationName" in span:
        return from_jaeger
    if "context" in span and "parent_id" in span:
        return from_flat
    if "start_time" in span or "startTime" in span:
        if "span_id" in span or "spanId" in span:
            return from_flat
        if "traceId" in span and "type" in span:
            return partial(from_langfuse, trace={})
    return None


def from_otlp(span: Json, scope: str = "") -> SpanRecord:
    get = span.get
    status = _object(get("status"), "status")
    return SpanRecord(
        _required_id(get("traceId") or get("trace_id"), _TRACE_DIGITS, "traceId"),
        _required_id(get("spanId") or get("span_id"), _SPAN_DIGITS, "spanId"),
        id_of(get("parentSpanId") or get("parent_span_id"), _SPAN_DIGITS),
        _text(get("name")),
        _integer(get("startTimeUnixNano") or get("start_time_unix_nano")),
        _integer(get("endTimeUnixNano") or get("end_time_unix_nano")),
        _status(status.get("code")),
        _text(status.get("message")),
        _attributes(get("attributes")),
        _events(get("events")),
        scope,
        bool(_integer(get("flags")) & IS_REMOTE),
    )


def from_jaeger(span: Json) -> SpanRecord:
    trace_id = _required_id(span.get("traceID"), _TRACE_DIGITS, "traceID")
    # Links are references too: they follow from a span, or belong to another trace.
    parents = (
        each.get("spanID")
        for each in objects(span.get("references"), "references")
        if each.get("refType") == "CHILD_OF" and id_of(each.get("traceID"), _TRACE_DIGITS) in ("", trace_id)
    )
    tags = _attributes(span.get("tags"))
    logs = [_attributes(log.get("fields")) for log in objects(span.get("logs"), "logs")]
    start = _integer(span.get("startTime"))
    return SpanRecord(
        trace_id,
        _required_id(span.get("spanID"), _SPAN_DIGITS, "spanID"),
        id_of(next(parents, span.get("parentSpanID")), _SPAN_DIGITS),
        _text(span.get("operationName")),
        start * 1000,
        (start + _integer(span.get("duration"))) * 1000 if start else 0,
        _status(tags.get("otel.status_code") or ("ERROR" if tags.get("error") in (True, "true") else None)),
        _text(tags.get("otel.status_description")),
        tags,
        [(_text(fields.get("event") or fields.get("message")), fields) for fields in logs],
        _text(tags.get("otel.scope.name") or tags.get("otel.library.name")),
    )


def from_flat(span: Json) -> SpanRecord:
    """The SDK's console output, Phoenix's export, or a script's dump of the fields of `ReadableSpan`."""
    fields = {**span, **_object(span.get("context"), "context")}
    status, scope = span.get("status"), _first(span, "scope", "instrumentation_scope", "instrumentationScope")
    status = status if isinstance(status, dict) else {"code": status}
    attributes = _attributes(span.get("attributes"))
    if "span_kind" in span and "context" in span:  # Phoenix moves it out of the attributes
        attributes = {"openinference.span.kind": span["span_kind"], **attributes}
    return SpanRecord(
        _required_id(_first(fields, "trace_id", "traceId"), _TRACE_DIGITS, "trace_id"),
        _required_id(_first(fields, "span_id", "spanId"), _SPAN_DIGITS, "span_id"),
        id_of(_first(span, "parent_id", "parent_span_id", "parentId", "parentSpanId"), _SPAN_DIGITS),
        _text(span.get("name")),
        _time(_first(span, "start_time", "startTime")),
        _time(_first(span, "end_time", "endTime")),
        _status(_first(status, "code", "status_code") or _first(span, "status_code", "statusCode")),
        _text(_first(status, "description", "message") or _first(span, "status_message", "statusMessage")),
        attributes,
        _events(_first(span, "events", "span_events")),
        _text(scope.get("name") if isinstance(scope, dict) else scope),
    )


def from_langfuse(observation: Json, trace: Json) -> SpanRecord:
    """Langfuse keeps a span's attributes in `metadata`, and turns the status into a level."""
    get = observation.get
    metadata, usage = _decoded(get("metadata")), _decoded(get("usageDetails"))
    moved = {
        "langfuse.observation.type": _text(get("type")).lower(),
        "langfuse.observation.output": get("output"),
        attr.REQUEST_MODEL: get("model"),
        attr.INPUT_TOKENS: usage.get("input"),
        attr.OUTPUT_TOKENS: usage.get("output"),
        attr.USER_ID: get("userId") or trace.get("userId"),
        attr.CONVERSATION_ID: get("sessionId") or trace.get("sessionId"),
    }
    is_error = get("level") == "ERROR"
    return SpanRecord(
        _required_id(get("traceId") or trace.get("id"), _TRACE_DIGITS, "traceId"),
        _required_id(get("id"), _SPAN_DIGITS, "id"),
        id_of(get("parentObservationId"), _SPAN_DIGITS),
        _text(get("name")),
        _time(get("startTime")),
        _time(get("startTime" if get("type") == "EVENT" else "endTime")),
        "ERROR" if is_error else "UNSET",
        _text(get("statusMessage")) if is_error else "",
        {key: value for key, value in moved.items() if value} | _decoded(metadata.get("attributes")),
    )


def time_ns_of(stamp: object) -> int:
    """A time since 1970 in seconds, milli-, micro- or nanoseconds, told apart by size. Zero if it is none."""
    if isinstance(stamp, (int, float)):
        for unit_ns in (10**9, 10**6, 10**3, 1):
            if 10**17 < stamp * unit_ns < 2**63:
                return int(stamp * unit_ns)
    return 0


def objects(value: object, field: str) -> list[Json]:
    """A repeated field. PowerShell and XML converters write a list of one as its element."""
    if isinstance(value, dict):
        return [value]
    if not value:
        return []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise ValueError(f"{field} is not a list of objects")
    return value


def _object(value: object, field: str) -> Json:
    if value and not isinstance(value, dict):
        raise ValueError(f"{field} is not an object")
    return value if isinstance(value, dict) else {}


def _first(fields: Json, *keys: str) -> Any:
    return next((value for key in keys if (value := fields.get(key))), None)


def _decoded(value: object) -> Json:
    """An object, which Langfuse's download writes as JSON text. Empty for anything else."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _required_id(value: object, digits: int, field: str) -> str:
    if not value:
        raise ValueError(f"it has no {field}")
    return id_of(value, digits) or "0" * digits


def id_of(value: object, digits: int) -> str:
    """Lower-case hex, or empty for none. An id that is neither hex nor base64 stays as it is."""
    if not value:
        return ""
    text = f"{value:x}" if type(value) is int and value >= 10**digits else str(value)  # as the SDK holds it
    if match := _HEX.fullmatch(text):
        text = match[1].lower().zfill(digits)
    elif _BASE64.fullmatch(text):
        text = base64.urlsafe_b64decode(text.rstrip("=") + "==").hex().zfill(digits)
    return text if text.strip("0") else ""


def _integer(value: Any) -> int:
    """The value as an integer, or zero if it is not a number. A time of zero means unknown."""
    try:
        if isinstance(value, dict):  # a 64-bit number from JavaScript
            return int(value["high"]) << 32 | int(value["low"]) & 0xFFFFFFFF
        number = int(value if not isinstance(value, str) or value.isdigit() else _decimal(value))
    except (ArithmeticError, KeyError, TypeError, ValueError):
        return 0
    return number if abs(number) < 2**64 else 0


def _decimal(text: str) -> Decimal:
    number = Decimal(text)
    return number if number.adjusted() < 20 else Decimal(0)


def _time(value: object) -> int:
    """A number, JavaScript's pair of seconds and nanoseconds, or a date, in UTC unless it says otherwise."""
    if isinstance(value, list) and len(value) == 2:
        return time_ns_of(_integer(value[0]) * 10**9 + _integer(value[1]))
    if not isinstance(value, str) or value.isdigit():
        return time_ns_of(_integer(value) if isinstance(value, str) else value)
    try:
        # Python 3.10 reads only six digits of a fraction, and no Z.
        text = re.sub(r"\.(\d+)", lambda match: f".{match[1]:0<6.6}", value.replace("Z", "+00:00"))
        date = datetime.fromisoformat(text)
        return round(date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp() * 1e6) * 1000
    except (OverflowError, ValueError):
        return 0


def _status(code: object) -> str:
    if not code:
        return "UNSET"
    word = str(code).upper().removeprefix("STATUS_CODE_").removesuffix(".0")
    if word not in _STATUSES:
        raise ValueError(f"its status code {masked(str(code))[:40]!r} is not unset, ok or error")
    return _STATUSES[word]


def _events(events: object) -> list[tuple[str, Json]]:
    if not events:
        return []
    return [
        (_text(_first(each, "name", "event_name")), _attributes(each.get("attributes")))
        for each in objects(events, "events")
    ]


def _attributes(pairs: Any) -> Json:
    if isinstance(pairs, dict):
        if pairs.keys() != {"key", "value"}:
            return pairs
        pairs = [pairs]
    try:
        return {pair["key"]: _value(pair.get("value")) for pair in pairs or ()}
    except (AttributeError, KeyError, TypeError):
        raise ValueError("its attributes are not a list of keys and values") from None


def _value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if (text := value.get("stringValue")) is not None:
        return text
    for field, inner in value.items():
        if inner is None:
            continue
        if field.startswith("int"):
            return _integer(inner)
        if field.startswith("array"):
            return [_value(each) for each in objects(inner.get("values"), "an array's values")]
        return _attributes(inner.get("values")) if field.startswith("kvlist") else inner
    return None
