"""Keeps a run's rows from its first failure on, so that its spans are judged by the rules of a turn.

A run in which nothing goes wrong keeps nothing.
"""

from __future__ import annotations

from typing import Any

from ..conventions import attributes as attr
from ..core.causes import causes, is_attempt, outstanding
from ..core.outcomes import SUCCESS, Kind, Outcome
from ..core.rows import Row, moved_beneath
from ..core.steps import Listener
from .step import TrackedStep

_MAX_ROWS = 10_000
# Beyond this many, only the rows that the notice depends on are added.
_MAX_OTHER_ROWS = 2_000

_Rows = dict[str, Row]


class HistoryKeeper(Listener):
    """Listens to the ledger, before the span writer does."""

    def ended(self, step: Any) -> None:
        if step.task is not None:  # it was ended by force
            step.number_task(step.verdict)
        if step.history.has_rows or _went_wrong(step):
            _keep(step)
        if step.rows or step.kind is Kind.RUN:
            _sum_up(step)


def add(step: TrackedStep, rows: list[Row]) -> None:
    """Take in what happened beneath a step elsewhere: in a worker, or before a pause. Parents come first."""
    _add(step, moved_beneath(rows, step.id), _keeper_for(step))


def unrecovered_failure(agent: TrackedStep) -> Row | None:
    """The last failure beneath an open agent that no retry made good."""
    for step in agent.open_descendants():
        if step.verdict is not None and step.is_counted and step.kind is not Kind.NODE:
            _keep(step)  # it was cancelled, and the ledger still holds it
    beneath = {agent.id: agent.to_row(None, SUCCESS, agent.tracker.now())}
    for row in rows_of(_keeper_for(agent)):
        if row.parent_id in beneath:
            beneath[row.id] = row
    hidden = [cause.step for cause in causes(list(beneath.values())) if cause.hidden]
    return hidden[-1] if hidden else None


def _went_wrong(step: TrackedStep) -> bool:
    if step.verdict is None or not step.is_counted or step.kind is Kind.NODE:
        return step.counts_as_failure
    return step.verdict.failed or (step.kind is Kind.DELEGATION and step.verdict.outcome is Outcome.UNKNOWN)


def _keep(step: TrackedStep) -> None:
    run, went_wrong = _run_of(step), _went_wrong(step)
    if run is None or step.verdict is None or not (went_wrong or run.rows):
        return
    rows = run.rows or {}
    may_be_retry = step.is_counted and step.verdict.outcome is Outcome.SUCCESS
    is_hand_off = step.kind is Kind.DELEGATION or (went_wrong and step.attribute(attr.TARGET))
    has_room = len(rows) < (_MAX_ROWS if is_hand_off else _MAX_OTHER_ROWS)
    if step.id in rows or (has_room and (went_wrong or may_be_retry)):
        _put(step, run)


def _put(step: TrackedStep, run: TrackedStep) -> _Rows:
    """Write a step's row, after those of the agents and tools between it and its run."""
    rows = run.rows = run.rows or {}
    step.history.has_rows = True
    missing, above = [], step
    while above.depth > run.depth and above.parent is not None and (above is step or above.id not in rows):
        if above is step or (above.is_counted and above.kind is not Kind.NODE):
            missing.append(above)
        above = above.parent
    parent_id = above.id
    for each in reversed(missing):
        rows[each.id] = each.to_row(parent_id, each.verdict, each.end_ns)
        parent_id = each.id
    return rows


def _add(step: TrackedStep, rows: list[Row], run: TrackedStep | None) -> None:
    if run is not None and rows:
        kept = _put(step, run)
        kept.update((row.id, row) for row in rows[: max(_MAX_ROWS - len(kept), 0)])


def _sum_up(run: TrackedStep) -> None:
    """Mark a run whose answer gets a notice, and pass its rows to the run above."""
    for step in run.open_descendants() if run.children else ():
        if step.kind is Kind.DELEGATION and step.is_counted:
            _put(step, run)
    if not run.rows:
        return
    rows = rows_of(run)
    if run.kind is Kind.RUN and len(rows) < _MAX_ROWS and any(map(is_attempt, rows)) and outstanding(rows):
        run.describe({attr.HAS_UNRECOVERED_DELEGATION: True})
    _add(run, rows, _run_of(run))


def rows_of(run: TrackedStep) -> list[Row]:
    """By their starts, with no child before its parent, whatever the clocks of two processes say."""
    starts: dict[str | None, int] = {}
    listed = list((run.rows or {}).values())
    for row in listed:
        starts[row.id] = max(row.start_ns or 0, starts.get(row.parent_id, 0))
    return sorted(listed, key=lambda row: starts[row.id])


def _keeper_for(step: TrackedStep) -> TrackedStep:
    """The step that keeps the rows beneath this one."""
    return step if step.kind is Kind.RUN and step.is_counted else _run_of(step) or step


def _run_of(step: TrackedStep) -> TrackedStep | None:
    """The step that keeps this one's row: its run, or what may prove to be its run, or its outermost step."""
    run, chain, outermost = step.parent, None, None
    while run is not None and not (run.kind is Kind.RUN and run.is_counted):
        if run.kind is Kind.PLUMBING and (run.borrowed.may_be_run or (run.parent is None and chain is None)):
            chain = run
        run, outermost = run.parent, run
    return run or chain or outermost
