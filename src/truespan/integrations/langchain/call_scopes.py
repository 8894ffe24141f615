"""Makes a step's span current inside the call that it stands for, and nowhere else.

A start callback can attach a context, but its end callback may run in another task, and cannot detach it.
So a scope around the call lets the start callback attach, and restores the context itself. It also sees
the exceptions for which LangChain sends no callback.
"""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from ...conventions.control_flow import verdict_of_exception
from ...core.outcomes import INTERRUPTED, Kind, Verdict
from ...runtime import ambient
from ...runtime.scopes import StepScope
from ...runtime.tracker import live
from .runs import RunRecord
from .starts import peer_attaches_late
from .tree import RunTree

tree = RunTree(live)
current_scope: ContextVar[CallScope | None] = ContextVar("truespan-call-scope", default=None)


class CallScope(StepScope):
    """Around one call of a graph (`Kind.RUN`), node, tool, model or retriever. Callbacks start its step."""

    step = None
    variable = current_scope
    runs: tuple[RunRecord, ...] = ()
    # The context before the first run was made current.
    _outer: Context | None = None
    # For a graph: its config's `configurable`, which newer versions no longer copy into the metadata.
    configurable: dict[str, Any] | None = None

    def __init__(self, kind: Kind, instance: Any = None, call_id: str | None = None) -> None:
        self.kind = kind
        self.instance = instance
        self.call_id = call_id
        self._enclosing = current_scope.get() if kind is Kind.RUN else None
        self.attaches = not peer_attaches_late.get()

    def true_parent(self, parent_id: object) -> object:
        """A tool that passes its `config` on can make its agent look like its sibling."""
        scope = self._enclosing
        if scope is not None and scope.kind is Kind.TOOL and scope.runs:
            tool = scope.runs[0]
            if tool.parent is not None and tool.parent.id == parent_id:
                return tool.id
        return parent_id

    def raised(self, error: BaseException) -> None:
        for run in self.runs:
            if tree.get(run.id) is run:
                tree.raised(run.id, verdict_of(run.id, error))

    def take(self, run: RunRecord) -> None:
        """Make a run that has just started current until the call ends."""
        self.runs += (run,)
        if len(self.runs) == 1 and run.step is not None and self.attaches and not peer_attaches_late.get():
            self._outer = otel_context.get_current()
            otel_context.attach(ambient.context_inside(run.step, self._outer))

    def leave_first_run(self) -> None:
        """One call with several prompts starts several runs, and no one of them can be current."""
        if self._outer is not None:
            otel_context.attach(self._outer)


class EventReader(StepScope):
    """Around `astream_events`, which cancels its run when the reader leaves, just as a timeout would."""

    run_id: object = None
    is_away = False

    def resume(self) -> None:
        self.is_away = self.reader_left
        self._reader_token = event_reader.set(self)

    def suspend(self) -> None:
        # A cancellation that the reader suffers reaches the run only while the reader waits for an event.
        self.is_away = True
        ambient.restore(self._reader_token)
        del self._reader_token


event_reader: ContextVar[EventReader | None] = ContextVar("truespan-event-reader", default=None)


def waiting_scope(kind: Kind) -> CallScope | None:
    """The scope whose call the starting run of this kind stands for."""
    scope = current_scope.get()
    if scope is None or scope.kind is not kind:
        return None
    if not scope.runs:
        return scope
    if kind is Kind.MODEL and tree.get(scope.runs[0].id) is not None:
        scope.leave_first_run()
        return scope
    return None


def verdict_of(run_id: object, exception: BaseException) -> Verdict:
    verdict = verdict_of_exception(exception)
    if isinstance(exception, asyncio.CancelledError):
        scope, reader = current_scope.get(), event_reader.get()
        if scope is not None and scope.reader_left and scope.runs and scope.runs[0].id == run_id:
            return INTERRUPTED
        if reader is not None and reader.is_away and reader.run_id == run_id:
            return INTERRUPTED
    return verdict


def is_our_handler(handler: object) -> bool:
    """By package, because the handler's module imports the patches that ask this."""
    return any(cls.__module__.startswith(f"{__package__}.") for cls in type(handler).__mro__)
