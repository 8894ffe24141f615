"""A server's report of its steps, which rides in the metadata of the event that ends or pauses a task."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...core import guard
from ...core.outcomes import Outcome, Verdict
from ...runtime.step import TrackedStep
from ...turn import report
from ...turn.remote import merge_rows
from ...turn.rows import Row


def with_report(event: Any, rows: list[Row], verdict: Verdict) -> Any:
    """A copy of the event that has the report, with no content in it.

    An executor often ends its task from inside its agent's loop, so steps that still run are left out.
    """
    ended = [
        replace(row, output=None, output_size=None, query=None, call_id=row.call_id and row.id)
        for row in rows
        if row.outcome is not None
    ]
    copy = type(event)()
    copy.CopyFrom(event)
    copy.metadata[report.REPORT] = report.written(ended, Verdict(verdict.outcome))
    return copy


def merge(event: Any, step: TrackedStep, verdict: Verdict) -> None:
    """Put the server's steps under the delegation. Its outcome stays that of the task's state."""
    if report.REPORT not in event.metadata:
        return
    try:
        reported, rows = report.read(str(event.metadata[report.REPORT]))
    except ValueError as error:
        guard.warn_once("truespan: an A2A server's report is damaged, and is not used", error=error)
        return
    # A task keeps its metadata, so the report of a pause is still there if the task then dies.
    if (reported.outcome is Outcome.INTERRUPTED) == (verdict.outcome is Outcome.INTERRUPTED):
        merge_rows(step, rows)
