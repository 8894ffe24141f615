"""For a server that works for another process's agent: joining its trace, and the report of its steps."""

from __future__ import annotations

from dataclasses import replace

from opentelemetry import context as otel_context

from ..core import guard
from ..core.outcomes import Outcome, Verdict
from ..runtime.step import TrackedStep
from . import carriers, report
from .remote import merge_rows
from .report import REPORT
from .turn import Turn
from .watching import watch

__all__ = ["REPORT", "Turn", "join", "merge_report", "report_of", "watch"]


@guard.Guard("the propagator", guard.foreign_error)
def join(carrier: object) -> object:
    """Go on in the caller's trace, if the carrier names one. Returns a token for `restore`, or None."""
    fields = carriers.fields_of(carrier)
    return otel_context.attach(carriers.context_for(fields)) if fields else None


def report_of(turn: Turn, verdict: Verdict) -> str:
    """With no content, and without the steps that still run: a server often replies from inside its agent."""
    ended = [
        replace(row, output=None, output_size=None, query=None, call_id=row.call_id and row.id)
        for row in turn.steps
        if row.outcome is not None
    ]
    return report.written(ended, Verdict(verdict.outcome))


def merge_report(text: str, step: TrackedStep, verdict: Verdict) -> None:
    """Put a server's steps under the delegation that is about to end with this verdict."""
    try:
        reported, rows = report.read(text)
    except ValueError as error:
        guard.warn_once("truespan: a server's report is damaged, and is not used", error=error)
        return
    # The report of a pause may still be there when the work then dies.
    if (reported.outcome is Outcome.INTERRUPTED) == (verdict.outcome is Outcome.INTERRUPTED):
        merge_rows(step, rows)
