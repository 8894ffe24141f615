"""One run, as the rows of the tree in the page's panel."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ...core.outcomes import Outcome
from ...core.trees import branches
from ..report import Report, first_conversation, first_user
from ..runs import Cause, judged, runs_in, without_quiet_nodes
from ..spans import Span, printable_id
from ..tallies import RunId

_MAX_ROWS = 200


def example_runs(report: Report, wanted: list[RunId]) -> Iterator[dict[str, Any]]:
    """Each trace is read once, however many of its runs are wanted."""
    by_trace: dict[str, list[RunId]] = {}
    for run_id in wanted:
        by_trace.setdefault(run_id.trace_id, []).append(run_id)
    for trace_id, run_ids in by_trace.items():
        runs = runs_in(report.store.trace(trace_id))
        yield from (_run(report, each, without_quiet_nodes(runs[each.place])) for each in run_ids)


def _run(report: Report, run_id: RunId, steps: list[Span]) -> dict[str, Any]:
    causes = {cause.step: cause for cause in judged(steps)[0]}
    keys = {step: found for step in steps if (found := _keys(report, step, step in causes))}
    # In a long run, one example of each key goes before the others. A hidden failure is the best.
    best_last = sorted(keys, key=lambda step: step in causes and causes[step].hidden)
    firsts = {key: step for step in best_last for key in keys[step]}
    near = (steps[max(at - 2, 0) : at + 3] for at, step in enumerate(steps) if step in keys)
    shown = _with_ancestors(itertools.chain([steps[0]], firsts.values(), keys, *near, steps))
    start_ns = min((step.start_ns for step in shown if step.start_ns), default=0)
    rows = []
    for step, depth, left_out in _in_order(steps, shown):
        row = {"left_out": left_out} if left_out else _row(step, start_ns, causes.get(step), keys.get(step))
        rows.append(row | {"depth": depth})
    return {
        "key": str(run_id),
        "start": start_ns // 10**9,
        "user": printable_id(first_user(steps)),
        "conversation": printable_id(first_conversation(steps)),
        "steps": rows,
    }


def _keys(report: Report, step: Span, is_cause: bool) -> list[str]:
    """The keys of the tallies that count this step."""
    if step.verdict.failed:
        return [report.total_of(step).key, *([report.group_of(step).key] if is_cause else [])]
    unknown = report.total_of(step).unknown if step.outcome is Outcome.UNKNOWN else None
    return [unknown.key] if unknown else []


def _row(step: Span, start_ns: int, cause: Cause | None, keys: list[str] | None) -> dict[str, Any]:
    row: dict[str, Any] = {"kind": step.kind, "name": step.name, "outcome": step.outcome}
    if 0 < step.start_ns <= step.end_ns:
        row["ms"] = [round((each - start_ns) / 1e6, 2) for each in (step.start_ns, step.end_ns)]
    if keys:
        user, conversation = printable_id(step.details.user), printable_id(step.details.conversation)
        row |= {"keys": keys, "reason": step.verdict.reason, "target": step.target}
        row |= {"user": user, "conversation": conversation}
    if cause is not None:
        row |= {
            "is_cause": True,
            "fate": "hidden" if cause.hidden else "made good" if cause.made_good else None,
        }
    return row


def _with_ancestors(by_importance: Iterable[Span]) -> set[Span]:
    shown: set[Span] = set()
    for each in by_importance:
        step: Span | None = each
        while step is not None and step not in shown and len(shown) < _MAX_ROWS:
            shown.add(step)
            step = step.parent_id
    return shown


def _in_order(steps: list[Span], shown: set[Span]) -> Iterator[tuple[Span, int, int]]:
    """Depth first, with their depths: each shown step and 0, or the first step of a gap and its size."""
    children: dict[Span | None, list[Span]] = {}
    for step in steps:
        children.setdefault(step.parent_id, []).append(step)
    walk = branches(steps[0], lambda step: children.get(step, ()))
    for is_shown, stretch in itertools.groupby(walk, lambda item: item[1] in shown):
        if is_shown:
            yield from ((step, depth, 0) for _, step, depth in stretch)
        else:
            _, step, depth = next(stretch)
            yield step, depth, 1 + sum(1 for _ in stretch)
