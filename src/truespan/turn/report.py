"""What a worker tells its caller: how its work ended, and its steps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..core.causes import is_attempt
from ..core.content import captured
from ..core.outcomes import SUCCESS, Kind, Outcome, Verdict, read_outcome, verdict_for
from ..core.reasons import reason_from
from ..core.rows import Row, with_ancestors
from ..core.text import name_of
from . import saved

REPORT = "truespan.report"
# Beyond this many, a report keeps only what a notice or `has_failure` can depend on.
MAX_STEPS = 200
TOO_EARLY = Verdict(Outcome.UNKNOWN, "the worker made its report before its work had ended")


def written(rows: Sequence[Row], raised: Verdict | None) -> str:
    """The outcome is that of the exception that left the watched block, or else of the last run."""
    runs = [row for row in rows if row.kind is Kind.RUN and row.parent_id is None]
    verdict = raised or (_verdict_of(runs[-1]) if runs else SUCCESS)
    if len(runs) > 1:
        # With several runs, each is a sub-agent of the worker, so its failure gets a notice.
        outermost = {row.id for row in runs}
        rows = [replace(row, kind=Kind.DELEGATION) if row.id in outermost else row for row in rows]
    kept = _rows_to_keep(rows)
    return saved.encoded(
        REPORT,
        kept,
        outcome=verdict.outcome,
        reason=verdict.reason,
        error_type=verdict.error_type,
        omitted_steps=len(rows) - len(kept),
    )


def read(report: object) -> tuple[Verdict, list[Row]]:
    """A `ValueError` says what is wrong with it. This process's capture and `redact` apply to its text."""
    document, rows = saved.decoded(REPORT, report)
    outcome = read_outcome(document.get("outcome"))
    error_type = document.get("error_type")
    verdict = verdict_for(
        # Whatever stopped the worker, nobody here cancelled it.
        Outcome.ERROR if outcome is Outcome.CANCELLED else outcome,
        document.get("reason"),
        error_type if isinstance(error_type, str) else None,
    )
    return verdict, [
        replace(
            row,
            reason=row.reason and reason_from(row.reason),
            error_type=row.error_type and name_of(row.error_type),
            output=captured(row.output),
            query=captured(row.query),
            target=row.target and name_of(row.target),
        )
        for row in rows
    ]


def _verdict_of(run: Row) -> Verdict:
    return TOO_EARLY if run.outcome is None else Verdict(run.outcome, run.reason, run.error_type)


def _rows_to_keep(rows: Sequence[Row]) -> list[Row]:
    failures = [row for row in rows if row.failed][:MAX_STEPS]
    return with_ancestors(rows, (*rows[:MAX_STEPS], *failures, *filter(is_attempt, rows)))
