"""A report as JSON and as text."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from ..core.outcomes import OTHER_ERROR, Kind
from ..core.text import escaped
from .findings import no_agent_spans, some
from .report import Answer, Report
from .spans import printable_id
from .tallies import Group, Tally, Total

FORMAT_VERSION = 1
_STEPS_IN_TEXT = 12
_CAUSES_IN_TEXT = 3
_ANSWERS_IN_TEXT = 10


def time_text(time_ns: int | None) -> str | None:
    if not time_ns:
        return None
    return datetime.fromtimestamp(time_ns // 10**9, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def summary(report: Report) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "since": time_text(report.since_ns),
        "first": time_text(report.first_ns),
        "last": time_text(report.last_ns),
        "runs": report.runs,
        "failed_runs": report.failed_runs,
        "hidden_failures": report.runs_that_hid,
        "answers_on_failed_hand_offs": report.answer_count,
        "answers_on_unknown_hand_offs": report.doubtful_answers,
    }


def _tally_json(report: Report, tally: Tally) -> dict[str, Any]:
    calls = report.calls.get((tally.kind, tally.name))
    return {
        "key": tally.key,
        "kind": tally.kind.value,
        "name": tally.name,
        "calls": calls,
        "rate": tally.count / calls if calls else None,
        "hidden": tally.hidden,
        "made_good": tally.made_good,
        "users": len(tally.users),
        "first": time_text(min(tally.times_ns, default=0)),
        "last": time_text(max(tally.times_ns, default=0)),
        "example_trace_ids": [run.trace_id for run in tally.examples()],
    }


def step_json(report: Report, total: Total) -> dict[str, Any]:
    return _tally_json(report, total) | {
        "failed": total.count,
        "unknown": total.unknown_count,
        "stopped": total.stopped,
        "causes": [{"key": group.key, "count": count} for group, count in total.causes.most_common()],
    }


def cause_json(report: Report, group: Group) -> dict[str, Any]:
    return _tally_json(report, group) | {
        "error_type": group.error_type,
        "reason": group.reason,
        "reason_varies": len(group.reasons) > 1,
        "count": group.count,
    }


def answer_json(report: Report, answer: Answer) -> dict[str, Any]:
    return {
        "time": time_text(answer.time_ns),
        "run": answer.run,
        "conversation": printable_id(answer.conversation),
        "user": printable_id(answer.user),
        "trace_id": answer.run_id.trace_id,
        "hand_offs": [{"name": name, "reason": reason} for name, reason in answer.hand_offs],
    }


def to_json(report: Report, input_problems: int) -> dict[str, Any]:
    totals = report.totals()
    healthy = report.calls.keys() - {(total.kind, total.name) for total in totals}
    totals += [Total(kind, name) for kind, name in sorted(healthy) if kind is not Kind.NODE]
    return summary(report) | {
        "input_problems": input_problems,
        "steps": [step_json(report, total) for total in totals],
        "causes": [cause_json(report, group) for group in report.groups()],
        "answers": [answer_json(report, answer) for answer in report.answers()],
    }


def why_empty(report: Report) -> str | None:
    if report.calls:
        return None
    if report.latest_ns is None:
        return f"No runs: {no_agent_spans(report.store.span_count, report.store.scopes)}"
    if report.latest_ns:
        latest = time_text(report.latest_ns)
        return f"No runs since {time_text(report.since_ns)}; the latest ended at {latest}"
    return f"No runs since {time_text(report.since_ns)}; no agent, tool or model span has a time"


def ranked(report: Report) -> list[Total]:
    """For a person: runs come last, since most of their failures began in a step above them in the list."""
    return sorted(report.totals(), key=lambda total: total.kind is Kind.RUN)


def to_text(report: Report) -> str:
    if empty := why_empty(report):
        return empty + "\n"
    lines = [
        _joined(
            ", ", some(report.runs, "run"), _period(time_text(report.first_ns), time_text(report.last_ns))
        ),
        f"{report.failed_runs:,} failed, and {report.runs_that_hid:,} succeeded over a hidden failure",
    ]
    if report.doubtful_answers:
        lines.append(f"{report.doubtful_answers:,} answered after a hand-off whose outcome is unknown")
    totals = ranked(report)
    lines += ["", f"Steps with a failure or an unknown outcome: {len(totals):,}"]
    width = len(f"{max((total.count for total in totals), default=0):,}")
    for total in totals[:_STEPS_IN_TEXT]:
        lines += _step_lines(report, total, width)
    if len(totals) > _STEPS_IN_TEXT:
        lines.append(f"  and {len(totals) - _STEPS_IN_TEXT:,} more; --json lists them")
    lines += ["", f"Answers built on a failed hand-off: {report.answer_count:,}"]
    for answer in report.answers()[:_ANSWERS_IN_TEXT]:
        lines += _answer_lines(answer_json(report, answer))
    if report.answer_count > _ANSWERS_IN_TEXT:
        lines.append(f"  and {report.answer_count - _ANSWERS_IN_TEXT:,} earlier; --json lists them")
    return "".join(escaped(line) + "\n" for line in lines)


def _step_lines(report: Report, total: Total, width: int) -> list[str]:
    step = _tally_json(report, total)
    facts = _joined(
        ", ",
        step["calls"] and f"{step['rate']:.1%} of {some(step['calls'], 'call')} failed",
        total.unknown and f"{total.unknown.count:,} unknown",
        step["users"] and some(step["users"], "user"),
        step["first"] and f"since {_period(step['first'], step['first'])}",
    )
    # Each is a count and its lines.
    beneath: list[tuple[int, list[str]]] = []
    causes = total.causes.most_common()
    for group, count in causes[:_CAUSES_IN_TEXT]:
        cause = cause_json(report, group)
        is_own = (group.kind, group.name) == (total.kind, total.name)
        beneath.append(
            (count, _cause_lines(cause) if is_own else [f"from {_named(group)}: {_reason(cause)}"])
        )
    if rest := causes[_CAUSES_IN_TEXT:]:
        beneath.append((sum(count for _, count in rest), [f"from {some(len(rest), 'other cause')}"]))
    if total.stopped:
        beneath.append((total.stopped, ["stopped when another step failed"]))
    if total.unknown:
        beneath.append((total.unknown.count, _cause_lines(cause_json(report, total.unknown))))
    lines = [f"  {total.count:{width},}  {_named(total)}  {facts}"]
    indent, digits = " " * (width + 4), max(len(f"{count:,}") for count, _ in beneath)
    for count, (first, *more) in beneath:
        lines += [f"{indent}{count:{digits},}  {first}", *(f"{indent}{'':{digits}}  {line}" for line in more)]
    return lines


def _cause_lines(cause: dict[str, Any]) -> list[str]:
    facts = _joined(
        ", ",
        cause["hidden"] and f"{cause['hidden']:,} hidden",
        cause["made_good"] and f"{cause['made_good']:,} made good",
        cause["users"] and some(cause["users"], "user"),
        _period(cause["first"], cause["last"]),
        f"trace {cause['example_trace_ids'][0]}",
    )
    return [_reason(cause), facts]


def _reason(cause: dict[str, Any]) -> str:
    reason: str = ("such as: " if cause["reason_varies"] else "") + cause["reason"]
    adds_nothing = cause["error_type"] == OTHER_ERROR or cause["error_type"] in reason
    return reason if adds_nothing else f"{reason}  ({cause['error_type']})"


def _named(tally: Tally) -> str:
    return f"{'sub-agent' if tally.kind is Kind.DELEGATION else tally.kind} {tally.name}"


def _joined(separator: str, *parts: Any) -> str:
    return separator.join(filter(None, parts))


def _answer_lines(answer: dict[str, Any]) -> list[str]:
    whose = (f"{key} {answer[key]}" for key in ("conversation", "user") if answer[key])
    heading = (_period(answer["time"], answer["time"]), answer["run"], *whose, f"trace {answer['trace_id']}")
    failures = (f"    {each['name']}: {each['reason']}" for each in answer["hand_offs"])
    return ["  " + _joined("  ", *heading), *failures]


def _period(first: str | None, last: str | None) -> str:
    """To the minute, and with each date once."""
    if first is None or last is None:
        return ""
    start, end = (each[:16].replace("T", " ") for each in (first, last))
    if start == end:
        return f"{start} UTC"
    return f"{start} to {end[11:] if start[:10] == end[:10] else end} UTC"
