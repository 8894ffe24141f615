"""Reads a span, whoever made it: which kind of step it is, and how it ended.

What sets one instrumentation apart is its row in `spans.instrumentations`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from ..core.outcomes import (
    FAILURES,
    OTHER_ERROR,
    SUCCESS,
    UNKNOWN,
    Kind,
    Outcome,
    Verdict,
    inherited,
    outcome_of_exception_type,
    read_outcome,
    verdict_for,
)
from . import attributes as attr
from .dialects import DIALECTS, role_of

NAMES = tuple(key for each in DIALECTS for key in each.names)
OUTPUTS = tuple(key for each in DIALECTS for key in each.outputs)
_PAUSES = frozenset(name for each in DIALECTS for name in each.pauses)
STATUS_KEYS = tuple(each.status_key for each in DIALECTS if each.status_key)
LOSSY_SCOPES = frozenset(each.lossy_scope for each in DIALECTS if each.lossy_scope)
_CLOSED_STREAM = frozenset(each.closed_stream for each in DIALECTS if each.closed_stream)
CUTTING_SCOPES = frozenset(each.cutting_scope for each in DIALECTS if each.cutting_scope)

# How the SDK and `repr` begin the text of an exception.
_TYPE_IN_MESSAGE = re.compile(r"[\w.]+(?=[(:])")
_TRACEBACK = "Traceback (most recent call last)"
# The argument with which LangGraph cancels a task.
_OPAQUE = "<object object at "


def first_of(attributes: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if (value := attributes.get(key)) is not None:
            return value
    return None


def kind_of(span: ReadableSpan) -> Kind | None:
    """The kind of step that a span is, by what it says now. A chain ends, and is ended, as a run does."""
    role = role_of(span.attributes or {}, scope_of(span))
    return role if role is None or isinstance(role, Kind) else Kind.RUN


def scope_of(span: ReadableSpan) -> str:
    scope = span.instrumentation_scope
    return (scope.name or "") if scope is not None else ""


def outcome_of_error(
    attributes: Mapping[str, Any], exceptions: Iterable[Mapping[str, Any]], message: str
) -> Outcome:
    """What an error stands for. It is control flow only if every exception that the span names is."""
    names = [attributes.get(attr.ERROR_TYPE), *(each.get(attr.EXCEPTION_TYPE) for each in exceptions)]
    names = [name for name in names if name and name != OTHER_ERROR]
    if not names and message in _CLOSED_STREAM:
        return Outcome.INTERRUPTED
    if not names and (match := _TYPE_IN_MESSAGE.match(message)):
        names = [match[0]]
    outcomes = {
        Outcome.INTERRUPTED if name in _PAUSES else outcome_of_exception_type([name])
        for name in map(str, names)
    }
    worst_first = (Outcome.ERROR, Outcome.CANCELLED, Outcome.INTERRUPTED, Outcome.SUCCESS)
    return next((each for each in worst_first if each in outcomes), Outcome.ERROR)


def verdict_of(span: ReadableSpan) -> Verdict:
    """How a span says that it ended."""
    attributes = span.attributes or {}
    outcome = read_outcome(attributes.get(attr.OUTCOME))
    status = span.status
    if status.status_code is not StatusCode.ERROR and outcome not in FAILURES:
        if outcome is Outcome.UNKNOWN:
            return SUCCESS if status.status_code is StatusCode.OK else UNKNOWN
        return Verdict(outcome)
    exceptions = [event.attributes or {} for event in span.events if event.name == attr.EXCEPTION_EVENT]
    message = status.description or ""
    if outcome is Outcome.UNKNOWN:
        outcome = outcome_of_error(attributes, exceptions, message)
    elif outcome is Outcome.SUCCESS:
        outcome = Outcome.ERROR
    if outcome not in FAILURES:
        return Verdict(outcome)
    raised = exceptions[-1] if exceptions else {}
    error_type = attributes.get(attr.ERROR_TYPE) or raised.get(attr.EXCEPTION_TYPE)
    if not message or (raised and _TRACEBACK in message):
        message = str(raised.get(attr.EXCEPTION_MESSAGE) or error_type or "")
    reason = None if message.startswith(_OPAQUE) else message
    return verdict_for(outcome, reason, str(error_type) if error_type else None)


def verdict_of_cut_off(span: ReadableSpan, parent: ReadableSpan) -> Verdict | None:
    """The verdict for a span that its instrumentation ended, with no status, because the parent fails."""
    if (
        parent.status.status_code is StatusCode.ERROR
        and span.status.status_code is StatusCode.UNSET
        and first_of(parent.attributes or {}, STATUS_KEYS) is not None
        and first_of(span.attributes or {}, (attr.OUTCOME, *STATUS_KEYS)) is None
    ):
        return inherited(verdict_of(parent))
    return None
