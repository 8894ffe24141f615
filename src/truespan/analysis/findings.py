"""What an audit found, counted by name, and its two forms: text and JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from ..core.secrets import masked
from ..core.text import escaped, name_of

FORMAT_VERSION = 1
# Names can hold ids, so that each span has its own.
MAX_NAMES = 50_000
OTHER_NAMES = "(other names)"
_EXAMPLES = 3
_NAMES_IN_TEXT = 10
_NAME_WIDTH = 40


class Finding(Enum):
    """Something wrong. The name, in lower case, is its key in the JSON."""

    FAILURES_SHOWN_AS_HEALTHY = "Failures shown as healthy"
    PAUSES_SHOWN_AS_ERRORS = "Pauses shown as errors"
    HAND_OFFS_SHOWN_AS_ERRORS = "Hand-offs shown as errors"
    DELEGATIONS_WITH_NO_OUTCOME = "Delegations with no outcome"
    PARENT_NEVER_ARRIVED = "Spans whose parent never arrived"


class Doubt(Enum):
    """Why a span could not be judged."""

    NO_OUTPUT = "Tool calls with no captured output"
    OUTPUT_CUT_OFF = "Tool calls whose captured output was cut off"
    STATUS_DROPPED = "Tool calls whose instrumentation drops the status of their message"
    EXCEPTION_ONLY = "Steps with an exception event, but no error status"
    SILENT_DELEGATION = "Delegations with no status and no captured output"
    OUTCOME_UNKNOWN = "Other steps whose outcome is unknown"
    REMOTE_PARENT = "Spans whose parent is in another process, and not in this file"


@dataclass(slots=True)
class Group:
    count: int = 0
    trace_ids: list[str] = field(default_factory=list)
    reason: str | None = None


@dataclass
class Findings:
    spans: int = 0
    traces: int = 0
    # Spans that some dialect knows as an agent, tool, model call, retrieval or chain.
    agent_spans: int = 0
    steps: int = 0
    scopes: list[str] = field(default_factory=list)
    duplicate_ids: int = 0
    input_problems: int = 0
    groups: dict[Finding | Doubt, dict[str, Group]] = field(
        default_factory=lambda: {each: {} for each in (*Finding, *Doubt)}
    )

    def add(self, what: Finding | Doubt, name: str, trace_id: str, reason: str | None = None) -> None:
        if name not in self.groups[what] and len(self.groups[what]) >= MAX_NAMES:
            name = OTHER_NAMES
        group = self.groups[what].get(name)
        if group is None:
            group = self.groups[what][name] = Group(reason=reason)
        group.count += 1
        if len(group.trace_ids) < _EXAMPLES and trace_id not in group.trace_ids:
            group.trace_ids.append(trace_id)

    def count(self, what: Finding | Doubt) -> int:
        return sum(group.count for group in self.groups[what].values())

    @property
    def found_something(self) -> bool:
        return any(self.groups[each] for each in Finding)

    def why_unjudged(self) -> str | None:
        return None if self.steps else f"No step was judged: {no_agent_spans(self.spans, self.scopes)}"

    def to_json(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "spans": self.spans,
            "traces": self.traces,
            "agent_spans": self.agent_spans,
            "duplicate_ids": self.duplicate_ids,
            "input_problems": self.input_problems,
            "findings": {each.name.lower(): self._section(each) for each in Finding},
            "not_judged": {each.name.lower(): self._section(each) for each in Doubt},
        }

    def to_text(self) -> str:
        lines = [f"{some(self.spans, 'span')} in {some(self.traces, 'trace')}", ""]
        if warning := self.why_unjudged():
            lines.insert(1, escaped(warning))
        for finding in Finding:
            lines += [f"{finding.value}: {self.count(finding):,}", *self._rows(finding, "  ")]
        doubts = []
        for doubt in Doubt:
            if self.groups[doubt]:
                doubts += [f"  {doubt.value}: {self.count(doubt):,}", *self._rows(doubt, "    ")]
        if self.duplicate_ids:
            doubts.append(f"  Spans that repeat an id (each id is counted once): {self.duplicate_ids:,}")
        if self.input_problems:
            doubts.append(f"  Problems in the input (see standard error): {self.input_problems:,}")
        if doubts:
            lines += ["", "Could not be judged", *doubts]
        return "\n".join(lines) + "\n"

    def _ranked(self, what: Finding | Doubt) -> list[tuple[str, Group]]:
        return sorted(self.groups[what].items(), key=lambda item: (-item[1].count, item[0]))

    def _section(self, what: Finding | Doubt) -> dict[str, Any]:
        by_name = [
            {"name": name, "count": group.count, "example_trace_ids": group.trace_ids}
            | ({"example_reason": group.reason} if group.reason else {})
            for name, group in self._ranked(what)
        ]
        return {"count": self.count(what), "by_name": by_name}

    def _rows(self, what: Finding | Doubt, indent: str) -> list[str]:
        ranked = self._ranked(what)
        shown = [(escaped(name), group) for name, group in ranked[:_NAMES_IN_TEXT]]
        if not shown:
            return []
        digits = len(f"{shown[0][1].count:,}")
        width = min(max(len(name) for name, _ in shown), _NAME_WIDTH)
        rows = [
            f"{indent}{group.count:{digits},}  {name:{width}}  trace {escaped(group.trace_ids[0])}"
            + (f"  {escaped(group.reason)}" if group.reason else "")
            for name, group in shown
        ]
        if len(ranked) > len(shown):
            rows.append(f"{indent}and {some(len(ranked) - len(shown), 'more name')}; --json lists them all")
        return rows


def no_agent_spans(spans: int, scopes: list[str]) -> str:
    names = [name_of(masked(scope)) for scope in scopes[:_NAMES_IN_TEXT]]
    more = ", and others" if len(scopes) > len(names) else ""
    return (
        f"of {some(spans, 'span')}, none is marked as an agent, a tool call or a model call "
        f"in a way that truespan knows. Their scopes: {', '.join(names)}{more}"
    )


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
