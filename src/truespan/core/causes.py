"""Which failures are causes, which were made good, and which were hidden.

The notice, `Turn.hidden_failures`, the pytest plugin and `truespan report` all ask here. Each function takes
steps in the order of their starts, with parents before children.

A failure is a **cause** unless:

| It                                                      | Because it                               |
|---------------------------------------------------------|------------------------------------------|
| was cancelled or force-ended, and its parent failed     | fell with its parent                     |
| was cancelled just as a sibling failed                  | fell with that sibling                   |
| quotes a failed child's reason, or is quoted in it      | passes that failure on                   |
| started nothing after a child failed                    | passes it on in other words              |

Where both have a reason, the last row does not hold for a node, nor for a child that is a model's tool call,
since that failure goes back to the model.

A failure is **made good**, with all that failed beneath it, when the same agent then succeeded at the same
work: a step of that kind and name, or any model in place of a model. One success makes good one line of
tries, and not two that failed side by side. A cause is **hidden** when it was not made good, and its run
still ended as `success`.

The notice names the delegations that are `outstanding`:

| The delegation                                          | Is named                                 |
|---------------------------------------------------------|------------------------------------------|
| is `error` or `cancelled`                               | as a failure                             |
| is `unknown`, or still running                          | as unknown, unless it is detached        |
| is `success` or `interrupted`, or was made good         | no                                       |
| was carried by a tool that failed                       | as that specialist's failure             |
| is inside another of the same name                      | once: the worse, or else the inner       |
| is inside another of a different name                   | each                                     |
"""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from .names import words_of
from .outcomes import AGENTS, CONTAINERS, FAILURES, Kind, Outcome
from .reasons import NO_REASON

_FINE, _UNKNOWN, _FAILED = range(3)
# A task group cancels the siblings of a failed task within milliseconds.
_SIBLING_CANCELS_WITHIN_NS = 500_000_000
# A success is compared with this many parallel failures at most, so that a huge batch takes linear time.
_MAX_PARALLEL = 100


class Work(Protocol):
    """A step, as a turn's row or a file's span shows it. Its outcome is None while it runs."""

    @property
    def id(self) -> Hashable: ...
    @property
    def parent_id(self) -> Hashable | None: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def name(self) -> str: ...
    @property
    def outcome(self) -> Outcome | None: ...
    @property
    def start_ns(self) -> int | None: ...
    @property
    def end_ns(self) -> int | None: ...
    @property
    def detached(self) -> bool: ...
    # For a tool: the agent that it hands work to, its call's id, and the model reply that asked for it.
    @property
    def target(self) -> str | None: ...
    @property
    def call_id(self) -> Hashable | None: ...
    @property
    def reply_id(self) -> Hashable | None: ...
    @property
    def task(self) -> int | None: ...


class ExplainedWork(Work, Protocol):
    @property
    def reason(self) -> str | None: ...
    @property
    def forced_end(self) -> str | None: ...


W = TypeVar("W", bound=Work)
E = TypeVar("E", bound=ExplainedWork)


@dataclass(frozen=True, slots=True)
class Cause(Generic[E]):
    step: E
    # The outermost step above it, or the step itself.
    run: E
    made_good: bool
    hidden: bool


def is_attempt(step: Work) -> bool:
    """A hand-off tool's success says nothing about its target, so a tool counts only when it failed."""
    return step.kind is Kind.DELEGATION or (step.target is not None and step.outcome in FAILURES)


def specialist(step: Work) -> str:
    return step.target or step.name


def outstanding(steps: Sequence[W], answering: Collection[Hashable] = ()) -> list[W]:
    """The delegations that a notice names. `answering` has the ids of the steps that write the answer."""
    return _Tree(steps).review_delegations(answering)


def causes(steps: Sequence[E]) -> list[Cause[E]]:
    """Each run is judged alone: a later run does not make good what an earlier one hid."""
    runs: dict[Hashable, list[E]] = {}
    members: dict[Hashable, list[E]] = {}
    for step in steps:
        run = members[step.parent_id] if step.parent_id in members else runs.setdefault(step.id, [])
        members[step.id] = run
        run.append(step)
    failing = (run for run in runs.values() if any(step.outcome in FAILURES for step in run))
    return [cause for run in failing for cause in _causes_in(run)]


def _causes_in(steps: list[E]) -> Iterable[Cause[E]]:
    run, tree = steps[0], _Tree(steps)
    tree.review_delegations()
    tree.review_other_steps()
    made_good, detached, fell = tree.made_good, set(), set()
    children: dict[Hashable, list[E]] = {}
    for step in steps:
        parent = tree.by_id.get(step.parent_id)
        children.setdefault(step.parent_id, []).append(step)
        if step.parent_id in made_good:
            made_good.add(step.id)
        if step.detached or step.parent_id in detached:
            detached.add(step.id)
        was_stopped = step.outcome is Outcome.CANCELLED or step.forced_end == "parent_failed"
        if was_stopped and parent is not None and parent.outcome in FAILURES and not step.detached:
            fell.add(step.id)
    for siblings in children.values():
        fell.update(_cancelled_by_siblings(siblings, made_good))
    for step in steps:
        if step.outcome not in FAILURES or step.id in fell:
            continue
        is_made_good = step.id in made_good
        below = children.get(step.id, [])
        failed = [
            child
            for child in below
            if child.outcome in FAILURES and child.id not in fell and not child.detached
            if is_made_good or child.id not in made_good
        ]
        if not _passes_on(step, failed, max((child.start_ns or 0 for child in below), default=0)):
            # A run cannot hide the failure of background work that outlived it.
            came_later = step.id in detached and (step.end_ns or 0) > (run.end_ns or 0)
            is_hidden = run.outcome is Outcome.SUCCESS and not is_made_good and not came_later
            yield Cause(step, run, is_made_good, is_hidden)


def _cancelled_by_siblings(siblings: list[E], made_good: set[Hashable]) -> Iterable[Hashable]:
    errors = [each for each in siblings if each.outcome is Outcome.ERROR]
    errors.sort(key=lambda each: each.end_ns or 0)
    for step in siblings if errors else ():
        if step.outcome is Outcome.CANCELLED and step.start_ns is not None and step.end_ns is not None:
            earlier = bisect_right(errors, step.end_ns, key=lambda each: each.end_ns or 0)
            error = errors[earlier - 1]
            since = max(step.start_ns, step.end_ns - _SIBLING_CANCELS_WITHIN_NS)
            # If only the sibling was tried again, this step's work is still missing.
            is_left_out = error.id in made_good and step.id not in made_good
            if earlier and since < (error.end_ns or 0) and not is_left_out:
                yield step.id


def _passes_on(step: E, failed_children: list[E], last_start_ns: int) -> bool:
    own = (step.reason or NO_REASON).rstrip("…")
    for child in failed_children:
        theirs = (child.reason or NO_REASON).rstrip("…")
        is_unexplained = NO_REASON in (own, theirs)
        if not is_unexplained and (theirs in own or own in theirs):
            return True
        may_reword = step.kind is not Kind.NODE and child.reply_id is None
        if last_start_ns <= (child.end_ns or 0) and (is_unexplained or may_reword):
            return True
    return False


class _Tree(Generic[W]):
    """Finds the retries among some steps."""

    def __init__(self, steps: Sequence[W]) -> None:
        self._steps = steps
        self.by_id: dict[Hashable, W] = {step.id: step for step in steps}
        # The ids of the tries that a later success made good; not of the steps beneath them.
        self.made_good: set[Hashable] = set()
        self._depths: dict[Hashable, int] = {}
        for step in steps:
            self._depths[step.id] = self._depths.get(step.parent_id, 0) + 1

    def review_delegations(self, answering: Collection[Hashable] = ()) -> list[W]:
        """Note those that were made good, and return those that are outstanding."""
        attempts = {step.id: step for step in self._steps if is_attempt(step) and step.id not in answering}
        callers = self._nearest(lambda step: step.id in attempts)
        # By the attempt that they were made for; None is the top.
        made_for: dict[Hashable, list[W]] = {}
        for step in attempts.values():
            caller = callers[step.id]
            made_for.setdefault(None if caller is None else caller.id, []).append(step)
        troubles: dict[Hashable, list[W]] = {}

        def went_wrong(step: W) -> bool:
            return any(_key(each) == _key(step) for each in troubles[step.id])

        def left_by(tries: list[W]) -> list[W]:
            self._note_retries(tries, _key, went_wrong)
            return [each for step in tries if step.id not in self.made_good for each in troubles[step.id]]

        for step in reversed(attempts.values()):
            troubles[step.id] = _with_own(step, left_by(made_for.get(step.id, [])))
        return left_by(made_for.get(None, []))

    def review_other_steps(self) -> None:
        agents = self._nearest(lambda step: step.kind in AGENTS)
        owners = self._nearest(lambda step: step.kind not in CONTAINERS)

        def work_of(step: W) -> Hashable:
            # Any model can stand in for another, but an agent's own call is no fallback for one in a tool.
            agent, named = agents[step.id], owners[step.id] if step.kind is Kind.MODEL else step
            return None if agent is None else agent.id, step.kind, None if named is None else named.name

        others = [step for step in self._steps if not is_attempt(step)]
        self._note_retries(others, work_of, lambda step: step.outcome in FAILURES)

    def _note_retries(
        self, tries: list[W], work_of: Callable[[W], Hashable], went_wrong: Callable[[W], bool]
    ) -> None:
        waiting: dict[Hashable, list[W]] = {}
        for step in tries:
            if went_wrong(step):
                waiting.setdefault(work_of(step), []).append(step)
            elif step.outcome is Outcome.SUCCESS and waiting and (earlier := waiting.get(work_of(step))):
                retry, index = step, len(earlier)
                while index and len(earlier) - index < _MAX_PARALLEL:
                    index -= 1
                    if self._is_same_work(earlier[index], step) and self._could_retry(earlier[index], retry):
                        retry = earlier.pop(index)
                        self.made_good.add(retry.id)

    def _is_same_work(self, first: W, second: W) -> bool:
        tasks, others = self._tasks_of(first), self._tasks_of(second)
        return all(tasks[key] == others[key] for key in tasks.keys() & others.keys())

    def _tasks_of(self, step: W) -> dict[Hashable, int]:
        """The numbers of a step's task, and of the task of the tool that carries it."""
        above = self.by_id.get(step.parent_id)
        while above is not None and above.kind in CONTAINERS:
            above = self.by_id.get(above.parent_id)
        is_carried = step.kind in AGENTS and above is not None and above.kind is Kind.TOOL
        steps = (step, above) if is_carried and above is not None else (step,)
        numbers = {(each.kind is Kind.TOOL, each.name): getattr(each, "task", None) for each in steps}
        return {key: number for key, number in numbers.items() if number is not None}

    def _could_retry(self, first: W | None, second: W | None) -> bool:
        """Whether `second` was asked for after `first` had ended, judged where their branches part."""
        while first is not None and second is not None and first is not second:
            deeper = self._depths[first.id] - self._depths[second.id]
            if not deeper and (first.parent_id == second.parent_id or self._depths[first.id] == 1):
                # A model asks for several calls at once, and one can fail before the next has started.
                together = first.reply_id is not None and first.reply_id == second.reply_id
                if together and first.call_id != second.call_id:
                    return False
                ended, started = first.end_ns, second.start_ns
                return ended is not None and started is not None and ended <= started
            if deeper >= 0:
                first = self.by_id.get(first.parent_id)
            if deeper <= 0:
                second = self.by_id.get(second.parent_id)
        return False

    def _nearest(self, wanted: Callable[[W], bool]) -> dict[Hashable, W | None]:
        """Each step's nearest wanted ancestor, by id."""
        found: dict[Hashable, W | None] = {}
        for step in self._steps:
            parent = self.by_id.get(step.parent_id)
            found[step.id] = parent if parent is None or wanted(parent) else found.get(parent.id)
        return found


def _key(step: Work) -> str:
    return _spelled_plainly(specialist(step))


@functools.lru_cache(maxsize=1024)
def _spelled_plainly(name: str) -> str:
    return "".join(words_of(name)) or name


def _severity(step: Work) -> int:
    if step.outcome in FAILURES:
        return _FAILED
    return _UNKNOWN if step.outcome in (None, Outcome.UNKNOWN) and not step.detached else _FINE


def _with_own(step: W, inside: list[W]) -> list[W]:
    """The troubles inside a delegation, with its own unless one of the same name is as bad."""
    key = _key(step)
    if _severity(step) <= max((_severity(each) for each in inside if _key(each) == key), default=_FINE):
        return inside
    return [step, *(each for each in inside if _key(each) != key)]
