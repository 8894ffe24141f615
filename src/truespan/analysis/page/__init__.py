"""A report as one HTML page that loads nothing. Its data is JSON, which its script writes only as text."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterable
from importlib import resources
from string import Template
from typing import Any, TypeVar

from ..report import Answer, Report
from ..report_forms import answer_json, cause_json, ranked, step_json, summary, why_empty
from ..tallies import Group, Tally, Total
from .example_runs import example_runs

T = TypeVar("T")

# With these budgets the page stays under 5 MB, whatever the input.
_STEP_BYTES, _CAUSE_BYTES, _ANSWER_BYTES, _RUN_BYTES = 300_000, 600_000, 400_000, 3_300_000
_MAX_STEPS, _CAUSES_A_STEP = 100, 20
_MAX_ANSWERS, _ANSWERS_AN_AGENT = 200, 20
_MAX_BARS = 60
_BAR_SECONDS = (1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400)


def page_of(report: Report, source: str, input_problems: int) -> str:
    totals, groups = ranked(report), report.groups()
    chart = _Chart(report, totals)
    listed = _interleaved(_groups_beneath(total) for total in totals[:_MAX_STEPS])
    unknown = {total.unknown for total in totals}
    causes = _fitting(
        (cause_json(report, each) | chart.shown(each) | {"is_unknown": each in unknown} for each in listed),
        _CAUSE_BYTES,
    )
    held = set(listed[: len(causes)])
    steps = _fitting((_step(report, total, chart, held) for total in totals[:_MAX_STEPS]), _STEP_BYTES)
    latest = _latest(report.answers())
    answers = _fitting(
        (answer_json(report, each) | {"key": str(each.run_id)} for each in latest), _ANSWER_BYTES
    )
    examples = _interleaved(each.examples() for each in (*totals[: len(steps)], *listed[: len(causes)]))
    wanted = _interleaved([examples, [answer.run_id for answer in latest[: len(answers)]]])
    data = summary(report) | {
        "source": source,
        "empty": why_empty(report),
        "input_problems": input_problems,
        "failures": sum(group.count for group in groups),
        "step_count": len(totals),
        "cause_count": len(groups),
        "chart": {"start": chart.start, "seconds": chart.seconds, "bars": chart.bars(groups)},
        "steps": steps,
        "causes": causes,
        "answers": answers,
        "runs_shown": _fitting(example_runs(report, wanted), _RUN_BYTES),
    }
    html, style, script = (
        resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "page.js")
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Template(html).substitute(style=style, script=script, script_hash=script_hash, data=_encoded(data))


class _Chart:
    """Equal spans of time, which begin on a round time in UTC."""

    def __init__(self, report: Report, totals: list[Total]) -> None:
        tallies = [*totals, *(total.unknown for total in totals if total.unknown)]
        ends = [pick(tally.times_ns) for tally in tallies if tally.times_ns for pick in (min, max)]
        ends += filter(None, (report.first_ns, report.last_ns))
        first, last = min(ends, default=0) // 10**9, max(ends, default=0) // 10**9
        least = (last - first) // (_MAX_BARS - 1) + 1
        self.seconds = next((each for each in _BAR_SECONDS if each >= least), least)
        self.start = first - first % self.seconds
        self._count = (last - self.start) // self.seconds + 1

    def bars(self, tallies: Iterable[Tally]) -> list[int]:
        counts = [0] * self._count
        for tally in tallies:
            for time_ns in tally.times_ns:
                counts[(time_ns // 10**9 - self.start) // self.seconds] += 1
        return counts

    def shown(self, tally: Tally) -> dict[str, Any]:
        """What the panel shows of a step or a cause, besides its counts."""
        return {"bars": self.bars([tally]), "examples": [str(run_id) for run_id in tally.examples()]}


def _groups_beneath(total: Total) -> list[Group]:
    commonest = [group for group, _ in total.causes.most_common(_CAUSES_A_STEP)]
    return [total.unknown, *commonest] if total.unknown else commonest


def _step(report: Report, total: Total, chart: _Chart, held: set[Group]) -> dict[str, Any]:
    counts = {group: count for group, count in total.causes.most_common(_CAUSES_A_STEP) if group in held}
    unlisted = total.causes.total() - sum(counts.values())
    if total.unknown and total.unknown in held:
        counts[total.unknown] = total.unknown.count
    return (
        step_json(report, total)
        | chart.shown(total)
        | {
            "causes": [{"key": group.key, "count": count} for group, count in counts.items()],
            "unlisted": unlisted,
            "cause_bars": chart.bars(total.groups.values()),
        }
    )


def _latest(answers: list[Answer]) -> list[Answer]:
    """The latest answers, and the latest for each sub-agent, so that the filter finds every one."""
    counts: Counter[str] = Counter()
    kept = []
    for place, answer in enumerate(answers):
        names = {name for name, _ in answer.hand_offs}
        counts.update(names)
        if place < _MAX_ANSWERS or any(counts[name] <= _ANSWERS_AN_AGENT for name in names):
            kept.append(answer)
    return kept


def _interleaved(lists: Iterable[list[T]]) -> list[T]:
    """Each item once: every list's first, then every list's second, and so on."""
    items = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return [item for item in dict.fromkeys(items) if item is not None]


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
