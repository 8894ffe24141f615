"""Reads the spans in a trace file, whichever tool saved it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..conventions.span_record import SpanRecord
from ..core.secrets import masked
from . import lookalikes, span_forms
from .records import InputError, input_name, read_records
from .source import BeforeRead
from .span_forms import Json, objects
from .standard_otlp import Request, decoded

EXPECTED = "OTLP JSON, Jaeger's or Langfuse's JSON, or a list of spans"

# A whole download can be one document, which takes about ten times its size to parse.
MAX_RECORD_BYTES = 256 << 20

_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_SCOPE = ("scope", "instrumentationLibrary", "instrumentation_library")
# What the APIs of Jaeger, Tempo, Langfuse and others put around their traces.
_WRAPPERS = ("result", "trace", "data", "spans")
_UNKNOWN = (
    "other JSON (a Collector's file exporter writes OTLP JSON, and so does truespan.configure(output=FILE))"
)

Found = Iterator[tuple[Callable[[Json], SpanRecord], Json]]


def read_spans(
    path: str, report: Callable[[str], None], before_read: BeforeRead | None = None
) -> Iterator[SpanRecord]:
    """Each span in the file's order. What is skipped goes to `report`, as a whole message.

    Raises `InputError` for an input that cannot be read, or that holds no span.
    """
    name = input_name(path)
    found_any = False
    # For each kind of record that holds no traces: its first line, and how many there were.
    others: dict[str, tuple[int, int]] = {}
    for line, record in read_records(
        path, report, max_record_bytes=MAX_RECORD_BYTES, before_read=before_read, decode=decoded
    ):
        if isinstance(record, Request):
            spans = record.spans()
            found_any |= bool(spans)
            yield from spans
            continue
        damaged = partial(_report_damage, report, f"{name} line {line}")
        found = _spans_in(record, damaged)
        if found is None:
            first, count = others.get(kind := lookalikes.kind_of_record(record) or _UNKNOWN, (line, 0))
            others[kind] = first, count + 1
            continue
        for read, span in found:
            try:
                result = read(span)
            except ValueError as error:
                span_name = masked(str(span.get("name") or span.get("operationName")))
                damaged(f"the span {span_name[:80]!r}", error)
            else:
                found_any = True
                yield result
    if not found_any:
        if others:
            kind = max(others, key=lambda each: (each != _UNKNOWN, others[each][1]))
            raise InputError(f"{name}: looks like {kind}; expected traces, as {EXPECTED}")
        raise InputError(f"{name}: holds no spans")
    for kind, (first, count) in others.items():
        more = f", with {count - 1} more like it" if count > 1 else ""
        report(f"{name} line {first}: looks like {kind.partition(' (')[0]}, not traces; skipped{more}")


def _report_damage(report: Callable[[str], None], place: str, what: str, error: ValueError) -> None:
    report(f"{place}: {what} cannot be read ({error}); skipped")


def _spans_in(record: Any, damaged: Callable[[str, ValueError], None]) -> Found | None:
    """The spans in a record, each with the function that reads it. None if the record is no trace."""
    if isinstance(record, list):
        parts = [found for each in record if (found := _spans_in(each, damaged)) is not None]
        return (each for found in parts for each in found) if parts or not record else None
    if not isinstance(record, dict):
        return None
    if not record or any(key in record for key in _RESOURCES):  # protobuf writes an empty request as {}
        return _in_otlp(record, damaged)
    if any(key in record for key in _SCOPES):
        return _in_otlp({"resourceSpans": [record]}, damaged)
    if "traceID" in record and "spans" in record:
        return ((span_forms.from_jaeger, span) for span in _each(record, ("spans",), damaged))
    if (read := span_forms.form_of(record)) is not None:
        return iter([(read, record)])
    if isinstance(found := record.get("observations"), list) and not any(type(each) is str for each in found):
        # Langfuse's download lists them twice: here, and under `trace`. Its search results list only ids.
        trace = record["trace"] if isinstance(record.get("trace"), dict) else record
        read = partial(span_forms.from_langfuse, trace=trace)
        return ((read, each) for each in _each(record, ("observations",), damaged))
    if "event" not in record:
        for key in _WRAPPERS:
            if isinstance(inner := record.get(key), (dict, list)):
                return _spans_in(inner, damaged)
    return None


def _in_otlp(request: Json, damaged: Callable[[str, ValueError], None]) -> Found:
    for resource in _each(request, _RESOURCES, damaged):
        for group in _each(resource, _SCOPES, damaged):
            scope = next(_each(group, _SCOPE, damaged), {}).get("name")
            read = partial(span_forms.from_otlp, scope=str(scope or ""))
            for span in _each(group, ("spans",), damaged):
                yield read, span


def _each(holder: Json, keys: tuple[str, ...], damaged: Callable[[str, ValueError], None]) -> Iterator[Json]:
    """The objects under any spelling of a key. A damaged one is reported and skipped."""
    for key in keys:
        value = holder.get(key)
        for each in value if isinstance(value, list) else [value]:
            try:
                yield from objects(each, key)
            except ValueError as error:
                damaged("a part of the record", error)
