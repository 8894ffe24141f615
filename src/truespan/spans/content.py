"""Takes content out of the spans of a framework that traces itself only because `configure()` was called.

Such a framework writes to the global provider, and records prompts and answers by default. On a provider
that the application built, it did so before truespan came, and keeps them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import Event, ReadableSpan

from ..conventions.dialects import dialect_of
from ..conventions.span_record import scope_of
from ..core import settings
from .copies import copy_of

# The provider that `configure()` built.
our_provider: object = None


def without_content(span: ReadableSpan) -> ReadableSpan:
    """A copy with no content, or the span itself if it may keep what it has."""
    is_content = dialect_of(scope_of(span)).is_content
    if is_content is None or settings.current.capture_content:
        return span
    if trace.get_tracer_provider() is not our_provider:
        return span
    events = [
        Event(event.name, kept, event.timestamp)
        for event in span.events
        if (kept := _without(event.attributes, is_content)) or not event.attributes
    ]
    return copy_of(span, attributes=_without(span.attributes, is_content), events=events)


def _without(attributes: Mapping[str, Any] | None, is_content: Callable[[str], bool]) -> dict[str, Any]:
    return {key: value for key, value in (attributes or {}).items() if not is_content(key)}
