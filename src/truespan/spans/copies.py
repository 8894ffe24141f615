"""Changed copies of spans, since an ended span cannot be edited."""

from __future__ import annotations

import random
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, SpanContext, Status

from ..conventions import attributes as attr
from ..conventions.span_record import attributes_copied
from ..core.outcomes import Verdict
from . import ending

# Not the `random` module's own generator: drawing from that would change a seeded application's results.
_ids = random.SystemRandom()


class _Copy(ReadableSpan):
    """A plain `ReadableSpan` would report that nothing was dropped."""

    dropped_attributes = 0
    dropped_events = 0
    dropped_links = 0


def copy_of(span: ReadableSpan, **changes: Any) -> ReadableSpan:
    """A copy with some of the constructor's fields replaced. Span limits do not apply to it.

    A dict of attributes becomes the copy's own.
    """
    if "attributes" not in changes:
        changes["attributes"] = attributes_copied(span)
    elif type(changes["attributes"]) is not dict:
        changes["attributes"] = dict(changes["attributes"] or {})
    fields: dict[str, Any] = {
        "name": span.name,
        "context": span.context,
        "parent": span.parent,
        "resource": span.resource,
        "events": span.events,
        "links": span.links,
        "kind": span.kind,
        "status": span.status,
        "start_time": span.start_time,
        "end_time": span.end_time,
        "instrumentation_scope": span.instrumentation_scope,
    }
    copy = _Copy(**(fields | changes))
    copy.dropped_attributes = span.dropped_attributes
    copy.dropped_events = span.dropped_events
    copy.dropped_links = span.dropped_links
    return copy


def child_context(parent: SpanContext) -> SpanContext:
    """For a span that no tracer makes."""
    span_id = _ids.randrange(1, 2**64)
    return SpanContext(parent.trace_id, span_id, False, parent.trace_flags, parent.trace_state)


def late_record(span: ReadableSpan, verdict: Verdict) -> ReadableSpan:
    """The owner's end of a span whose forced copy has gone out, as a record with an id of its own."""
    forced = span.context
    attributes = {attr.LATE_PREFIX + key: value for key, value in (span.attributes or {}).items()}
    return copy_of(
        span,
        name=ending.LATE_RESULT_NAME,
        context=child_context(forced),
        parent=forced,
        attributes={**attributes, **ending.late_result_attributes(span.name, verdict)},
        events=(),
        links=[Link(forced)],
        status=Status(),
        start_time=span.end_time,
    )
