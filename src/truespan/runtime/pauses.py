"""Links a resumed run to the paused run, and gives it the failures from before the pause.

Nothing is written to the application's state, so this holds only within one process.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

from opentelemetry.trace import Link

from ..conventions import attributes as attr
from ..core.causes import is_attempt
from ..core.outcomes import Kind, Outcome
from ..core.rows import with_ancestors
from ..core.steps import Listener
from . import history
from .step import TrackedStep

# Most pauses are resumed soon or never. Beyond this many, the oldest is forgotten.
_MAX_PAUSES = 10_000


class Pause:
    def __init__(self, run: TrackedStep) -> None:
        rows = history.rows_of(run) if run.kind is Kind.RUN else []
        span = run.span or run.borrowed.span
        self.links = () if span is None else (Link(span.get_span_context()),)
        self._counts = run.failed_steps, run.failed_delegations
        # Only what the notice depends on.
        attempts = [row for row in rows if is_attempt(row)]
        went_wrong = any(row.outcome not in (Outcome.SUCCESS, Outcome.INTERRUPTED) for row in attempts)
        self._rows = with_ancestors(rows, attempts) if went_wrong else []
        self._tasks = run.history.tasks if went_wrong else None
        self._seen_by = tuple(map(weakref.ref, _turns(run)))

    def carry_into(self, run: TrackedStep) -> None:
        """Give the resumed run what failed before the pause."""
        run.links = run.links or self.links
        run.count_failures(*self._counts)
        if self._tasks is None:
            return
        run.history.tasks = self._tasks
        history.add(run, self._rows)
        seen_by = [reference() for reference in self._seen_by]
        paused = [replace(row, outcome=row.outcome or Outcome.INTERRUPTED) for row in self._rows]
        for turn in _turns(run):
            if turn not in seen_by:
                turn.put_beneath(run, paused)


def _turns(run: TrackedStep) -> list[Any]:
    return [each for each in run.listeners if hasattr(each, "put_beneath")]


_paused: OrderedDict[Hashable, Pause] = OrderedDict()


class _Remember(Listener):
    """Listens for the end of a run that pauses."""

    def __init__(self, key: Hashable) -> None:
        self._key = key

    def ended(self, step: Any) -> None:
        _paused[self._key] = Pause(step)
        if len(_paused) > _MAX_PAUSES:
            _paused.popitem(last=False)


def note(run: TrackedStep, key: Hashable, waiting_tools: Iterable[object] = ()) -> None:
    """Call this before a run ends for a pause. `key` is whatever its resume can work out again."""
    run.describe({attr.WAITING_FOR: list(waiting_tools) or None})
    if key is not None and run.listeners:
        others = (each for each in run.listeners if not isinstance(each, _Remember))
        run.listeners = (*others, _Remember(key))


def resume(key: Hashable) -> Pause | None:
    return _paused.pop(key, None)


def forget(key: Hashable) -> None:
    _paused.pop(key, None)
