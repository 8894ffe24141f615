"""A report as one HTML page that loads nothing. Its data is JSON, which its script writes only as text."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable
from importlib import resources
from string import Template
from typing import Any

from ..report import Group, Report
from ..report_forms import answer_json, cause_json, totals, why_empty
from ..runs import judged, without_quiet_nodes
from ..spans import Span, printable_id

# With these budgets the page stays under 5 MB, whatever the input.
_CAUSE_BYTES, _ANSWER_BYTES, _TRACE_BYTES = 600_000, 400_000, 3_500_000
_MAX_CAUSES = _MAX_ANSWERS = 200
_MAX_STEPS = 200
_MAX_BARS = 60
_BAR_SECONDS = (1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400)


def page_of(report: Report, source: str, input_problems: int) -> str:
    groups = report.groups()
    chart = _Chart(report, groups)
    causes = _fitting(
        (cause_json(report, group) | {"bars": chart.bars([group])} for group in groups[:_MAX_CAUSES]),
        _CAUSE_BYTES,
    )
    answers = report.answers()[:_MAX_ANSWERS]
    listed = _fitting((answer_json(report, answer) for answer in answers), _ANSWER_BYTES)
    # Each cause gets its first example before any gets its second.
    examples = [group.example_traces() for group in groups[: len(causes)]]
    wanted = [each[0] for each in examples] + [answer.trace for answer in answers[: len(listed)]]
    wanted += [trace for each in examples for trace in each[1:]]
    ranks = {id(group): rank for rank, group in enumerate(groups)}
    data = totals(report) | {
        "source": source,
        "empty": why_empty(report),
        "input_problems": input_problems,
        "failures": sum(group.count for group in groups),
        "cause_count": len(groups),
        "chart": {"start": chart.start, "seconds": chart.seconds, "bars": chart.bars(groups)},
        "causes": causes,
        "answers": listed,
        "traces": _fitting((_trace(report, each, ranks) for each in dict.fromkeys(wanted)), _TRACE_BYTES),
    }
    html, style, script = (
        resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "page.js")
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Template(html).substitute(style=style, script=script, script_hash=script_hash, data=_encoded(data))


class _Chart:
    """Equal spans of time, which begin on a round time in UTC."""

    def __init__(self, report: Report, groups: list[Group]) -> None:
        ends = [pick(group.times_ns) for group in groups if group.times_ns for pick in (min, max)]
        ends += filter(None, (report.first_ns, report.last_ns))
        first, last = min(ends, default=0) // 10**9, max(ends, default=0) // 10**9
        least = (last - first) // (_MAX_BARS - 1) + 1
        self.seconds = next((each for each in _BAR_SECONDS if each >= least), least)
        self.start = first - first % self.seconds
        self._count = (last - self.start) // self.seconds + 1

    def bars(self, groups: list[Group]) -> list[int]:
        counts = [0] * self._count
        for group in groups:
            for time_ns in group.times_ns:
                counts[(time_ns // 10**9 - self.start) // self.seconds] += 1
        return counts


def _trace(report: Report, number: int, ranks: dict[int, int]) -> dict[str, Any]:
    trees = [without_quiet_nodes(tree) for tree in report.trees(number) if report.covers(tree)]
    found = {cause.step: cause for tree in trees for cause in judged(tree)[0]}
    steps = [step for tree in trees for step in tree]
    # In a long trace, the first cause of each group goes before the others.
    firsts = {id(report.group_of(step)): step for step in reversed(found)}
    shown = _with_ancestors([*firsts.values(), *found, *steps])
    index = {step: place for place, step in enumerate(each for each in steps if each in shown)}
    start_ns = min((step.start_ns for step in index if step.start_ns), default=0)

    def row(step: Span) -> dict[str, Any]:
        fields: dict[str, Any] = {"kind": step.kind, "name": step.name, "outcome": step.outcome}
        if step.parent_id in index:
            fields["parent"] = index[step.parent_id]
        if step.verdict.reason:
            fields["reason"] = step.verdict.reason
        if 0 < step.start_ns <= step.end_ns:
            fields["ms"] = [round((each - start_ns) / 1e6, 2) for each in (step.start_ns, step.end_ns)]
        if (cause := found.get(step)) is not None:
            fields["cause"] = ranks[id(report.group_of(step))]
            fields["fate"] = "hidden" if cause.hidden else "made good" if cause.made_good else None
        return fields

    return {
        "id": report.store.trace_ids[number],
        "start": start_ns // 10**9,
        "user": printable_id(next(filter(None, (step.details.user for step in steps)), None)),
        "conversation": printable_id(next(filter(None, (step.details.conversation for step in steps)), None)),
        "steps": [row(step) for step in index],
        "left_out": len(steps) - len(index),
    }


def _with_ancestors(by_importance: list[Span]) -> set[Span]:
    shown: set[Span] = set()
    for each in by_importance:
        step: Span | None = each
        while step is not None and step not in shown and len(shown) < _MAX_STEPS:
            shown.add(step)
            step = step.parent_id
    return shown


def _fitting(items: Iterable[Any], budget: int) -> list[Any]:
    kept = []
    for item in items:
        budget -= len(_encoded(item)) + 1
        if budget < 0:
            break
        kept.append(item)
    return kept


def _encoded(data: object) -> str:
    """With no `<`, no text can close the script element or open a comment in it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
