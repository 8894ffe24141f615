"""Splits a trace into runs, and judges a run by the rules that judge a live turn."""

from __future__ import annotations

from typing import NamedTuple

from ..core.causes import causes, is_attempt, outstanding
from ..core.outcomes import Kind, Outcome
from ..core.rows import Row
from .spans import Span
from .steps import fill_in_cancellations, find_steps
from .store import MISSING


class Cause(NamedTuple):
    step: Span
    made_good: bool
    hidden: bool


def runs_in(trace: list[Span]) -> list[list[Span]]:
    """The steps of each run, and of each step that is in no run. Parents come before children."""
    steps = find_steps(trace).steps
    fill_in_cancellations(steps)
    runs: list[list[Span]] = []
    run_of: dict[Span, list[Span]] = {}
    for step in steps:
        above = step.parent_id
        # A job that schedules its next run makes that run its child.
        if above is None or (step.kind is Kind.RUN and 0 < above.end_ns <= step.start_ns):
            step.parent_id = None
            runs.append(run := [])
        else:
            run = run_of[above]
        run.append(step)
        run_of[step] = run
    return runs


def is_run(top: Span) -> bool:
    """A delegation that has lost its parent is only a part of a run."""
    return top.kind is Kind.RUN or (top.kind is Kind.DELEGATION and top.parent is not MISSING)


def without_quiet_nodes(steps: list[Span]) -> list[Span]:
    """As in a turn, a node stays only if it failed, or retried one that did. Changes `parent_id` to match."""
    kept, left_out, failed_nodes = [], set(), set()
    for step in steps:
        if step.parent_id in left_out:
            assert step.parent_id is not None
            step.parent_id = step.parent_id.parent_id
        if step.kind is Kind.NODE and step is not steps[0]:
            if step.verdict.is_error and not step.verdict.forced:
                failed_nodes.add(step.name)
            elif step.outcome is not Outcome.SUCCESS or step.name not in failed_nodes:
                left_out.add(step)
                continue
        kept.append(step)
    return kept


def judged(steps: list[Span]) -> tuple[list[Cause], list[Span]]:
    """A run's causes of failure, and the hand-offs that its answer's notice would name."""
    ids: dict[Span | None, str] = {step: str(index) for index, step in enumerate(steps)}
    rows = [_row(step, ids) for step in steps]
    top = steps[0]
    found = [
        Cause(steps[int(each.step.id)], each.made_good, each.hidden and is_run(top)) for each in causes(rows)
    ]
    has_trouble = any(row.outcome is not Outcome.SUCCESS and is_attempt(row) for row in rows)
    if not (has_trouble and is_run(top) and top.outcome is Outcome.SUCCESS):
        return found, []
    return found, [steps[int(row.id)] for row in outstanding(rows, answering=[rows[0].id])]


def _row(step: Span, ids: dict[Span | None, str]) -> Row:
    verdict = step.verdict
    # Some libraries give only the exception's class, which says nothing of whose failure it was.
    has_reason = verdict.reason != verdict.error_type or step.identity.is_ours
    return Row(
        id=ids[step],
        parent_id=ids.get(step.parent_id),
        kind=step.kind,
        name=step.name,
        outcome=verdict.outcome,
        reason=verdict.reason if has_reason else None,
        error_type=verdict.error_type,
        start_ns=step.start_ns,
        end_ns=step.end_ns,
        forced_end=verdict.forced,
        detached=step.detached,
        target=step.target,
        call_id=step.details.call_id,
        reply_id=ids.get(step.reply_id),
        task=step.details.task,
    )
