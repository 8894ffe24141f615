"""Passes a span's text through masking and the `redact` hook, whoever wrote that text."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from ..conventions import attributes as attr
from ..conventions.dialects import ROLE_KEYS
from ..conventions.span_record import attributes_copied, scope_of
from ..core import settings
from ..core.outcomes import FAILURES, read_outcome
from ..core.secrets import MASK, any_has_secret, is_secret_name
from ..core.text import printable, redacted
from .copies import copy_of
from .rewriting import rewritten

# Longer text would exceed the span size limit.
_MAX_BYTES = 256_000
# These say what a span is and where it is from, and are no one's text.
_STRUCTURE = ROLE_KEYS | {attr.OUTCOME, attr.FORCED_END, attr.RECORD, attr.ERROR_TYPE, "service.name"}
_IDENTIFYING = _STRUCTURE | attr.IDENTIFIERS
# What we write on our own spans has been through the hook, which may change a text each time it sees it.
_WRITTEN_BY_US = _IDENTIFYING | attr.CONTENT | attr.DESCRIPTIONS | {attr.USER_ID, attr.TAGS}


def redacted_content(span: ReadableSpan) -> ReadableSpan:
    """Another library's step: its status, events and attributes, but not its name and identifiers."""
    if not _may_change(span, _IDENTIFYING, keeps_name=True):
        return span
    copy = rewritten(span, _text, lambda each: redacted_attributes(each, _IDENTIFYING))
    return copy_of(copy, name=span.name)


def redacted_span(span: ReadableSpan) -> ReadableSpan:
    """Any span, name and identifiers too. One with nothing to hide is returned itself."""
    is_ours = scope_of(span) == attr.SCOPE
    if not _may_change(span, _WRITTEN_BY_US if is_ours else _STRUCTURE, keeps_name=is_ours):
        return span
    copy = rewritten(span, _text, redacted_attributes)
    if not is_ours:
        return copy
    attributes = span.attributes or {}
    ours: dict[str, Any] = {"name": span.name, "attributes": redacted_attributes(attributes, _WRITTEN_BY_US)}
    if read_outcome(attributes.get(attr.OUTCOME)) in FAILURES:
        events = zip(span.events, copy.events, strict=False)
        ours["events"] = [raw if raw.timestamp == span.end_time else clean for raw, clean in events]
        ours["status"] = span.status
    return copy_of(copy, **ours)


def redacted_attributes(attributes: Mapping[str, Any], kept: Collection[str] = _STRUCTURE) -> dict[str, Any]:
    if not settings.current.changes_text:
        return dict(attributes)
    return {
        key: value if key in kept else MASK if _is_named_secret(key, value) else _value(value)
        for key, value in attributes.items()
    }


def _is_named_secret(key: str, value: object) -> bool:
    return isinstance(value, (str, tuple)) and settings.current.scrub and is_secret_name(str(key))


def _may_change(span: ReadableSpan, kept: Collection[str], *, keeps_name: bool) -> bool:
    """Spares most spans their copy."""
    options = settings.current
    if options.redact is not None or not options.scrub:
        return options.changes_text
    events = span.events
    texts = [span.status.description, None if keeps_name else span.name, *(each.name for each in events)]
    holders: tuple[Any, ...] = (span, *events, *span.links)
    for holder in holders:
        for key, value in attributes_copied(holder).items():
            if key in kept or isinstance(value, (int, float)):
                continue
            if _is_named_secret(key, value):
                return True
            for each in value if type(value) is tuple else (value,):
                if type(each) is str:
                    texts.append(each)
                elif not isinstance(each, (int, float)):
                    return True
    return any_has_secret(filter(None, texts))


def _text(text: str) -> str:
    return redacted(printable(text), _MAX_BYTES)


def _value(value: Any) -> Any:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, bytes):
        text = value.decode("latin-1")
        return value if (clean := _text(text)) == text else clean.encode("latin-1", "replace")
    if isinstance(value, (tuple, list)):
        return tuple(map(_value, value))
    return redacted_attributes(value, ()) if isinstance(value, Mapping) else value
