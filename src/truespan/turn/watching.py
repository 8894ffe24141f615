"""`watch()`: a turn that listens to whatever runs inside its block."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from opentelemetry import context as otel_context

from ..conventions.control_flow import verdict_of_exception
from ..core import guard
from ..core.rows import Row
from ..runtime import ambient, registry
from . import carriers, report
from .turn import Turn


def watch(on_change: Callable[[Row], object] | None = None, *, carrier: Any = None) -> WatchedTurn:
    """The steps of whatever runs inside a `with` or `async with` block. Needs no SDK and no sampling.

    `on_change` gets each step as it starts and as it ends, on whichever thread that happens. A worker
    passes the `carrier` that its caller sent (headers, a message or `os.environ`) to join the caller's trace.
    """
    if on_change is not None and (not callable(on_change) or inspect.iscoroutinefunction(on_change)):
        raise TypeError("on_change must be a plain function; in async code, use `async for step in turn`")
    return WatchedTurn(on_change, None if carrier is None else carriers.fields_of(carrier))


class WatchedTurn(Turn):
    def __init__(self, on_change: Callable[[Row], object] | None, carrier: dict[str, str] | None) -> None:
        super().__init__(on_change)
        self._carrier = carrier
        self._entered = self._left = False
        self._task_id: int | None = None
        self._suspended: tuple[ambient.Watcher, ...] = ()
        self._token: object = None

    def share_history(self, earlier: Turn) -> None:
        """Before entering: let this turn's steps be retries of that one's."""
        self._store.history = earlier._store.history

    def __enter__(self) -> Turn:
        if self._entered:
            raise RuntimeError("this watch() has been used; call watch() once for each turn")
        self._entered = True
        self._task_id = ambient.task_id()
        registry.enable(for_all=False)
        outer = tuple(each for each in ambient.watchers.get() if each.is_watching)
        if self._carrier is not None:
            # A caller in this same context gets these steps from the report, so its turn stops listening.
            self._suspended, outer = outer, ()
            try:
                self._token = otel_context.attach(carriers.context_for(self._carrier))
            except Exception as error:
                guard.foreign_error("the propagator", error)
        ambient.watchers.set((*outer, self._store))
        return self

    def __exit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        # A context variable's token cannot undo this: blocks in generators end in any order and context.
        if self._store in (watchers := ambient.watchers.get()):
            ambient.watchers.set((*self._suspended, *(each for each in watchers if each is not self._store)))
        if self._token is not None:
            ambient.restore(self._token)
        self._suspended, self._token = (), None
        try:
            self._store.announce_held()
            if exception is not None:
                self._note(exception)
        except Exception as error:
            guard.internal_error("ending a turn", error)
        finally:
            self._left, self._store.is_watching = True, False
            self._store.wake()

    async def __aenter__(self) -> Turn:
        return self.__enter__()

    async def __aexit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        self.__exit__(_type, exception, _traceback)

    def report(self) -> str:
        if not self._left and sys.exc_info()[1] is not None and not self._failed_outermost():
            # From a `finally` or `except` inside the block: something went wrong that no step shows.
            return report.written(self.steps, report.TOO_EARLY)
        return super().report()

    def _note(self, exception: BaseException) -> None:
        if isinstance(exception, SystemExit) and not exception.code:
            return  # how a worker's script may well end
        self._raised = verdict = verdict_of_exception(exception)._replace(exception=None)
        if verdict.failed and not self._failed_outermost():
            self._add_failure(verdict)

    def _failed_outermost(self) -> bool:
        return any(row.failed and row.parent_id is None for row in self.steps)

    def _is_over_for(self, reader: object) -> bool:
        # The task that holds the block open would wait for itself, so it reads until no step is running.
        return self._left or (id(reader) == self._task_id and self._store.idle)
