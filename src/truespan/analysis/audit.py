"""Judges spans: each alone as it is read, by the exporter's rules, and then by its ancestors."""

from __future__ import annotations

from array import array
from collections.abc import Iterable

from ..conventions import attributes as attr
from ..conventions import evidence, verdicts
from ..conventions.dialects import DIALECTS, Role, dialect_of, role_of
from ..conventions.langchain import markers
from ..conventions.span_record import SpanRecord
from ..core.outcomes import AGENTS, FAILURES, Kind, Outcome, read_outcome
from ..core.text import name_of
from .ancestry import Lineage
from .findings import Doubt, Finding, Report

# Names can hold ids, so that each span has its own.
MAX_NAMES = 50_000
OTHER_NAMES = "(other names)"

_FINDINGS = {
    evidence.FAILURE: Finding.FAILURES_SHOWN_AS_HEALTHY,
    evidence.PAUSE: Finding.PAUSES_SHOWN_AS_ERRORS,
    evidence.HAND_OFF: Finding.HAND_OFFS_SHOWN_AS_ERRORS,
}
_MARKING_KEYS = tuple(each.role_key for each in DIALECTS if each.marks_success)

# What is kept of each span for the second pass.
_STEP = 1
_AGENT = 2
_TOOL = 4
_DELEGATES = 8  # a tool that says so by its name, or that has an agent beneath it
_FAILED = 16
_STATES_STATUS = 32  # in its instrumentation's own attribute
_SILENT = 64  # no status, no outcome and no output
_OWES_OUTCOME = 128  # it never ended, or its instrumentation marks each success
_CUTTABLE = 256
_REMOTE_PARENT = 512
_REPORTED = 1024


def audit(spans: Iterable[SpanRecord]) -> Report:
    judge = _Judge()
    for span in spans:
        judge.read(span)
    return judge.finish()


class _Judge:
    def __init__(self) -> None:
        self._report = Report()
        self._lineage = Lineage()
        self._marks = array("H")
        self._ends = array("Q")
        self._names: list[str] = []
        self._known_names: dict[str, str] = {}

    def read(self, span: SpanRecord) -> None:
        report = self._report
        report.spans += 1
        number = self._lineage.add(span)
        role = role_of(span.attributes, span.scope, span.name)
        repair = evidence.repair_for(span) if role is not None or span.status != "UNSET" else None
        name = self._shared(span.name if role is None else evidence.step_name(span))
        is_new = number == len(self._marks)
        if is_new:
            report.agent_spans += role is not None
            self._marks.append(_marks_of(span, role, repair, name))
            self._ends.append(max(span.end_ns, 0))
            self._names.append(name)
        else:
            report.duplicate_ids += 1
            if self._marks[number] & _REPORTED:
                return
        if repair is not None:
            self._marks[number] = self._marks[number] & ~_SILENT | _REPORTED
            report.add(_FINDINGS[repair.what], name, span.trace_id, repair.verdict.reason)
        elif role is not None and is_new and (what := _without_ancestors(span, role)) is not None:
            self._marks[number] &= ~_SILENT
            forced = span.attributes.get(attr.FORCED_END)
            report.add(what, name, span.trace_id, forced and f"forced: {name_of(forced)}")

    def finish(self) -> Report:
        self._report.traces = self._lineage.trace_count
        for number in self._lineage.orphans():
            remote = self._marks[number] & _REMOTE_PARENT
            self._add(Doubt.REMOTE_PARENT if remote else Finding.PARENT_NEVER_ARRIVED, number)
        self._judge_silent_steps()
        return self._report

    def _judge_silent_steps(self) -> None:
        """By convention no status is a success, so it is no outcome only where something else says so."""
        marks = self._marks
        enclosing_step = self._lineage.nearest(lambda number: marks[number] & (_AGENT | _TOOL))
        enclosing_work = self._lineage.nearest(lambda number: marks[number] & _STEP)
        failed_ancestor = self._lineage.nearest(lambda number: marks[number] & _FAILED)
        for number, mark in enumerate(marks):
            if not mark & _AGENT or enclosing_work(number) < 0:
                continue
            lost = bool(mark & _SILENT) and self._is_lost(number, failed_ancestor(number))
            if mark & _SILENT:
                self._add(Finding.DELEGATIONS_WITH_NO_OUTCOME if lost else Doubt.SILENT_DELEGATION, number)
            if (above := enclosing_step(number)) >= 0 and marks[above] & _TOOL:
                # One delegation is counted once, and not again for the tool that carried it.
                marks[above] = marks[above] & ~_SILENT if lost else marks[above] | _DELEGATES
        for number, mark in enumerate(marks):
            if mark & _TOOL and mark & _SILENT:
                lost = bool(mark & _DELEGATES) and self._is_lost(number, failed_ancestor(number))
                self._add(Finding.DELEGATIONS_WITH_NO_OUTCOME if lost else Doubt.NO_OUTPUT, number)

    def _is_lost(self, number: int, failed: int) -> bool:
        marks = self._marks
        if marks[number] & _OWES_OUTCOME:
            return True
        if failed < 0:
            return False
        if marks[number] & _CUTTABLE and marks[failed] & _STATES_STATUS:
            return True
        return 0 < self._ends[failed] <= self._ends[number]

    def _add(self, what: Finding | Doubt, number: int) -> None:
        self._report.add(what, self._names[number], self._lineage.trace_id(number))

    def _shared(self, name: str) -> str:
        known = self._known_names.get(name)
        if known is not None:
            return known
        name = name_of(name)
        if len(self._known_names) >= MAX_NAMES:
            return self._known_names.get(name, OTHER_NAMES)
        return self._known_names.setdefault(name, name)


def _marks_of(span: SpanRecord, role: Role | None, repair: evidence.Repair | None, name: str) -> int:
    marks = _REMOTE_PARENT if span.parent_is_remote else 0
    if role is None:
        return marks
    attributes = span.attributes
    states_status = verdicts.first_of(attributes, verdicts.STATUS_KEYS) is not None
    marks |= _STEP | _STATES_STATUS * states_status
    if repair.verdict.failed if repair is not None else span.status == "ERROR":
        marks |= _FAILED
    if role in AGENTS:
        marks |= _AGENT
    elif role is Kind.TOOL:
        marks |= _TOOL
        if name == markers.TASK_TOOL or markers.named_hand_off(name) or attr.TARGET in attributes:
            marks |= _DELEGATES
    else:
        return marks
    says_nothing = span.status == "UNSET" and not states_status and attr.OUTCOME not in attributes
    if says_nothing and evidence.output_of(attributes) is None:
        marks |= _SILENT
        if span.end_ns <= 0 < span.start_ns or any(key in attributes for key in _MARKING_KEYS):
            marks |= _OWES_OUTCOME
        if (dialect := dialect_of(span.scope)).cuts_children and dialect.role_key in attributes:
            marks |= _CUTTABLE
    return marks


def _without_ancestors(span: SpanRecord, role: Role) -> Finding | Doubt | None:
    """What is to be said of a step that needs no repair, by what it holds itself."""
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
        says_nothing = span.status == "UNSET" and not verdicts.first_of(span.attributes, verdicts.STATUS_KEYS)
        return None if says_nothing else Doubt.NO_OUTPUT  # a silent one waits for its ancestors
    if output.startswith('{"') and not output.rstrip().endswith("}"):
        return Doubt.OUTPUT_CUT_OFF
    return Doubt.STATUS_DROPPED if dialect_of(span.scope).drops_tool_status else None
