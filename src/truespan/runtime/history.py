"""What a run keeps of its hand-offs once one has gone wrong, so that its span can agree with the notice.

A run in which every hand-off succeeds keeps nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

from ..conventions import attributes as attr
from ..core.causes import outstanding
from ..core.outcomes import FAILURES, Kind, Outcome, Verdict
from .step import TrackedStep

_MAX_ATTEMPTS = 10_000
_ids = itertools.count(1)


@dataclass(slots=True)
class Attempt:
    """A delegation, or a step above one. It has the fields of a turn's row that the notice's rule reads."""

    id: str
    parent_id: str | None
    kind: Kind
    name: str
    start_ns: int | None
    end_ns: int | None = None
    outcome: Outcome | None = None
    reason: str | None = None
    detached: bool = False
    target: str | None = None
    call_id: str | None = None
    reply_id: str | None = None
    task: int | None = None

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES


class History:
    """Listens to the ledger, before the span writer does."""

    def started(self, step: Any) -> None:
        if step.kind in (Kind.MODEL, Kind.TOOL) and (agent := step.owner()) is not None:
            if step.kind is Kind.MODEL:
                agent.last_reply_ns = step.start_ns
            else:
                step.last_reply_ns = agent.last_reply_ns

    def ended(self, step: Any) -> None:
        if step.task is not None:  # it was ended by force
            step.number_task(step.verdict)
        if step.kind is Kind.RUN and step.is_counted:
            _run_ended(step)
        elif step.attempt is not None or _may_need_notice(step):
            _note(step)
        if step.on_end is not None:
            on_end, step.on_end = step.on_end, None
            on_end(step.attempts or [])
        if step.attempts is not None:
            step.attempts = None

    def late(self, step: Any, verdict: Verdict, time_ns: int) -> None:
        pass


def add(step: TrackedStep, rows: Iterable[Any]) -> None:
    """Take in what happened beneath a step elsewhere: in a worker, or before a pause. Parents come first."""
    run = step if step.kind is Kind.RUN else _run_of(step)
    if run is None:
        return
    top, prefix = None if step is run else _attempt(step, run).id, next(_ids)
    known = set()
    for row in rows:
        known.add(row.id)
        attempt = Attempt(**{name: getattr(row, name) for name in Attempt.__slots__})
        parent_id = f"{prefix}/{row.parent_id}" if row.parent_id in known else top
        _keep(run, replace(attempt, id=f"{prefix}/{row.id}", parent_id=parent_id))


def _may_need_notice(step: TrackedStep) -> bool:
    assert step.verdict is not None
    if step.kind is Kind.DELEGATION and step.is_counted:
        is_fine = step.verdict.outcome in (Outcome.SUCCESS, Outcome.INTERRUPTED)
        return not is_fine or bool((run := _run_of(step)) and run.attempts)
    return step.kind is Kind.TOOL and step.counts_as_failure and step.attribute(attr.TARGET) is not None


def _run_ended(run: TrackedStep) -> None:
    for step in run.open_descendants() if run.children else ():
        if step.kind is Kind.DELEGATION and step.is_counted:
            _attempt(cast(TrackedStep, step), run)
    attempts, run.is_summed_up = run.attempts, True
    if attempts and len(attempts) < _MAX_ATTEMPTS and outstanding(_in_order(attempts)):
        run.describe({attr.HAS_UNRECOVERED_DELEGATION: True})
    if attempts and run.parent is not None:
        add(run.parent, attempts)


def _in_order(attempts: list[Attempt]) -> list[Attempt]:
    """By their starts, with no child before its parent, whatever the clocks of two processes say."""
    starts: dict[str | None, int] = {None: 0}
    for each in attempts:
        starts[each.id] = max(each.start_ns or 0, starts[each.parent_id])
    return sorted(attempts, key=lambda each: starts[each.id])


def _note(step: TrackedStep) -> None:
    run = _run_of(step)
    if run is not None and step.verdict is not None:
        attempt = _attempt(step, run)
        attempt.outcome, attempt.reason, attempt.end_ns = (
            step.verdict.outcome,
            step.verdict.reason,
            step.end_ns,
        )
        attempt.target, attempt.task = step.attribute(attr.TARGET), step.attribute(attr.TASK)


def _attempt(step: TrackedStep, run: TrackedStep) -> Attempt:
    """A step's record, made after those of the agents and tools between it and its run."""
    if step.attempt is None:
        above = step.owner()
        while above is not None and not above.is_counted:
            above = above.owner()
        parent_id = (
            None if above is None or above is run or not above.is_within(run) else _attempt(above, run).id
        )
        reply_id = str(step.last_reply_ns) if step.kind is Kind.TOOL and step.last_reply_ns else None
        step.attempt = Attempt(
            *(str(next(_ids)), parent_id, step.kind, step.name, step.start_ns),
            detached=step.detached,
            call_id=step.attribute(attr.CALL_ID),
            reply_id=reply_id,
        )
        _keep(run, step.attempt)
        if step.verdict is not None:
            _note(step)
    return step.attempt  # type: ignore[no-any-return]


def _keep(run: TrackedStep, attempt: Attempt) -> None:
    if run.attempts is None:
        run.attempts = []
    if len(run.attempts) < _MAX_ATTEMPTS:
        run.attempts.append(attempt)


def _run_of(step: TrackedStep) -> TrackedStep | None:
    """The run that is still to hear of this step."""
    run, chain = step.parent, None
    while run is not None and not (run.kind is Kind.RUN and run.is_counted):
        if run.kind is Kind.PLUMBING and (run.may_be_run or (run.parent is None and chain is None)):
            chain = run  # another library's outermost chain may prove to be the run
        run = run.parent
    run = run or chain
    return run if run is not None and not run.is_summed_up else None
