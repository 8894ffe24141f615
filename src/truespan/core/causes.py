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
from typing import Generic, Protocol, TypeVar

from .outcomes import AGENTS, CONTAINERS, FAILURES, Kind, Outcome
from .passing_on import quotes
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


def notices_due(steps: Sequence[W], answering: Collection[Hashable] = ()) -> list[tuple[W, bool]]:
    """Like `outstanding`, for the steps of one answer. Each comes with whether it finished another task."""
    tree = _Tree(steps)
    troubles = tree.review_delegations(answering, _runs_as_delegations(steps))
    return [(step, step.id in tree.finished_another) for step in troubles]


def causes(steps: Sequence[E], *, one_answer: bool = False) -> list[Cause[E]]:
    """A later run does not make good what an earlier one hid, but in `one_answer` it may retry that run."""
    runs: dict[Hashable, list[E]] = {}
    members: dict[Hashable, list[E]] = {}
    for step in steps:
        run = members[step.parent_id] if step.parent_id in members else runs.setdefault(step.id, [])
        members[step.id] = run
        run.append(step)
    failing = (run for run in runs.values() if any(step.outcome in FAILURES for step in run))
    retried: set[Hashable] = set()
    answered_ns = 0
    if one_answer and (delegated := _runs_as_delegations(steps)):
        tree = _Tree(steps)
        tree.review_delegations(also=delegated)
        retried = tree.made_good & delegated
        answered_ns = max(
            (step.end_ns or 0 for step in _tops(steps) if step.outcome is Outcome.SUCCESS), default=0
        )
    return [cause for run in failing for cause in _causes_in(run, run[0].id in retried, answered_ns)]


def _tops(steps: Sequence[W]) -> list[W]:
    """The outermost steps that can write an answer."""
    writers = (step for step in steps if step.kind in AGENTS or step.kind is Kind.MODEL)
    return [step for step in writers if step.parent_id is None and step.start_ns is not None]


def _runs_as_delegations(steps: Sequence[Work]) -> set[Hashable]:
    """The runs that went wrong while another went on, and those of the same names, which may retry them."""
    tops = _tops(steps)
    wrong = [step for step in tops if step.outcome in FAILURES or step.outcome is Outcome.UNKNOWN]
    names = {step.name for step in wrong} if len(wrong) < len(tops) else set()
    return {step.id for step in tops if step.kind is Kind.RUN and step.name in names}


def _causes_in(steps: list[E], was_retried: bool, answered_ns: int) -> Iterable[Cause[E]]:
    """`answered_ns` is when the last run of the same answer succeeded."""
    run, tree = steps[0], _Tree(steps)
    went_on = run.kind is Kind.RUN and run.outcome in FAILURES and answered_ns > (run.start_ns or answered_ns)
    if was_retried:
        tree.made_good.add(run.id)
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
            is_hidden = (run.outcome is Outcome.SUCCESS or went_on) and not is_made_good and not came_later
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


class _Tree(Generic[W]):
    """Finds the retries among some steps."""

    def __init__(self, steps: Sequence[W]) -> None:
        self._steps = steps
        self.by_id: dict[Hashable, W] = {step.id: step for step in steps}
        # The ids of the tries that a later success made good; not of the steps beneath them.
        self.made_good: set[Hashable] = set()
        # The ids of the outstanding delegations whose agent succeeded at other work for the same caller.
        self.finished_another: set[Hashable] = set()
        self._depths: dict[Hashable, int] = {}
        for step in steps:
            self._depths[step.id] = self._depths.get(step.parent_id, 0) + 1
        self._owners = self._nearest(lambda step: step.kind not in CONTAINERS)

    def review_delegations(
        self, answering: Collection[Hashable] = (), also: Collection[Hashable] = ()
    ) -> list[W]:
        """Note those that were made good, and return those that are outstanding. `also` has ids of runs."""
        attempts = {
            step.id: step
            for step in self._steps
            if (is_attempt(step) or step.id in also) and step.id not in answering
        }
        callers = self._nearest(lambda step: step.id in attempts)
        # By the attempt that they were made for; None is the top.
        made_for: dict[Hashable, list[W]] = {}
        for step in attempts.values():
            caller = callers[step.id]
            made_for.setdefault(None if caller is None else caller.id, []).append(step)
        # For each attempt: what is outstanding in it, by the agent's name.
        troubles: dict[Hashable, dict[str, list[W]]] = {}

        def went_wrong(step: W) -> bool:
            return specialist(step) in troubles[step.id]

        def left_by(tries: list[W]) -> dict[str, list[W]]:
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

        def work_of(step: W) -> Hashable:
            # Any model can stand in for another, but an agent's own call is no fallback for one in a tool.
            agent, named = agents[step.id], self._owners[step.id] if step.kind is Kind.MODEL else step
            return None if agent is None else agent.id, step.kind, None if named is None else named.name

        others = [step for step in self._steps if not is_attempt(step)]
        self._note_retries(others, work_of, lambda step: step.outcome in FAILURES)

    def _note_retries(
        self, tries: list[W], work_of: Callable[[W], Hashable], went_wrong: Callable[[W], bool]
    ) -> None:
        # The indexes of the failures, by their work, and again by their work and their exact tasks.
        waiting: dict[Hashable, list[int]] = {}
        for index, step in enumerate(tries):
            is_failure = went_wrong(step)
            if not is_failure and not (waiting and step.outcome is Outcome.SUCCESS):
                continue
            tasks = self._tasks_of(step)
            lists = [waiting.setdefault((work_of(step), key), []) for key in (None, frozenset(tasks.items()))]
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

    def _tasks_of(self, step: W) -> dict[Hashable, int]:
        """The numbers of a step's task, and of the task of the tool that carries it."""
        owner = self._owners[step.id]
        is_carried = step.kind in AGENTS and owner is not None and owner.kind is Kind.TOOL
        steps = (step, owner) if is_carried and owner is not None else (step,)
        return {(each.kind is Kind.TOOL, each.name): each.task for each in steps if each.task is not None}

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


def _severity(step: Work) -> int:
    if step.outcome in FAILURES:
        return _FAILED
    return _UNKNOWN if step.outcome in (None, Outcome.UNKNOWN) and not step.detached else _FINE


def _merged(parts: list[dict[str, list[W]]]) -> dict[str, list[W]]:
    """Merges into the largest part, so that a deep chain is not copied at each level."""
    *others, merged = sorted(parts, key=len) or [{}]
    for part in others:
        for name, steps in part.items():
            shorter, merged[name] = sorted((steps, merged.get(name, [])), key=len)
            merged[name] += shorter
    return merged
