"""The times of a stream's steps, and whether they can be trusted."""

from __future__ import annotations

import time
from typing import Any, cast

from opentelemetry.context import Context
from opentelemetry.trace import TracerProvider

from ..conventions import attributes as attr
from ..core.outcomes import ForcedEnd, Outcome, Verdict, inherited, lost
from ..runtime.step import TrackedStep
from ..runtime.tracker import Tracker

# Keeps the events of a recording in order, where nothing says how far apart they were.
_TICK_NS = 1000
_SAME_RUN_NS = 10**9


class Clock:
    """An event's own time; else its arrival, if events arrive one by one; else an estimate.

    A pipe counts as live only once its writer has kept us waiting, since `cat` also writes to a pipe,
    and its pace is not the run's.
    """

    def __init__(self, may_be_live: bool) -> None:
        self._has_paused = False
        self._now = time.time_ns()
        self._is_stamped = self._is_hinted = False
        self.uses_arrival = may_be_live

    def now(self) -> int:
        return self._now

    def advance(self, stamp_ns: int | None = None) -> None:
        """Move to the next event. Once a stream has had its own times, ours are not mixed in."""
        self._is_stamped = stamp_ns is not None
        if stamp_ns is not None:
            self._now, self.uses_arrival = stamp_ns, False
        else:
            self._now = time.time_ns() if self.uses_arrival else self._now + _TICK_NS

    def estimate(self, time_ns: int) -> None:
        """Move to a time that a recording hints at. Hints are coarse, so a small step back is no news."""
        if not (self._is_hinted and 0 <= self._now - time_ns < _SAME_RUN_NS):
            self._now, self._is_hinted = time_ns, True

    def note_pause(self) -> None:
        self._has_paused = True

    def is_live(self) -> bool:
        return self._has_paused

    def is_estimate(self) -> bool:
        return not (self._is_stamped or (self.uses_arrival and self.is_live()))


class StreamTracker(Tracker):
    """A tracker on a stream's clock, which flags the steps whose times are estimates."""

    def __init__(self, provider: TracerProvider | None, clock: Clock, context: Context) -> None:
        super().__init__(provider, clock.now)
        self.clock = clock
        # What the stream's outermost steps are inside of.
        self.context = context

    def start(self, *args: Any, context: Context | None = None, **kwargs: Any) -> TrackedStep:
        step = super().start(*args, context=self.context if context is None else context, **kwargs)
        # Whether a pipe is paced may only show later.
        if not self.clock.uses_arrival and self.clock.is_estimate():
            step.end_attributes[attr.ESTIMATED_TIME] = True
        return step

    def finish(self, step: TrackedStep, verdict: Verdict, time_ns: int | None = None) -> None:
        if self.clock.is_estimate():
            step.end_attributes[attr.ESTIMATED_TIME] = True
        if verdict.forced and verdict.outcome is Outcome.UNKNOWN:
            # No timer ends a held step here, and its cancellation says more of its descendants.
            holder = step.holder
            while holder is not None and holder.verdict is None:
                holder = holder.holder
            if holder is not None:
                self.ledger.release(holder)
        super().finish(step, verdict, time_ns)

    def close(self, verdict: Verdict) -> None:
        for step in reversed(self.ledger.oldest()):
            self.finish(cast(TrackedStep, step), verdict)

    def finish_last(self, step: TrackedStep, verdict: Verdict) -> None:
        """End a step that has the last word: no event will come for what is open beneath it."""
        self.give_up_beneath(step, verdict)
        self.finish(step, verdict)
        self.ledger.release(step)

    def give_up_beneath(self, step: TrackedStep, verdict: Verdict) -> None:
        """End what would run on beneath a step that is about to end so."""
        if inherited(verdict) is None:
            beneath = list(step.children)
            for each in beneath:
                beneath += each.children
            for each in reversed(beneath):
                self.finish(each, lost(verdict.forced or ForcedEnd.PARENT_ENDED))
