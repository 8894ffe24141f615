"""The state machine for steps. It has no I/O and no clock.

A step is open, then perhaps held, then ended:

    open   no verdict
    held   cancelled, and waiting briefly for its parent's end to show why; still in its registry
    ended  out of its registry, for good

Invariants:

- Each step ends once. Leaving the registry is the end, and happens under the lock.
- A step ends as `success` only if `finish` was told so: no rule here makes one.
- Listeners hear `started` before `ended`, and children end before their parent. If one thread ends a
  step that another is still announcing, the announcer reports the end too.
- The ledger refers to no ended step, so nothing remains of a run once its integration lets go.
"""

from __future__ import annotations

import itertools
import weakref

from . import guard, settings
from .forks import ForkSafeLock, after_fork
from .outcomes import UNKNOWN, ForcedEnd, Outcome, Verdict, explained, inherited, lost
from .steps import Step

# Far above a real run of hours. They bound a leak, and are no timeouts.
MAX_OPEN = 100_000
MAX_AGE_SECONDS = 24 * 3600.0

_REAL_RESULTS = frozenset({Outcome.SUCCESS, Outcome.ERROR})


# A step of one ledger can be the child of another's, so all share a lock. It is re-entrant, because the
# garbage collector and signal handlers end steps at any moment.
_lock = ForkSafeLock()
_forced_under_redact: weakref.WeakSet[Step] = weakref.WeakSet()


class Ledger:
    def __init__(self, max_open: int = MAX_OPEN) -> None:
        self._max_open = max_open
        self._open: dict[Step, None] = {}
        after_fork(self._disown)

    def __len__(self) -> int:
        return len(self._open)

    def start(self, step: Step) -> None:
        if len(self._open) >= self._max_open:
            self._end_all(self.oldest(self._max_open // 10 + 1), lost(ForcedEnd.MAX_AGE), step.start_ns)
        released: list[Step] = []
        with _lock.held:
            step.registry = self._open
            self._open[step] = None
            holder = _adopt(step)
            if holder is not None and holder.holds_cancelled:
                # The parent goes on, so it did not cause those cancellations.
                holder.holds_cancelled = False
                for sibling in list(holder.children):
                    if sibling.verdict is not None:
                        released += _end(sibling)
        if released:
            _report_ends(released)
        try:
            for listener in step.listeners:
                try:
                    listener.started(step)
                except Exception as error:
                    guard.internal_error("starting a step", error)
        finally:
            with _lock.held:
                step.announced = True
                ended_meanwhile = step.registry is None
            if ended_meanwhile:
                _report_ends([step])

    def finish(self, step: Step, verdict: Verdict, time_ns: int) -> bool:
        """End a step. True means that it is held instead, and the caller must `release` it soon.

        The first verdict stands. After a forced one, the first real result is reported as late.
        """
        ended: list[Step] = []
        late = False
        with _lock.held:
            if step.verdict is None:
                _decide(step, verdict, time_ns)
                holder = step.holder
                if verdict.outcome is Outcome.CANCELLED and not verdict.forced and holder is not None:
                    holder.holds_cancelled = True
                    return True
                ended = _end(step)
            elif verdict.forced:
                ended = _end(step)
            elif step.awaits_result:
                step.awaits_result = False
                late = verdict.outcome in _REAL_RESULTS and may_tell_late_result(step)
        _report_ends(ended)
        for listener in step.listeners if late else ():
            try:
                listener.late(step, verdict, time_ns)
            except Exception as error:
                guard.internal_error("recording a late result", error)
        return False

    def release(self, step: Step) -> None:
        """Stop waiting for the cause of a held step's cancellation."""
        with _lock.held:
            ended = [] if step.verdict is None else _end(step)
        _report_ends(ended)

    def expire(self, started_before_ns: int, time_ns: int) -> None:
        old = [step for step in self.oldest() if step.start_ns + step.grace_ns < started_before_ns]
        self._end_all(old, lost(ForcedEnd.MAX_AGE), time_ns)

    def close(self, verdict: Verdict, time_ns: int) -> None:
        """End every open step with this verdict."""
        self._end_all(self.oldest(), verdict, time_ns)

    def oldest(self, count: int | None = None) -> list[Step]:
        with _lock.held:
            return list(itertools.islice(self._open.copy(), count))

    def _end_all(self, oldest_first: list[Step], verdict: Verdict, time_ns: int) -> None:
        for step in reversed(oldest_first):
            self.finish(step, verdict, time_ns)

    def _disown(self) -> None:
        """The steps that a forked child inherits are its parent's to end."""
        for step in self._open:
            step.verdict, step.registry, step.holder = step.verdict or UNKNOWN, None, None
            step.children.clear()
        self._open.clear()


def may_tell_late_result(step: Step) -> bool:
    """Not if `uninstrument()` has since taken away the hook that would have redacted it."""
    return settings.current.redact is not None or step not in _forced_under_redact


def _decide(step: Step, verdict: Verdict, time_ns: int) -> None:
    step.verdict = verdict
    step.end_ns = max(time_ns, step.start_ns)
    step.awaits_result = verdict.forced is not None
    if step.awaits_result and settings.current.redact is not None:
        _forced_under_redact.add(step)


def _adopt(step: Step) -> Step | None:
    """Hang a step under its nearest open ancestor, whose failure will end it."""
    holder = step.parent
    if holder is not None and holder.registry is None:
        # An ended parent skips its own ended ancestors, or a job that schedules itself would keep every run.
        while holder.parent is not None and holder.parent.registry is None:
            holder.detached = holder.detached or holder.parent.detached
            holder.parent = holder.parent.parent
        holder.depth = 0 if holder.parent is None else holder.parent.depth + 1
        step.depth = holder.depth + 1
        holder = None if holder.detached else holder.parent
    step.holder = holder
    if holder is not None:
        holder.children[step] = None
    return holder


def _end(step: Step) -> list[Step]:
    """End a step that has its verdict, and those that end with it. Returns them, children first."""
    if step.registry is None:
        return []
    ending = [step]
    for parent in ending:
        registry, parent.registry = parent.registry, None
        if registry is not None:
            del registry[parent]
        if parent.holder is not None:
            parent.holder.children.pop(parent, None)
            parent.holder = None
        assert parent.verdict is not None
        if parent.verdict.failed and parent.is_counted:
            parent.count_own_failure(parent.verdict)
        while parent.children:
            child = parent.children.popitem()[0]
            if child.verdict is not None:
                if not child.detached:
                    child.verdict = explained(child.verdict, parent.verdict)
            elif not child.detached and (verdict := inherited(parent.verdict)):
                _decide(child, verdict, parent.end_ns)
            else:
                _adopt(child)
                continue
            ending.append(child)
    if len(ending) == 1:
        return ending if step.announced else []
    return [ended for ended in reversed(ending) if ended.announced]


def _report_ends(steps: list[Step]) -> None:
    for step in steps:
        for listener in step.listeners:
            try:
                listener.ended(step)
            except Exception as error:
                guard.internal_error("ending a step", error)
        step.drop_references()
