"""Ranks the causes of failure in stored traces, and lists the answers built on a failed hand-off."""

from __future__ import annotations

import functools
import heapq
import re
from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..core.outcomes import OTHER_ERROR, Kind, Outcome
from ..core.reasons import NO_REASON
from .findings import MAX_NAMES, OTHER_NAMES
from .runs import Cause, is_run, judged, runs_in, without_quiet_nodes
from .spans import Span
from .store import Store

MAX_GROUPS = 10_000
MAX_ANSWERS = 10_000
OTHER_REASONS = "(other reasons)"
_EXAMPLES = 3
_HAND_OFFS_AN_ANSWER = 10
_ELSEWHERE = ("a sub-agent", "failed or was lost outside this trace, in a worker or before a pause")

_WORD = re.compile(r"[\w@+-]+(?:\.[\w@+-]+)*")
# A digit, an address, a run of hex letters, or the random letters after a prefix such as `call_`.
_ID = re.compile(r"\d|\w@\w|\b[a-f]{8,}\b|_(?=[A-Za-z]{12,}$)(?:[a-z]*[A-Z]){5}")
_IDS_IN_A_ROW = re.compile(r"#(?:[,:/ ]+#)+")
# A long reason is cut at a fixed length, and so at a word that depends on its ids.
_KEPT_OF_A_CUT_REASON = 120


@dataclass(slots=True)
class Group:
    """The failures of one kind and name whose reasons differ only in ids or numbers."""

    kind: Kind
    name: str
    error_type: str
    # The first one met.
    reason: str
    reason_varies: bool = False
    count: int = 0
    hidden: int = 0
    made_good: int = 0
    # The times that are known.
    times_ns: array[int] = field(default_factory=lambda: array("q"))
    users: set[str] = field(default_factory=set)
    # By trace number. Hidden failures come first, then any others that were not made good, then the latest.
    examples: dict[int, tuple[bool, bool, int]] = field(default_factory=dict)

    def add(self, cause: Cause, run: Span, trace: int, user: str | None) -> None:
        self.count += 1
        self.hidden += cause.hidden
        self.made_good += cause.made_good
        self.reason_varies |= cause.step.verdict.reason != self.reason
        if time_ns := cause.step.time_ns or run.time_ns:
            self.times_ns.append(time_ns)
        if user is not None:
            self.users.add(user)
        rank = cause.hidden, not cause.made_good, time_ns
        self.examples[trace] = max(rank, self.examples.get(trace, rank))
        if len(self.examples) > _EXAMPLES:
            del self.examples[self.example_traces()[-1]]

    def example_traces(self) -> list[int]:
        return sorted(self.examples, key=self.examples.__getitem__, reverse=True)


class Answer(NamedTuple):
    time_ns: int
    trace: int
    # Tells apart the runs of one trace.
    number: int
    run: str
    conversation: str | None
    user: str | None
    # Each failed sub-agent's name and reason.
    hand_offs: list[tuple[str, str]]


class Report:
    """With `since_ns`, it covers the runs that ended then or later."""

    def __init__(self, store: Store, since_ns: int | None = None) -> None:
        self.store, self.since_ns = store, since_ns
        self.runs = self.failed_runs = self.runs_that_hid = self.answer_count = self.steps = 0
        self.first_ns = self.last_ns = 0
        # The latest time in the input, whatever `since_ns` is.
        self.latest_ns = 0
        self.calls: Counter[tuple[Kind, str]] = Counter()
        self._groups: dict[tuple[Any, ...], Group] = {}
        self._answers: list[Answer] = []
        for trace in range(len(store.trace_ids)):
            for steps in self.trees(trace):
                self._read(steps, trace)

    def groups(self) -> list[Group]:
        return sorted(self._groups.values(), key=lambda g: (-g.count, -g.hidden, g.kind, g.name, g.reason))

    def answers(self) -> list[Answer]:
        """The latest first."""
        return sorted(self._answers, reverse=True)

    def trees(self, trace: int) -> list[list[Span]]:
        """The steps of each run in a trace, and of each step that is in no run."""
        return runs_in(self.store.trace(trace))

    def covers(self, steps: list[Span]) -> bool:
        return self.since_ns is None or _end_of(steps) >= self.since_ns

    def group_of(self, step: Span) -> Group:
        reason, error_type = step.verdict.reason or NO_REASON, step.verdict.error_type or OTHER_ERROR
        key: tuple[Any, ...] = step.kind, step.name, error_type, pattern_of(reason)
        if key not in self._groups and len(self._groups) >= MAX_GROUPS:
            key = step.kind, step.name, OTHER_ERROR, OTHER_REASONS
            if key not in self._groups and len(self._groups) >= 2 * MAX_GROUPS:
                key = step.kind, OTHER_NAMES, OTHER_ERROR, OTHER_REASONS
            reason = OTHER_REASONS
        if key not in self._groups:
            self._groups[key] = Group(step.kind, key[1], key[2], reason)
        return self._groups[key]

    def _read(self, steps: list[Span], trace: int) -> None:
        top, time_ns = steps[0], _end_of(steps)
        self.latest_ns = max(self.latest_ns, time_ns)
        if not self.covers(steps):
            return
        self.steps += len(steps)
        self.first_ns = min(filter(None, (self.first_ns, top.start_ns, time_ns)), default=0)
        self.last_ns = max(self.last_ns, time_ns)
        for step in steps:
            if (key := (step.kind, step.name)) in self.calls or len(self.calls) < MAX_NAMES:
                self.calls[key] += 1
        self.runs += is_run(top)
        self.failed_runs += is_run(top) and top.verdict.failed
        if not top.shape.has_unrecovered_delegation and not any(step.verdict.failed for step in steps):
            return
        user = next(filter(None, (step.details.user for step in steps)), None)
        steps = without_quiet_nodes(steps)
        found, troubles = judged(steps)
        for cause in found:
            self.group_of(cause.step).add(cause, top, trace, cause.step.details.user or user)
        hand_offs = _failed_hand_offs(top, troubles)
        self.runs_that_hid += bool(hand_offs) or any(cause.hidden for cause in found)
        if hand_offs:
            self.answer_count += 1
            conversation = next(filter(None, (step.details.conversation for step in steps)), None)
            answer = Answer(time_ns, trace, self.answer_count, top.name, conversation, user, hand_offs)
            push = heapq.heappush if len(self._answers) < MAX_ANSWERS else heapq.heappushpop
            push(self._answers, answer)


@functools.lru_cache(maxsize=4096)
def pattern_of(reason: str) -> str:
    """A reason with a mark in place of each id and number."""
    pattern = _WORD.sub(lambda word: "#" if _ID.search(word[0]) else word[0], reason)
    pattern = _IDS_IN_A_ROW.sub("#", " ".join(pattern.split()))
    return pattern[:_KEPT_OF_A_CUT_REASON] if reason.endswith("…") else pattern


def _end_of(steps: list[Span]) -> int:
    return steps[0].end_ns or max(step.time_ns for step in steps)


def _failed_hand_offs(run: Span, troubles: list[Span]) -> list[tuple[str, str]]:
    """Those that the run's answer would have had a notice of."""
    if not is_run(run) or run.outcome is not Outcome.SUCCESS:
        return []
    if not troubles:
        return [_ELSEWHERE] if run.shape.has_unrecovered_delegation else []
    failed = (
        step for step in troubles if step.verdict.failed and not (step.detached and step.end_ns > run.end_ns)
    )
    named = dict.fromkeys((step.target or step.name, step.verdict.reason or NO_REASON) for step in failed)
    return list(named)[:_HAND_OFFS_AN_ANSWER]
