"""Counts the failures of each step in stored traces, and lists the answers built on a failed hand-off."""

from __future__ import annotations

import heapq
from collections import Counter
from operator import attrgetter
from typing import NamedTuple

from ..core.outcomes import OTHER_ERROR, Kind, Outcome
from ..core.reasons import NO_REASON
from .findings import MAX_NAMES, OTHER_NAMES
from .grouping import pattern_of
from .runs import Cause, is_run, judged, runs_in, without_quiet_nodes
from .spans import Span
from .store import Store
from .tallies import Call, Group, RunId, Total

MAX_TOTALS = MAX_GROUPS = MAX_ANSWERS = 10_000
# Past `MAX_GROUPS` each step may still have this many, so that one step's reasons cannot hide another's.
GROUPS_A_STEP = 3
OTHER_REASONS = "(other reasons)"
_HAND_OFFS_AN_ANSWER = 10
_ELSEWHERE = ("a sub-agent", "failed or was lost outside this trace, in a worker or before a pause")

_FINE = frozenset({Outcome.SUCCESS, Outcome.INTERRUPTED})
_kind_and_name, _outcome = attrgetter("kind", "name"), attrgetter("verdict.outcome")


class Answer(NamedTuple):
    time_ns: int
    run_id: RunId
    run: str
    conversation: str | None
    user: str | None
    # Each failed sub-agent's name and reason.
    hand_offs: list[tuple[str, str]]


class Report:
    """With `since_ns`, it covers the runs that ended then or later."""

    def __init__(self, store: Store, since_ns: int | None = None) -> None:
        self.store, self.since_ns = store, since_ns
        self.runs = self.failed_runs = self.runs_that_hid = self.answer_count = self.doubtful_answers = 0
        self.first_ns = self.last_ns = 0
        # The latest time of a step in the input, whatever `since_ns` is. None if the input has no step.
        self.latest_ns: int | None = None
        self.calls: Counter[tuple[Kind, str]] = Counter()
        self._totals: dict[tuple[Kind, str], Total] = {}
        self._group_count = 0
        self._answers: list[Answer] = []
        for trace_id, trace in store.traces():
            for place, steps in enumerate(runs_in(trace)):
                if self._count_calls(steps) and _needs_judging(steps):
                    self._judge(without_quiet_nodes(steps), RunId(trace_id, place))

    def totals(self) -> list[Total]:
        """The steps with a failure or an unknown outcome, worst first. A node must have been a cause."""
        listed = (each for each in self._totals.values() if each.kind is not Kind.NODE or each.groups)
        return sorted(listed, key=_badness)

    def groups(self) -> list[Group]:
        groups = (group for total in self._totals.values() for group in total.groups.values())
        return sorted(groups, key=lambda g: (-g.count, -g.hidden, g.kind, g.name, g.reason))

    def answers(self) -> list[Answer]:
        """The latest first."""
        return sorted(self._answers, reverse=True)

    def total_of(self, step: Span) -> Total:
        key = step.kind, step.name
        if key not in self._totals and len(self._totals) >= MAX_TOTALS:
            key = step.kind, OTHER_NAMES
        if key not in self._totals:
            self._totals[key] = Total(*key)
        return self._totals[key]

    def group_of(self, cause: Span) -> Group:
        total = self.total_of(cause)
        key = cause.verdict.error_type or OTHER_ERROR, pattern_of(cause.verdict.reason or NO_REASON)
        is_full = self._group_count >= MAX_GROUPS and len(total.groups) >= GROUPS_A_STEP
        if key not in total.groups and is_full:
            key = OTHER_ERROR, OTHER_REASONS
        if key not in total.groups:
            total.groups[key] = Group(total.kind, total.name, *key)
            self._group_count += 1
        return total.groups[key]

    def _count_calls(self, steps: list[Span]) -> bool:
        """False for a run that ended before `since_ns`."""
        top, time_ns = steps[0], _end_of(steps)
        self.latest_ns = max(self.latest_ns or 0, time_ns)
        if self.since_ns is not None and time_ns < self.since_ns:
            return False
        self.first_ns = min(filter(None, (self.first_ns, top.start_ns, time_ns)), default=0)
        self.last_ns = max(self.last_ns, time_ns)
        keys = map(_kind_and_name, steps)
        self.calls.update(keys if len(self.calls) < MAX_NAMES else filter(self.calls.__contains__, keys))
        if is_run(top):
            self.runs += 1
            self.failed_runs += top.verdict.failed
        return True

    def _judge(self, steps: list[Span], run_id: RunId) -> None:
        top, user = steps[0], first_user(steps)
        causes, troubles = judged(steps)
        origins = _origins(steps, causes)
        for step in steps:
            if step.verdict.outcome not in _FINE:
                call = Call(run_id, step.time_ns or top.time_ns, step.details.user or user)
                self._count_call(step, call, origins.get(step))
        hand_offs = _failed_hand_offs(top, troubles)
        self.runs_that_hid += bool(hand_offs) or any(cause.hidden for cause in causes)
        self.doubtful_answers += any(step.outcome is Outcome.UNKNOWN for step in troubles)
        if hand_offs:
            self.answer_count += 1
            answer = Answer(_end_of(steps), run_id, top.name, first_conversation(steps), user, hand_offs)
            push = heapq.heappush if len(self._answers) < MAX_ANSWERS else heapq.heappushpop
            push(self._answers, answer)

    def _count_call(self, step: Span, call: Call, origin: Cause | None) -> None:
        total, verdict = self.total_of(step), step.verdict
        if verdict.outcome is Outcome.UNKNOWN:
            total.unknown = total.unknown or Group(total.kind, total.name, OTHER_ERROR, Outcome.UNKNOWN)
            total.unknown.add(call)
            why = verdict.reason or (verdict.forced and f"forced: {verdict.forced}")
            total.unknown.add_reason(f"outcome unknown ({why})" if why else "outcome unknown")
            return
        if origin is not None:
            call = Call(*call[:3], origin.made_good, origin.hidden)
            group = self.group_of(origin.step)
            total.causes[group] += 1
            if origin.step is step:
                group.add(call)
                is_rest = group.pattern == OTHER_REASONS
                group.add_reason(OTHER_REASONS if is_rest else verdict.reason or NO_REASON)
        total.add(call)


def first_user(steps: list[Span]) -> str | None:
    return next(filter(None, (step.details.user for step in steps)), None)


def first_conversation(steps: list[Span]) -> str | None:
    return next(filter(None, (step.details.conversation for step in steps)), None)


def _needs_judging(steps: list[Span]) -> bool:
    return steps[0].shape.has_unrecovered_delegation or not _FINE.issuperset(map(_outcome, steps))


def _badness(total: Total) -> tuple[int, int, int, Kind, str]:
    """Of two steps that failed as often, the one in which the failures began comes first."""
    own = sum(group.count for group in total.groups.values())
    return -total.count, -own, -total.unknown_count, total.kind, total.name


def _origins(steps: list[Span], causes: list[Cause]) -> dict[Span, Cause]:
    """The cause of each failure: the step itself, or the last cause beneath that it passed on."""
    origins = {cause.step: cause for cause in causes}
    for step in reversed(steps):
        above = step.parent_id
        if step not in origins or step.detached or above is None or above.verdict.forced:
            continue
        # A step that was cancelled does not pass on an error beneath it.
        if above.outcome in (Outcome.ERROR, step.outcome):
            origins.setdefault(above, origins[step])
    return origins


def _end_of(steps: list[Span]) -> int:
    return steps[0].end_ns or max(step.time_ns for step in steps)


def _failed_hand_offs(run: Span, troubles: list[Span]) -> list[tuple[str, str]]:
    """Those that the run's answer would have had a notice of."""
    if not troubles:
        has_answered = is_run(run) and run.outcome is Outcome.SUCCESS
        return [_ELSEWHERE] if has_answered and run.shape.has_unrecovered_delegation else []
    failed = (
        step for step in troubles if step.verdict.failed and not (step.detached and step.end_ns > run.end_ns)
    )
    named = dict.fromkeys((step.target or step.name, step.verdict.reason or NO_REASON) for step in failed)
    return list(named)[:_HAND_OFFS_AN_ANSWER]
