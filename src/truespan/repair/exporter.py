"""`OutcomeSpanExporter`: exports repaired copies of the spans whose status is wrong."""

from __future__ import annotations

from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import StatusCode

from ..conventions import attributes as attr
from ..conventions.dialects import role_of
from ..conventions.evidence import repair_for
from ..conventions.span_record import scope_of, to_record
from ..core import guard
from ..core.outcomes import Outcome
from .amending import with_verdict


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
    with guard.Guard("OutcomeSpanExporter"):
        if _may_be_wrong(span) and (repair := repair_for(to_record(span))) is not None:
            return with_verdict(span, repair.verdict)
    return span


def _may_be_wrong(span: ReadableSpan) -> bool:
    """Spares most spans the making of a record."""
    attributes = span.attributes or {}
    outcome = attributes.get(attr.OUTCOME)
    if span.status.status_code is StatusCode.ERROR:
        return outcome is None
    return outcome in (None, Outcome.ERROR) and role_of(attributes, scope_of(span), span.name) is not None
