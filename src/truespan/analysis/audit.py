"""Judges spans: each alone as it is read, by the exporter's rules, and then in its trace."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from ..conventions import attributes as attr
from ..conventions import evidence, verdicts
from ..conventions.dialects import DIALECTS, Role, dialect_of, gen_ai, traceloop
from ..conventions.langchain import markers
from ..conventions.span_record import SpanRecord
from ..core.outcomes import AGENTS, FAILURES, Kind, Outcome, read_outcome
from ..core.secrets import masked
from ..core.text import name_of
from .findings import Doubt, Finding, Findings
from .spans import Shape, Span
from .steps import Found, find_steps
from .store import MISSING, stored

_FINDINGS = {
    evidence.FAILURE: Finding.FAILURES_SHOWN_AS_HEALTHY,
    evidence.PAUSE: Finding.PAUSES_SHOWN_AS_ERRORS,
    evidence.HAND_OFF: Finding.HAND_OFFS_SHOWN_AS_ERRORS,
    # Version 1 of the JSON has no section of its own for these.
    evidence.FALSE_ERROR: Finding.HAND_OFFS_SHOWN_AS_ERRORS,
}
_NO_HAND_OFF = "no hand-off, but a step that succeeded"
_CANCELLED_FROM_OUTSIDE = "its whole run was cancelled: by a timeout, or by a reader that left"
_MARKING_KEYS = tuple(each.role_key for each in DIALECTS if each.marks_success)

# What is kept of each span for judging it in its trace.
_DELEGATES = 1  # it is the tool that runs a sub-agent in deepagents
_FAILED = 2
_STATES_STATUS = 4  # in its instrumentation's own attribute
_SILENT = 8  # no status, no outcome and no output
_OWES_OUTCOME = 16  # it never ended, or its instrumentation marks each success
_CUTTABLE = 32
_REMOTE_PARENT = 64
_READER_MAY_HAVE_LEFT = 128  # it was cancelled, as its framework also does when a stream's reader leaves


def audit(spans: Iterable[SpanRecord]) -> Findings:
    findings = Findings()
    with stored(spans, _judged_alone) as store:
        findings.spans = findings.duplicate_ids = store.span_count
        findings.scopes = store.scopes
        for trace_id, trace in store.traces():
            found = find_steps(trace)
            findings.traces += 1
            findings.steps += len(found.steps)
            findings.duplicate_ids -= len(trace)
            findings.agent_spans += len([span for span in trace if span.shape.identity])
            for what, span, reason in _judged_in_trace(trace, found):
                findings.add(what, span.name, trace_id, reason)
    return findings


def _judged_alone(span: SpanRecord, shape: Shape) -> tuple[int, Finding | Doubt | None, str | None]:
    """Its marks, and the finding or doubt that it has by itself, with a reason."""
    role = shape.identity and shape.identity.role
    agrees = shape.verdict.failed == (span.status == "ERROR")
    repair = None if agrees else evidence.repair_for(span)
    marks = _marks_of(span, role, repair)
    if repair is not None:
        reason = _NO_HAND_OFF if repair.what == evidence.FALSE_ERROR else repair.verdict.reason
        return marks & ~_SILENT, _FINDINGS[repair.what], reason
    if role is not None and (what := _without_ancestors(span, role, shape)) is not None:
        forced = span.attributes.get(attr.FORCED_END)
        return marks & ~_SILENT, what, f"forced: {name_of(masked(str(forced)))}" if forced else None
    return marks, None, None


def _marks(span: Span) -> int:
    return int(span.shape.extra[0]) if span.shape.extra else 0  # an inferred step has none


def _judged_in_trace(trace: list[Span], found: Found) -> Iterable[tuple[Finding | Doubt, Span, str | None]]:
    # One call has one finding, however many spans show it.
    reported: set[Span] = set()
    all_marks = functools.reduce(operator.or_, [span.shape.extra[0] for span in trace])
    went_on_ns = _last_sign_of_a_cause(trace) if all_marks & _READER_MAY_HAVE_LEFT else 0
    for span in trace:
        marks, what, reason = span.shape.extra
        step = found.repeats.get(span, span)
        if marks & _READER_MAY_HAVE_LEFT and went_on_ns < span.end_ns:
            what, reason = Doubt.OUTCOME_UNKNOWN, _CANCELLED_FROM_OUTSIDE
        if span in found.unanswered:
            what, reason = Finding.FAILURES_SHOWN_AS_HEALTHY, span.verdict.reason
        if what is not None and (step is span or (isinstance(what, Finding) and step not in reported)):
            if isinstance(what, Finding):
                reported.add(step)
            yield what, span, reason
        if span.parent is MISSING:
            yield Doubt.REMOTE_PARENT if marks & _REMOTE_PARENT else Finding.PARENT_NEVER_ARRIVED, span, None
    for step in found.inferred:
        if step.verdict.failed and not (step.parent and step.parent.verdict.failed):
            yield Finding.FAILURES_SHOWN_AS_HEALTHY, step, step.verdict.reason
    for what, span in _silent_steps(trace, found) if all_marks & _SILENT else ():
        yield what, span, None


def _last_sign_of_a_cause(trace: list[Span]) -> int:
    """A reader did not cause a cancellation after which a step started or failed."""
    steps = (span for span in trace if span.shape.identity)
    return max((span.end_ns if span.verdict.is_error else span.start_ns for span in steps), default=0)


def _silent_steps(trace: list[Span], found: Found) -> Iterable[tuple[Finding | Doubt, Span]]:
    """By convention no status is a success, so it is no outcome only where something else says so."""
    failed_above: dict[Span, Span] = {}
    for span in trace:
        if isinstance(span.parent, Span) and _marks(span.parent) & _FAILED:
            failed_above[span] = span.parent
        elif span.parent in failed_above:
            failed_above[span] = failed_above[span.parent]
    # One delegation is counted once, and not again for the tool that carried it.
    carried_lost: set[Span | None] = set()
    for step in reversed(found.steps):
        marks = _marks(step)
        if not marks & _SILENT or step in found.unanswered:
            continue
        is_lost = _is_lost(step, failed_above.get(step))
        if step.kind in AGENTS and step.parent_id is not None:
            if is_lost:
                carried_lost.add(step.parent_id)
            yield Finding.DELEGATIONS_WITH_NO_OUTCOME if is_lost else Doubt.SILENT_DELEGATION, step
        elif step.kind is Kind.TOOL and step not in carried_lost:
            is_lost = is_lost and bool(marks & _DELEGATES or step.target)
            yield Finding.DELEGATIONS_WITH_NO_OUTCOME if is_lost else Doubt.NO_OUTPUT, step


def _is_lost(step: Span, failed: Span | None) -> bool:
    if _marks(step) & _OWES_OUTCOME:
        return True
    if failed is None:
        return False
    return (
        bool(_marks(step) & _CUTTABLE and _marks(failed) & _STATES_STATUS) or 0 < failed.end_ns <= step.end_ns
    )


def _marks_of(span: SpanRecord, role: Role | None, repair: evidence.Repair | None) -> int:
    marks = _REMOTE_PARENT if span.parent_is_remote else 0
    if role is None:
        return marks
    attributes = span.attributes
    states_status = traceloop.STATUS in attributes
    marks |= _STATES_STATUS * states_status
    if repair.verdict.failed if repair is not None else span.status == "ERROR":
        marks |= _FAILED
    if repair is not None and repair.verdict.outcome is Outcome.CANCELLED and dialect_of(span.scope).loops:
        marks |= _READER_MAY_HAVE_LEFT
    if role is Kind.TOOL:
        # An application's own tool can have the same name, but not the same argument.
        is_task = evidence.step_name(span, role) == markers.TASK_TOOL
        marks |= _DELEGATES * (is_task and "subagent_type" in str(attributes))
    elif role not in AGENTS:
        return marks
    says_nothing = span.status == "UNSET" and not states_status and attr.OUTCOME not in attributes
    if says_nothing and evidence.output_of(attributes) is None:
        marks |= _SILENT
        if span.end_ns <= 0 < span.start_ns or any(key in attributes for key in _MARKING_KEYS):
            marks |= _OWES_OUTCOME
        if traceloop.may_be_cut_off(span) and traceloop.DIALECT.role_key in attributes:
            marks |= _CUTTABLE
    return marks


def _without_ancestors(span: SpanRecord, role: Role, shape: Shape) -> Finding | Doubt | None:
    """The finding or doubt for a step that needs no repair, judged by the span alone."""
    stated = span.attributes.get(attr.OUTCOME)
    if span.status == "ERROR" or read_outcome(stated) in FAILURES:
        return None
    if stated is not None or (role is Kind.DELEGATION and span.status == "UNSET"):
        if read_outcome(stated) is not Outcome.UNKNOWN:
            return None
        return Finding.DELEGATIONS_WITH_NO_OUTCOME if role is Kind.DELEGATION else Doubt.OUTCOME_UNKNOWN
    if (exceptions := span.exceptions) and verdicts.outcome_of_error({}, exceptions, "") in FAILURES:
        return Doubt.EXCEPTION_ONLY
    if role is not Kind.TOOL:
        return None
    output = evidence.output_of(span.attributes)
    if output is None:
        says_nothing = span.status == "UNSET" and traceloop.STATUS not in span.attributes
        return None if says_nothing else Doubt.NO_OUTPUT  # a silent one waits for its ancestors
    if shape.verdict.outcome is Outcome.UNKNOWN and evidence.verdict_of_span(span, role) is not None:
        return Doubt.OUTCOME_UNKNOWN  # the result may report a failure
    if output.startswith('{"') and not output.rstrip().endswith("}"):
        return Doubt.OUTPUT_CUT_OFF
    return Doubt.STATUS_DROPPED if gen_ai.drops_status(span.scope, role) else None
