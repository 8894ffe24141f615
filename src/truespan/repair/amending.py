"""The exported copy of another library's span. Its own attributes stay, and a changed status is marked."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import repeat
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import StatusCode

from ..conventions import attributes as attr
from ..conventions.dialects import DIALECTS, is_default_name, traceloop
from ..conventions.evidence import what_is_repaired
from ..conventions.span_record import attributes_copied, scope_of, to_record
from ..conventions.verdicts import INPUTS, OUTPUTS
from ..core import settings
from ..core.outcomes import AGENTS, SUCCESS, Kind, Outcome, Verdict, shows_as_error
from ..spans import ending, step_attributes
from ..spans.content import without_content
from ..spans.copies import copy_of
from ..spans.redaction import redacted_content
from ..spans.step import SpanStep, Writes
from ..spans.step_attributes import (
    count_attributes,
    input_attributes,
    result_attributes,
    without_tokens,
)

_USAGE = tuple(each.usage for each in DIALECTS if each.usage)
_CONTENT = attr.CONTENT.union(INPUTS, OUTPUTS)
# An observed step has these from its own span, or from the steps above it.
_PASSED_DOWN = (attr.CONVERSATION_ID, attr.USER_ID)
_SUCCESS = Outcome.SUCCESS.value


def has_usage(attributes: Mapping[str, Any]) -> bool:
    return any(map(str.startswith, attributes, repeat(_USAGE)))


def cleaned(span: ReadableSpan) -> ReadableSpan:
    """A step's span with no content that is not wanted, and no secrets."""
    span = without_content(span)
    return redacted_content(span) if settings.current.changes_text else span


def provisional(span: ReadableSpan, step: SpanStep, own: Verdict | None) -> ReadableSpan:
    """A held span as a kill would leave it. Its own success is no outcome while a verdict is awaited."""
    span = without_content(span)
    verdict = step.verdict or (own if own is not None and own.failed else None)
    if verdict is None:
        return span
    attributes = attributes_copied(span)
    if step.is_counted:
        _add_step_attributes(attributes, step, verdict)
    attributes.update(ending.verdict_attributes(verdict))
    return copy_of(span, attributes=attributes, status=ending.status_of(verdict))


def amended(
    span: ReadableSpan, step: SpanStep, verdict: Verdict, own: Verdict | None, *, is_the_steps: bool = True
) -> ReadableSpan:
    """`own` is what the span itself said. Healthy plumbing passes as the same object."""
    if is_the_steps and step.is_counted:
        if step.links:
            span = copy_of(span, links=[*span.links, *step.links])
        attributes = attributes_copied(span)
        if step.kind in AGENTS and is_default_name(str(attributes.get(attr.AGENT_NAME)), scope_of(span)):
            attributes[attr.AGENT_NAME] = step.name
        _add_step_attributes(attributes, step, verdict)
        return with_verdict(span, verdict, own, attributes)
    is_error = span.status.status_code is StatusCode.ERROR
    if verdict.forced or is_error != shows_as_error(verdict) or step.kind in AGENTS:
        return with_verdict(span, verdict, own)
    return span


def with_verdict(
    span: ReadableSpan, verdict: Verdict, own: Verdict | None = None, attributes: dict[str, Any] | None = None
) -> ReadableSpan:
    """A copy that shows this verdict. An error that the span itself stated keeps its words."""
    attributes, status = attributes or attributes_copied(span), span.status
    if verdict is SUCCESS and status.is_ok and not settings.current.success_is_ok:
        attributes[attr.OUTCOME] = _SUCCESS
        return copy_of(span, attributes=attributes)
    events = list(span.events)
    was_error, is_error = status.status_code is StatusCode.ERROR, shows_as_error(verdict)
    exceptions = [event for event in events if event.name == attr.EXCEPTION_EVENT]
    is_false_ok = status.status_code is StatusCode.OK and verdict.outcome is not Outcome.SUCCESS
    if was_error != is_error or is_false_ok:
        attributes.pop(traceloop.STATUS, None)
        if not verdict.forced:
            attributes[attr.REPAIRED] = what_is_repaired(to_record(span), verdict)
            attributes[attr.ORIGINAL_STATUS] = status.status_code.name
        status = ending.status_of(verdict)
    elif (
        is_error and not (status.description and own and own.is_error and own.reason == verdict.reason)
    ) or status.status_code is StatusCode.UNSET:
        status = ending.status_of(verdict)
    if is_error:
        if not exceptions and (event := ending.report_exception(span, verdict, span.end_time or 0)):
            events.append(Event(attr.EXCEPTION_EVENT, event, span.end_time))
    elif was_error:
        # Backends count an exception event as an error, so only its type is kept.
        raised = (exceptions[-1].attributes if exceptions else None) or {}
        if error_type := attributes.pop(attr.ERROR_TYPE, None) or raised.get(attr.EXCEPTION_TYPE):
            attributes[attr.ORIGINAL_ERROR_TYPE] = error_type
        events = [event for event in events if event.name != attr.EXCEPTION_EVENT]
    attributes.update(ending.verdict_attributes(verdict))
    return copy_of(span, attributes=attributes, events=events, status=status)


def ended_copy(span: ReadableSpan, verdict: Verdict, time_ns: int) -> ReadableSpan:
    """An open span as it would be had it ended so."""
    return with_verdict(copy_of(without_content(span), end_time=max(time_ns, span.start_time or 0)), verdict)


def _add_step_attributes(attributes: dict[str, Any], step: SpanStep, verdict: Verdict) -> None:
    """Add what the step knows and the span lacks. Content and tokens are never there twice."""
    if step.borrowed.writes is Writes.NEVER:
        known = step.start_attributes
        ours = {key: known[key] for key in _PASSED_DOWN if key in known and key not in attributes}
        ours = step_attributes.cleaned(ours | step.end_attributes) if ours or step.end_attributes else ours
    else:
        ours = {
            **step_attributes.cleaned(step.start_attributes),
            **input_attributes(step),
            **result_attributes(step),
        }
        ours.pop(attr.OPERATION, None)
    if not attr.CONTENT.isdisjoint(ours) and not _CONTENT.isdisjoint(attributes):
        ours = {key: value for key, value in ours.items() if key not in attr.CONTENT}
    if step.kind is not Kind.MODEL:
        # The shipped alerts group by these names.
        ours[attr.BY_KIND[step.kind].name] = step.name
    elif ours and has_usage(attributes):
        ours = without_tokens(ours)
    if step.caller is not None and step.kind not in AGENTS:
        ours[attr.AGENT_NAME] = step.caller
    for key, value in ours.items():
        attributes.setdefault(key, value)
    attributes[attr.KIND] = step.kind.value
    if step.kind in AGENTS:
        attributes |= count_attributes(step.failed_steps, step.failed_delegations)
