"""Which failures are causes, which were made good, and which were hidden.

The notice, `Turn.hidden_failures`, the pytest plugin and `truespan report` all ask here. Each function takes
steps in the order of their starts, with parents before children.

A failure is a **cause** unless:

| It                                                      | Because it                               |
|---------------------------------------------------------|------------------------------------------|
| was cancelled or force-ended, and its parent failed     | was stopped by its parent                |
| was cancelled just as a sibling failed                  | was stopped by that sibling              |
| quotes a failed child's reason, or is quoted in it      | passes that failure on                   |
| started nothing after a child failed                    | passes it on in other words              |

Where both have a reason, the last row does not hold for a node, nor for a child that is a model's tool call,
since that failure goes back to the model.

A failure is **made good**, with all that failed beneath it, when the same agent then succeeded at the same
work: a step of that kind, name and task (see `tasks`), or any model in place of a model. One success makes
good one line of tries, and not two that failed side by side. A cause is **hidden** when it was not made good,
and its run still ended as `success`.

Where several runs serve one answer, as in a turn, a run that failed is judged as a delegation.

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

from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from .outcomes import AGENTS, CONTAINERS, ForcedEnd, Kind, Outcome
from .passing_on import quotes
from .reasons import NO_REASON
from .rows import Row

_FINE, _UNKNOWN, _FAILED = range(3)
# A task group cancels the siblings of a failed task within milliseconds.
_SIBLING_CANCELS_WITHIN_NS = 500_000_000
# A success is compared with this many parallel failures at most, so that a huge batch takes linear time.
_MAX_PARALLEL = 100


@dataclass(frozen=True, slots=True)
class Cause:
    step: Row
    # The outermost step above it, or the step itself.
    run: Row
    made_good: bool
    hidden: bool


def is_attempt(step: Row) -> bool:
    """A hand-off tool's success says nothing about its target, so a tool counts only when it failed."""
    return step.kind is Kind.DELEGATION or (step.target is not None and step.failed)


def specialist(step: Row) -> str:
    return step.target or step.name


def outstanding(steps: Sequence[Row], answering: Collection[str] = ()) -> list[Row]:
    """The delegations that a notice names. `answering` has the ids of the steps that write the answer."""
    return _Tree(steps).review_delegations(answering)


def notices_due(steps: Sequence[Row], answering: Collection[str] = ()) -> list[tuple[Row, bool]]:
    """Like `outstanding`, for the steps of one answer. Each comes with whether it finished another task."""
    tree = _Tree(steps)
    troubles = tree.review_delegations(answering, _runs_as_delegations(steps))
    return [(step, step.id in tree.finished_another) for step in troubles]


def causes(steps: Sequence[Row], *, one_answer: bool = False) -> list[Cause]:
    """A later run does not make good what an earlier one hid, but in `one_answer` it may retry that run."""
    runs: dict[str | None, list[Row]] = {}
    members: dict[str | None, list[Row]] = {}
    for step in steps:
        run = members[step.parent_id] if step.parent_id in members else runs.setdefault(step.id, [])
        members[step.id] = run
        run.append(step)
    failing = (run for run in runs.values() if any(step.failed for step in run))
    retried: set[str | None] = set()
    answered_ns = 0
    if one_answer and (delegated := _runs_as_delegations(steps)):
        tree = _Tree(steps)
        tree.review_delegations(also=delegated)
        retried = tree.made_good & delegated
        answers = (step for step in _tops(steps) if step.outcome is Outcome.SUCCESS)
        answered_ns = max((step.end_ns or 0 for step in answers), default=0)
    return [cause for run in failing for cause in _causes_in(run, run[0].id in retried, answered_ns)]


def _tops(steps: Sequence[Row]) -> list[Row]:
    """The outermost steps that can write an answer."""
    writers = (step for step in steps if step.kind in AGENTS or step.kind is Kind.MODEL)
    return [step for step in writers if step.parent_id is None and step.start_ns is not None]


def _runs_as_delegations(steps: Sequence[Row]) -> set[str | None]:
    """The runs that went wrong while another went on, and those of the same names, which may retry them."""
    tops = _tops(steps)
    wrong = [step for step in tops if step.failed or step.outcome is Outcome.UNKNOWN]
    names = {step.name for step in wrong} if len(wrong) < len(tops) else set()
    return {step.id for step in tops if step.kind is Kind.RUN and step.name in names}


def _causes_in(steps: list[Row], was_retried: bool, answered_ns: int) -> Iterable[Cause]:
    """`answered_ns` is when the last run of the same answer succeeded."""
    run, tree = steps[0], _Tree(steps)
    went_on = run.kind is Kind.RUN and run.failed and answered_ns > (run.start_ns or answered_ns)
    if was_retried:
        tree.made_good.add(run.id)
    tree.review_delegations()
    tree.review_other_steps()
    made_good, detached, stopped = tree.made_good, set(), set()
    children: dict[str | None, list[Row]] = {}
    for step in steps:
        parent = tree.by_id.get(step.parent_id)
        children.setdefault(step.parent_id, []).append(step)
        if step.parent_id in made_good:
            made_good.add(step.id)
        if step.detached or step.parent_id in detached:
            detached.add(step.id)
        was_stopped = step.outcome is Outcome.CANCELLED or step.forced_end == ForcedEnd.PARENT_FAILED
        if was_stopped and parent is not None and parent.failed and not step.detached:
            stopped.add(step.id)
    for siblings in children.values():
        stopped.update(_cancelled_by_siblings(siblings, made_good))
    for step in steps:
        if not step.failed or step.id in stopped:
            continue
        is_made_good = step.id in made_good
        below = children.get(step.id, [])
        failed = [
            child
            for child in below
            if child.failed and child.id not in stopped and not child.detached
            if is_made_good or child.id not in made_good
        ]
        if not _passes_on(step, failed, max((child.start_ns or 0 for child in below), default=0)):
            # A run cannot hide the failure of background work that outlived it.
            came_later = step.id in detached and (step.end_ns or 0) > (run.end_ns or 0)
            is_hidden = (run.outcome is Outcome.SUCCESS or went_on) and not is_made_good and not came_later
            yield Cause(step, run, is_made_good, is_hidden)


def _cancelled_by_siblings(siblings: list[Row], made_good: set[str | None]) -> Iterable[str]:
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


def _passes_on(step: Row, failed_children: list[Row], last_start_ns: int) -> bool:
    own = step.reason or NO_REASON
    for child in failed_children:
        theirs = child.reason or NO_REASON
        is_unexplained = NO_REASON in (own, theirs)
        if not is_unexplained and (quotes(own, theirs) or quotes(theirs, own)):
            return True
        may_reword = step.kind is not Kind.NODE and child.reply_id is None
        if last_start_ns <= (child.end_ns or 0) and (is_unexplained or may_reword):
            return True
    return False


class _Tree:
    """Finds the retries among some steps."""

    def __init__(self, steps: Sequence[Row]) -> None:
        self._steps = steps
        self.by_id: dict[str | None, Row] = {step.id: step for step in steps}
        # The ids of the tries that a later success made good; not of the steps beneath them.
        self.made_good: set[str | None] = set()
        # The ids of the outstanding delegations whose agent succeeded at other work for the same caller.
        self.finished_another: set[str | None] = set()
        self._depths: dict[str | None, int] = {}
        for step in steps:
            self._depths[step.id] = self._depths.get(step.parent_id, 0) + 1
        self._owners = self._nearest(lambda step: step.kind not in CONTAINERS)

    def review_delegations(
        self, answering: Collection[str] = (), also: Collection[str | None] = ()
    ) -> list[Row]:
        """Note those that were made good, and return those that are outstanding. `also` has ids of runs."""
        attempts = {
            step.id: step
            for step in self._steps
            if (is_attempt(step) or step.id in also) and step.id not in answering
        }
        if not any(map(_severity, attempts.values())):
            return []
        callers = self._nearest(lambda step: step.id in attempts)
        # By the attempt that they were made for; None is the top.
        made_for: dict[str | None, list[Row]] = {}
        for step in attempts.values():
            caller = callers[step.id]
            made_for.setdefault(None if caller is None else caller.id, []).append(step)
        # For each attempt: what is outstanding in it, by the agent's name.
        troubles: dict[str | None, dict[str, list[Row]]] = {}

        def went_wrong(step: Row) -> bool:
            return specialist(step) in troubles[step.id]

        def left_by(tries: list[Row]) -> dict[str, list[Row]]:
            self._note_retries(tries, specialist, went_wrong)
            finished = {
                step.name for step in tries if step.outcome is Outcome.SUCCESS and not went_wrong(step)
            }
            for step in tries:
                if specialist(step) in finished:
                    self.finished_another.update(
                        each.id for each in troubles[step.id].get(specialist(step), ())
                    )
            return _merged([troubles.pop(step.id) for step in tries if step.id not in self.made_good])

        for step in reversed(attempts.values()):
            inside = troubles[step.id] = left_by(made_for.get(step.id, []))
            if _severity(step) > max(map(_severity, inside.get(specialist(step), ())), default=_FINE):
                inside[specialist(step)] = [step]
        left = {step.id for each in left_by(made_for.get(None, [])).values() for step in each}
        return [step for step in attempts.values() if step.id in left]

    def review_other_steps(self) -> None:
        agents = self._nearest(lambda step: step.kind in AGENTS)

        def work_of(step: Row) -> Hashable:
            # Any model can stand in for another, but an agent's own call is no fallback for one in a tool.
            agent, named = agents[step.id], self._owners[step.id] if step.kind is Kind.MODEL else step
            return None if agent is None else agent.id, step.kind, None if named is None else named.name

        others = [step for step in self._steps if not is_attempt(step)]
        self._note_retries(others, work_of, lambda step: step.failed)

    def _note_retries(
        self, tries: list[Row], work_of: Callable[[Row], Hashable], went_wrong: Callable[[Row], bool]
    ) -> None:
        # The indexes of the failures, by their work, and again by their work and their exact tasks.
        waiting: dict[Hashable, list[int]] = {}
        for index, step in enumerate(tries):
            is_failure = went_wrong(step)
            if not is_failure and not (waiting and step.outcome is Outcome.SUCCESS):
                continue
            work = work_of(step)
            if not is_failure and (work, None) not in waiting:
                continue
            tasks = self._tasks_of(step)
            lists = [waiting.setdefault((work, key), []) for key in (None, frozenset(tasks.items()))]
            if is_failure:
                for each in lists:
                    each.append(index)
                continue
            retry = step
            for earlier in sorted({*lists[0][-_MAX_PARALLEL:], *lists[1][-_MAX_PARALLEL:]}, reverse=True):
                first = tries[earlier]
                is_same = all(
                    tasks.get(key, number) == number for key, number in self._tasks_of(first).items()
                )
                if is_same and first.id not in self.made_good and self._could_retry(first, retry):
                    self.made_good.add((retry := first).id)
            for each in lists:
                while each and tries[each[-1]].id in self.made_good:
                    each.pop()

    def _tasks_of(self, step: Row) -> dict[Hashable, int]:
        """The numbers of a step's task, and of the task of the tool that carries it."""
        owner = self._owners[step.id]
        is_carried = step.kind in AGENTS and owner is not None and owner.kind is Kind.TOOL
        steps = (step, owner) if is_carried and owner is not None else (step,)
        return {(each.kind is Kind.TOOL, each.name): each.task for each in steps if each.task is not None}

    def _could_retry(self, first: Row | None, second: Row | None) -> bool:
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

    def _nearest(self, wanted: Callable[[Row], bool]) -> dict[str | None, Row | None]:
        """Each step's nearest wanted ancestor, by id."""
        found: dict[str | None, Row | None] = {}
        for step in self._steps:
            parent = self.by_id.get(step.parent_id)
            found[step.id] = parent if parent is None or wanted(parent) else found.get(parent.id)
        return found


def _severity(step: Row) -> int:
    if step.failed:
        return _FAILED
    return _UNKNOWN if step.outcome in (None, Outcome.UNKNOWN) and not step.detached else _FINE


def _merged(parts: list[dict[str, list[Row]]]) -> dict[str, list[Row]]:
    """Merges into the largest part, so that a deep chain is not copied at each level."""
    *others, merged = sorted(parts, key=len) or [{}]
    for part in others:
        for name, steps in part.items():
            shorter, merged[name] = sorted((steps, merged.get(name, [])), key=len)
            merged[name] += shorter
    return merged
