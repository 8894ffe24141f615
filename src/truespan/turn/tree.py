"""A turn's rows as a tree of text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..core.causes import causes
from ..core.rows import Row
from ..core.text import escaped
from ..core.trees import branches, duration_text


def drawn(rows: Sequence[Row], runs: Iterable[Row] | None = None) -> str:
    """Every run, as the steps of one answer; or only the given runs, each judged alone."""
    notes = {
        cause.step.id: "(hidden failure)" if cause.hidden else "(made good)"
        for cause in causes(rows, one_answer=runs is None)
        if cause.hidden or cause.made_good
    }
    children: dict[str | None, list[Row]] = {}
    for row in rows:
        children.setdefault(row.parent_id, []).append(row)
    return "\n".join(
        prefix + _line(row, notes.get(row.id))
        for top in (children.get(None, ()) if runs is None else runs)
        for prefix, row, _ in branches(top, lambda parent: children.get(parent.id, ()))
    )


def _line(row: Row, note: str | None) -> str:
    duration = None if row.duration is None else duration_text(row.duration)
    parts = (f"{row.kind} {row.name}", row.outcome or "running", duration, row.reason, note)
    return escaped("  ".join(filter(None, parts)))
