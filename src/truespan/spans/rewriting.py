"""Visits every place in a span that can hold text. Trimming and the journal's redaction share it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, Status

from .copies import copy_of


def rewritten(
    span: ReadableSpan,
    text: Callable[[str], str],
    attributes: Callable[[Mapping[str, Any]], dict[str, Any]],
    event_time: Callable[[int], int] = int,
) -> ReadableSpan:
    """A copy with `text` applied to names and the status, and `attributes` to each set of attributes."""
    status = span.status
    return copy_of(
        span,
        name=text(span.name),
        attributes=attributes(span.attributes or {}),
        status=Status(status.status_code, text(status.description)) if status.description else status,
        events=[
            Event(text(event.name), attributes(event.attributes or {}), event_time(event.timestamp))
            for event in span.events
        ],
        links=[Link(link.context, attributes(link.attributes or {})) for link in span.links],
    )
