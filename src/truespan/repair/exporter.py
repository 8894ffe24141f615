"""`OutcomeSpanExporter`: exports repaired copies of the spans whose status is wrong."""

from __future__ import annotations

from collections.abc import Sequence

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import StatusCode

from ..conventions import attributes as attr
from ..conventions.evidence import Repair, repair_for
from ..conventions.span_record import record_of
from ..conventions.verdicts import STATUS_KEYS, kind_of
from ..core import guard
from ..core.outcomes import Outcome
from ..spans import ending
from ..spans.copies import copy_of


class OutcomeSpanExporter(SpanExporter):
    """Wraps an exporter, and repairs other instrumentations' spans on their way to it.

    A failed tool that is shown as healthy becomes ERROR, where its span holds structured evidence. A pause
    or a hand-off that is shown as ERROR is cleared. Every other span is passed on as the same object.
    """

    def __init__(self, exporter: SpanExporter) -> None:
        if not hasattr(exporter, "export") or isinstance(exporter, type):
            raise TypeError(f"exporter must be a span exporter, not {exporter!r}")
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([repaired(span) for span in spans])

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return self._exporter.force_flush(timeout_millis) is not False

    def shutdown(self) -> None:
        self._exporter.shutdown()


def repaired(span: ReadableSpan) -> ReadableSpan:
    """A repaired copy, or the span itself."""
    try:
        if _may_be_wrong(span) and (repair := repair_for(record_of(span))) is not None:
            return _copy_with(span, repair)
    except Exception as error:
        guard.internal_error("OutcomeSpanExporter", error)
    return span


def _may_be_wrong(span: ReadableSpan) -> bool:
    """Spares most spans the making of a record."""
    outcome = (span.attributes or {}).get(attr.OUTCOME)
    if span.status.status_code is StatusCode.ERROR:
        return outcome is None
    return outcome in (None, Outcome.ERROR) and kind_of(span) is not None


def _copy_with(span: ReadableSpan, repair: Repair) -> ReadableSpan:
    verdict = repair.verdict
    attributes = {key: value for key, value in (span.attributes or {}).items() if key not in STATUS_KEYS}
    attributes[attr.REPAIRED] = repair.what
    attributes[attr.ORIGINAL_STATUS] = span.status.status_code.name
    events = [event for event in span.events if event.name != attr.EXCEPTION_EVENT]
    exceptions = [event for event in span.events if event.name == attr.EXCEPTION_EVENT]
    if not verdict.failed:
        # Backends count an exception event as an error, so only its type is kept.
        raised = (exceptions[-1].attributes if exceptions else None) or {}
        if error_type := attributes.pop(attr.ERROR_TYPE, None) or raised.get(attr.EXCEPTION_TYPE):
            attributes[attr.ORIGINAL_ERROR_TYPE] = error_type
    elif exceptions:
        events = list(span.events)
    elif (event := ending.report_exception(span, verdict, span.end_time or 0)) is not None:
        events.append(Event(attr.EXCEPTION_EVENT, event, span.end_time))
    attributes.update(ending.verdict_attributes(verdict))
    return copy_of(span, attributes=attributes, events=events, status=ending.status_of(verdict))
