"""A pause keeps the story: a resumed run links to the paused one, and takes over its failures.

Nothing is written to the application's state, so this holds only within one process.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Any

from opentelemetry.trace import Link

from ..conventions import attributes as attr
from . import history
from .step import TrackedStep

# Most pauses are resumed soon or never. Beyond this many, the oldest is forgotten.
_MAX_PAUSES = 10_000


class Pause:
    def __init__(self, run: TrackedStep, attempts: list[history.Attempt]) -> None:
        span = run.span or run.foreign
        self.links = () if span is None else (Link(span.get_span_context()),)
        self._counts = run.failed_steps, run.failed_delegations
        self._attempts, self._tasks = attempts, run.tasks
        self._seen_by = tuple(map(weakref.ref, _turns(run)))

    def carry_into(self, run: TrackedStep) -> None:
        """Give the resumed run what failed before the pause."""
        run.links = run.links or self.links
        run.count_failures(*self._counts)
        history.add(run, self._attempts)
        if self._attempts:
            run.tasks = self._tasks
        seen_by = [reference() for reference in self._seen_by]
        for watcher in _turns(run) if self._attempts else ():
            if watcher not in seen_by:
                watcher.add_beneath(run, self._attempts)


def _turns(run: TrackedStep) -> list[Any]:
    return [each for each in run.listeners if hasattr(each, "add_beneath")]


_paused: OrderedDict[Hashable, Pause] = OrderedDict()


def note(run: TrackedStep, key: Hashable, waiting_tools: Iterable[object] = ()) -> None:
    """Call this before a run ends for a pause. `key` is whatever its resume can work out again."""
    run.describe({attr.WAITING_FOR: list(waiting_tools) or None})

    def remember(attempts: list[history.Attempt]) -> None:
        _paused[key] = Pause(run, attempts)
        if len(_paused) > _MAX_PAUSES:
            _paused.popitem(last=False)

    if key is not None and run.listeners:
        run.on_end = remember


def resume(key: Hashable) -> Pause | None:
    return _paused.pop(key, None)


def forget(key: Hashable) -> None:
    _paused.pop(key, None)
