"""The times of a stream's steps, and whether they can be trusted."""

from __future__ import annotations

import io
import select
import time
from typing import Any, cast

from opentelemetry.context import Context
from opentelemetry.trace import TracerProvider

from ..conventions import attributes as attr
from ..conventions.langchain.markers import UNNAMED_GRAPH
from ..core.outcomes import ForcedEnd, Kind, Outcome, Verdict, inherited, lost
from ..core.steps import MAX_DEPTH
from ..runtime.step import TrackedStep
from ..runtime.tracker import Tracker

# A writer that pauses for this long is a live program, and is not copying a recording.
PAUSE_SECONDS = 0.01
# Keeps the events of a recording in order, where nothing says how far apart they were.
_TICK_NS = 1000
_SAME_RUN_NS = 10**9


class Clock:
    """An event's own time; else its arrival, if events arrive one by one; else an estimate.

    A pipe counts as live only once its writer has paused, since `cat` also writes to a pipe.
    """

    def __init__(self, may_be_live: bool) -> None:
        self._may_be_live = may_be_live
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
        """Move to a time that a recording hints at. Hints are coarse, so a small step back is ignored."""
        if not (self._is_hinted and 0 <= self._now - time_ns < _SAME_RUN_NS):
            self._now, self._is_hinted = time_ns, True

    def note_pause(self) -> None:
        self._has_paused = self._may_be_live

    def listen_for_pause(self, pipe: io.BufferedReader) -> None:
        """Call when all that has arrived is used."""
        if self._may_be_live and not self._has_paused:
            try:
                self._has_paused = not select.select([pipe], [], [], PAUSE_SECONDS)[0]
            except (OSError, ValueError):  # Windows cannot ask this of a pipe
                self._has_paused = True

    def is_live(self) -> bool:
        return self._has_paused

    def is_estimate(self) -> bool:
        return not (self._is_stamped or (self.uses_arrival and self.is_live()))


class StreamTracker(Tracker):
    """A tracker on a stream's clock, which flags the steps whose times are estimates."""

    def __init__(
        self, provider: TracerProvider | None, clock: Clock, context: Context, run_name: str | None
    ) -> None:
        super().__init__(provider, clock.now)
        self.clock = clock
        # The context in which the stream's outermost steps start.
        self.context = context
        # The user's name for a run that the stream does not name.
        self.run_name = run_name
        self.is_too_deep = False

    def note_depth(self, depth: int) -> None:
        if depth >= MAX_DEPTH:
            self.is_too_deep = True

    def start(
        self,
        kind: Kind | None,
        name: object,
        parent: TrackedStep | None = None,
        *args: Any,
        context: Context | None = None,
        **kwargs: Any,
    ) -> TrackedStep:
        if parent is None and kind in (None, Kind.RUN) and name in ("", UNNAMED_GRAPH):
            name = self.run_name or name
        step = super().start(
            kind, name, parent, *args, context=self.context if context is None else context, **kwargs
        )
        self.note_depth(step.depth)
        # A pipe's steps are flagged at their end, since it may yet prove to be live.
        if not self.clock.uses_arrival and self.clock.is_estimate():
            step.describe({attr.ESTIMATED_TIME: True})
        return step

    def finish(self, step: TrackedStep, verdict: Verdict, time_ns: int | None = None) -> None:
        if self.clock.is_estimate():
            step.describe({attr.ESTIMATED_TIME: True})
        if verdict.forced and verdict.outcome is Outcome.UNKNOWN:
            # A cancelled ancestor may still be waiting for its cause, and a recording has no timer to
            # release it. Release it now, so that this step ends as cancelled and not as unknown.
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
        """End a step after which no event will come for the steps that are open beneath it."""
        self.give_up_beneath(step, verdict)
        self.finish(step, verdict)
        self.ledger.release(step)

    def give_up_beneath(self, step: TrackedStep, verdict: Verdict) -> None:
        """End a step's open descendants, unless they will inherit the verdict that it is about to get."""
        if inherited(verdict) is None:
            beneath = list(step.children)
            for each in beneath:
                beneath += each.children
            for each in reversed(beneath):
                self.finish(each, lost(verdict.forced or ForcedEnd.PARENT_ENDED))
