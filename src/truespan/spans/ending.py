"""How a verdict shows on a span: attributes, status and the exception event."""

from __future__ import annotations

import itertools
import os
import re
import traceback
from collections.abc import Iterator
from typing import Any

from opentelemetry.trace import Span, Status, StatusCode

from ..conventions import attributes as attr
from ..core import settings
from ..core.outcomes import SUCCESS, Outcome, Verdict, shows_as_error, type_name
from ..core.text import MAX_VALUE_BYTES, capped, printable, redacted
from . import sdk

_UNSET = Status(StatusCode.UNSET)
_OK = Status(StatusCode.OK)
_SUCCEEDED: dict[str, Any] = {attr.OUTCOME: Outcome.SUCCESS.value}
_STACK_FRAMES = 12
_FRAME = re.compile(r'[ |]+File "')
_GROUP_MARGIN = re.compile(r"^ +\| ?", re.MULTILINE)
_STACK_PART_BYTES = 600


def verdict_attributes(verdict: Verdict) -> dict[str, Any]:
    attributes: dict[str, Any] = {attr.OUTCOME: verdict.outcome.value}
    if verdict.forced is not None:
        attributes[attr.FORCED_END] = verdict.forced.value
    if verdict.error_type is not None and shows_as_error(verdict):
        attributes[attr.ERROR_TYPE] = verdict.error_type
    return attributes


def status_of(verdict: Verdict) -> Status:
    if shows_as_error(verdict):
        return Status(StatusCode.ERROR, verdict.reason)
    return _OK if verdict.outcome is Outcome.SUCCESS and settings.current.success_is_ok else _UNSET


def exception_attributes(verdict: Verdict) -> dict[str, Any]:
    """The exception event of a failure. Without an exception object it has no stack."""
    exception = verdict.exception
    if exception is None:
        return {attr.EXCEPTION_TYPE: verdict.error_type, attr.EXCEPTION_MESSAGE: verdict.reason}
    message = printable(exception) if verdict.outcome is Outcome.ERROR else ""
    attributes = {
        attr.EXCEPTION_TYPE: type_name(exception),
        attr.EXCEPTION_MESSAGE: redacted(message) if message else verdict.reason,
    }
    if exception.__traceback__ is not None:
        stack = "".join(_stack_parts(exception))
        attributes[attr.EXCEPTION_STACKTRACE] = capped(stack, MAX_VALUE_BYTES, keep_end=True)
    return attributes


def _stack_parts(exception: BaseException) -> Iterator[str]:
    """Each frame and each message is capped apart, so that a huge message cannot push out the frames.

    `traceback` splits notes, and a group's messages, into lines. `redact` has to see each of those whole.
    """
    parts = traceback.format_exception(exception, limit=-_STACK_FRAMES)
    for is_frame, run in itertools.groupby(parts, lambda part: bool(_FRAME.match(part))):
        for part in run if is_frame else ["".join(run)]:
            yield redacted(_GROUP_MARGIN.sub("", part), _STACK_PART_BYTES)


def report_exception(span: Any, verdict: Verdict, time_ns: int) -> dict[str, Any] | None:
    """Send a failure's exception as a log if that was asked for. Returns the span event, if one is due."""
    attributes = exception_attributes(verdict)
    signal = os.environ.get("OTEL_SEMCONV_EXCEPTION_SIGNAL_OPT_IN", "").strip().lower()
    if signal in ("logs", "logs/dup"):
        from opentelemetry._logs import SeverityNumber, get_logger
        from opentelemetry.trace import NonRecordingSpan, set_span_in_context

        get_logger(attr.SCOPE).emit(
            timestamp=time_ns,
            context=set_span_in_context(NonRecordingSpan(span.get_span_context())),
            severity_number=SeverityNumber.ERROR,
            event_name=attr.EXCEPTION_EVENT,
            attributes=attributes,
        )
    return None if signal == "logs" else attributes


def end_span(
    span: Span,
    verdict: Verdict,
    time_ns: int,
    more: dict[str, Any] | None = None,
    identity: dict[str, Any] | None = None,
) -> None:
    """Write a verdict on a live span and end it, even if the writing fails.

    The span has its `identity` already, but may have lost that to the SDK's limit.
    """
    try:
        essential = _SUCCEEDED if verdict is SUCCESS else verdict_attributes(verdict)
        attributes = {**more, **essential} if more else essential
        span.set_attributes(attributes)
        if getattr(span, "dropped_attributes", 0):
            sdk.keep_attributes(span, {**essential, **(identity or {})})
        if verdict is SUCCESS and not settings.current.success_is_ok:
            return
        status = status_of(verdict)
        if status is not _UNSET:
            span.set_status(status)
        if shows_as_error(verdict):
            if getattr(span, "status", status) is not status:
                sdk.replace_status(span, status)
            if (event := report_exception(span, verdict, time_ns)) is not None:
                _add_exception_event(span, event, time_ns)
    finally:
        span.end(time_ns)


def _add_exception_event(span: Any, attributes: dict[str, Any], time_ns: int) -> None:
    span.add_event(attr.EXCEPTION_EVENT, attributes, time_ns)
    if getattr(span, "dropped_events", 0) and not any(e.timestamp == time_ns for e in span.events[-1:]):
        from opentelemetry.sdk.trace import Event

        sdk.keep_event(span, Event(attr.EXCEPTION_EVENT, attributes, time_ns))


def late_result_attributes(name: str, verdict: Verdict) -> dict[str, Any]:
    """For the record of a result that came after a forced end. No key is a step's, so nothing counts it."""
    attributes = {
        attr.RECORD: attr.LATE_RESULT,
        attr.LATE_PREFIX + "span_name": name,
        attr.LATE_PREFIX + "outcome": verdict.outcome.value,
    }
    if verdict.reason:
        attributes[attr.LATE_PREFIX + "reason"] = verdict.reason
    return attributes


LATE_RESULT_NAME = f"{attr.SCOPE}.{attr.LATE_RESULT}"
