"""A report as JSON and as text."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from ..core.outcomes import OTHER_ERROR, Kind
from ..core.text import escaped
from .findings import some
from .report import Answer, Group, Report
from .spans import printable_id

FORMAT_VERSION = 1
_CAUSES_IN_TEXT = 15
_ANSWERS_IN_TEXT = 10


def time_text(time_ns: int | None) -> str | None:
    if not time_ns:
        return None
    return datetime.fromtimestamp(time_ns // 10**9, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def totals(report: Report) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "since": time_text(report.since_ns),
        "first": time_text(report.first_ns),
        "last": time_text(report.last_ns),
        "runs": report.runs,
        "failed_runs": report.failed_runs,
        "hidden_failures": report.runs_that_hid,
        "answers_on_failed_hand_offs": report.answer_count,
    }


def cause_json(report: Report, group: Group) -> dict[str, Any]:
    calls = report.calls.get((group.kind, group.name))
    return {
        "kind": group.kind.value,
        "name": group.name,
        "error_type": group.error_type,
        "reason": group.reason,
        "reason_varies": group.reason_varies,
        "count": group.count,
        "hidden": group.hidden,
        "made_good": group.made_good,
        "calls": calls,
        "rate": group.count / calls if calls else None,
        "first": time_text(min(group.times_ns, default=0)),
        "last": time_text(max(group.times_ns, default=0)),
        "users": len(group.users),
        "example_trace_ids": [report.store.trace_ids[trace] for trace in group.example_traces()],
    }


def answer_json(report: Report, answer: Answer) -> dict[str, Any]:
    return {
        "time": time_text(answer.time_ns),
        "run": answer.run,
        "conversation": printable_id(answer.conversation),
        "user": printable_id(answer.user),
        "trace_id": report.store.trace_ids[answer.trace],
        "hand_offs": [{"name": name, "reason": reason} for name, reason in answer.hand_offs],
    }


def to_json(report: Report, input_problems: int) -> dict[str, Any]:
    return totals(report) | {
        "input_problems": input_problems,
        "causes": [cause_json(report, group) for group in report.groups()],
        "answers": [answer_json(report, answer) for answer in report.answers()],
    }


def why_empty(report: Report) -> str | None:
    if report.steps:
        return None
    if report.since_ns is not None and report.latest_ns:
        return (
            f"No runs since {time_text(report.since_ns)}; the latest ended at {time_text(report.latest_ns)}"
        )
    if report.since_ns is not None:
        return f"No runs since {time_text(report.since_ns)}; no agent, tool or model span has a time"
    spans = some(report.store.span_count, "span")
    return f"No runs: of {spans}, none is marked as an agent, a tool call or a model call"


def to_text(report: Report) -> str:
    if empty := why_empty(report):
        return empty + "\n"
    period = f", {_period(time_text(report.first_ns), time_text(report.last_ns))}" if report.first_ns else ""
    groups = report.groups()
    lines = [
        some(report.runs, "run") + period,
        f"{report.failed_runs:,} failed, and {report.runs_that_hid:,} succeeded over a hidden failure",
        "",
        f"Causes of failure: {len(groups):,}",
    ]
    width = len(f"{groups[0].count:,}") if groups else 0
    for group in groups[:_CAUSES_IN_TEXT]:
        first, *more = _cause_lines(cause_json(report, group))
        lines += [f"  {group.count:{width},}  {first}", *(" " * (width + 4) + line for line in more)]
    if len(groups) > _CAUSES_IN_TEXT:
        lines.append(f"  and {len(groups) - _CAUSES_IN_TEXT:,} more; --json lists them")
    lines += ["", f"Answers built on a failed hand-off: {report.answer_count:,}"]
    for answer in report.answers()[:_ANSWERS_IN_TEXT]:
        lines += _answer_lines(answer_json(report, answer))
    if report.answer_count > _ANSWERS_IN_TEXT:
        lines.append(f"  and {report.answer_count - _ANSWERS_IN_TEXT:,} earlier; --json lists them")
    return "".join(escaped(line) + "\n" for line in lines)


def _cause_lines(cause: dict[str, Any]) -> list[str]:
    kind = "sub-agent" if cause["kind"] == Kind.DELEGATION else cause["kind"]
    reason = ("such as: " if cause["reason_varies"] else "") + cause["reason"]
    if cause["error_type"] != OTHER_ERROR and cause["error_type"] not in reason:
        reason += f"  ({cause['error_type']})"
    facts = (
        cause["calls"] and f"{cause['rate']:.1%} of {some(cause['calls'], 'call')}",
        cause["hidden"] and f"{cause['hidden']:,} hidden",
        cause["made_good"] and f"{cause['made_good']:,} made good",
        cause["users"] and some(cause["users"], "user"),
    )
    where = (_period(cause["first"], cause["last"]), f"trace {cause['example_trace_ids'][0]}")
    lines = (
        f"{kind} {cause['name']}  {reason}",
        ", ".join(filter(None, facts)),
        "  ".join(filter(None, where)),
    )
    return list(filter(None, lines))


def _answer_lines(answer: dict[str, Any]) -> list[str]:
    whose = (f"{key} {answer[key]}" for key in ("conversation", "user") if answer[key])
    heading = (_period(answer["time"], answer["time"]), answer["run"], *whose, f"trace {answer['trace_id']}")
    failures = (f"    {each['name']}: {each['reason']}" for each in answer["hand_offs"])
    return ["  " + "  ".join(filter(None, heading)), *failures]


def _period(first: str | None, last: str | None) -> str:
    """To the minute, and with each date once."""
    if first is None or last is None:
        return ""
    start, end = (each[:16].replace("T", " ") for each in (first, last))
    if start == end:
        return f"{start} UTC"
    return f"{start} to {end[11:] if start[:10] == end[:10] else end} UTC"
