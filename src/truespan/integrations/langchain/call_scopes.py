"""Makes a step's span current inside the call that it stands for, and nowhere else.

A start callback can attach a context, but its end callback may run in another task, and cannot detach it.
So a fence around the call marks the context, lets the start callback attach, and restores the mark itself.
It also sees the exceptions for which LangChain sends no callback.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from ...conventions.control_flow import verdict_of_exception
from ...core import guard
from ...core.outcomes import INTERRUPTED, Kind, Outcome, Verdict
from ...runtime import ambient, scopes
from ...runtime.tracker import live
from .runs import Run
from .tree import RunTree

tree = RunTree(live)


class Fence:
    """Around one call of a graph (`Kind.RUN`), tool, model or retriever."""

    # The class's defaults keep the making of a fence cheap.
    runs: tuple[Run, ...] = ()
    reader_left = False
    _inner: Context | None = None

    def __init__(self, kind: Kind, call_id: str | None = None) -> None:
        self.kind = kind
        self.call_id = call_id
        self._outer = otel_context.get_current()
        self._enclosing = _fence.get() if kind is Kind.RUN else None

    def true_parent(self, parent_id: object) -> object:
        """A tool that passes its `config` on can make its agent look like its sibling."""
        fence = self._enclosing
        if fence is not None and fence.kind is Kind.TOOL and fence.runs:
            tool = fence.runs[0]
            if tool.parent is not None and tool.parent.id == parent_id:
                return tool.id
        return parent_id

    def yielded(self, item: object) -> None:
        pass

    _hear = yielded

    def resume(self) -> None:
        self._tokens = (
            _fence.set(self),
            otel_context.attach(self._outer if self._inner is None else self._inner),
        )

    def suspend(self) -> None:
        self._inner = otel_context.get_current()
        fence_token, context_token = self._tokens
        del self._tokens
        try:
            _fence.reset(fence_token)
            ambient.restore(context_token)
        except ValueError:  # an abandoned generator is finalised in some other context
            pass

    def end(self, value: object, exception: BaseException | None) -> None:
        try:
            if exception is not None:
                for run in self.runs:
                    if tree.get(run.id) is run:
                        tree.raised(run.id, verdict_of(run.id, exception))
        except Exception as error:
            guard.internal_error("the LangChain adapter", error)

    def take(self, run: Run | None) -> None:
        """Make a run that has just started current until the call ends."""
        if run is not None:
            self.runs += (run,)
            if len(self.runs) == 1 and run.step is not None:
                otel_context.attach(ambient.context_inside(run.step))

    def leave_first_run(self) -> None:
        """One call with several prompts starts several runs, and no one of them can be current."""
        otel_context.attach(self._outer)


class EventReader:
    """Around `astream_events`, which cancels its run when the reader leaves, just as a timeout would."""

    run_id: object = None
    is_away = False
    reader_left = False

    def yielded(self, item: object) -> None:
        pass

    _hear = yielded

    def resume(self) -> None:
        self.is_away = self.reader_left
        self._token = event_reader.set(self)

    def suspend(self) -> None:
        # A cancellation that the reader suffers reaches the run only while the reader waits for an event.
        self.is_away = True
        ambient.restore(self._token)
        del self._token

    def end(self, value: object, exception: BaseException | None) -> None:
        pass


_fence: ContextVar[Fence | None] = ContextVar("truespan-fence", default=None)
event_reader: ContextVar[EventReader | None] = ContextVar("truespan-event-reader", default=None)


def waiting_fence(kind: Kind) -> Fence | None:
    """The fence whose call the starting run of this kind stands for."""
    fence = _fence.get()
    if fence is None or fence.kind is not kind:
        return None
    if not fence.runs:
        return fence
    if kind is Kind.MODEL and tree.get(fence.runs[0].id) is not None:
        fence.leave_first_run()
        return fence
    return None


def verdict_of(run_id: object, exception: BaseException) -> Verdict:
    verdict = verdict_of_exception(exception)
    if verdict.outcome is Outcome.CANCELLED and type(exception).__name__ == "CancelledError":
        fence, reader = _fence.get(), event_reader.get()
        if fence is not None and fence.reader_left and fence.runs and fence.runs[0].id == run_id:
            return INTERRUPTED
        if reader is not None and reader.is_away and reader.run_id == run_id:
            return INTERRUPTED
    return verdict


def is_our_handler(handler: object) -> bool:
    """By package, because the handler's module imports the patches that ask this."""
    return any(cls.__module__.startswith(f"{__package__}.") for cls in type(handler).__mro__)


def graph_paused() -> None:
    fence = _fence.get()
    if fence is not None and fence.kind is Kind.RUN and fence.runs:
        tree.paused(fence.runs[0])


def around_call(function: Callable[..., Any], kind: Kind) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        fence = Fence(kind, kwargs.get("tool_call_id"))
        fence.resume()
        try:
            return function(*args, **kwargs)
        except BaseException as exception:
            fence.end(None, exception)
            raise
        finally:
            fence.suspend()

    return wrapper


def around_async_call(function: Callable[..., Any], kind: Kind) -> Callable[..., Any]:
    @functools.wraps(function)
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        fence = Fence(kind, kwargs.get("tool_call_id"))
        fence.resume()
        try:
            return await function(*args, **kwargs)
        except BaseException as exception:
            fence.end(None, exception)
            raise
        finally:
            fence.suspend()

    return wrapper


def around_generator(function: Callable[..., Any], new_scope: Any) -> Callable[..., Any]:
    wrapper = scopes.around_generator(lambda _, args, kwargs: new_scope(args, kwargs))

    @functools.wraps(function)
    def iterate(*args: Any, **kwargs: Any) -> Any:
        return (yield from wrapper(function, None, args, kwargs))

    return iterate


def around_async_generator(function: Callable[..., Any], new_scope: Any) -> Callable[..., Any]:
    return functools.wraps(function)(
        scopes.async_generator_function(lambda _, args, kwargs: new_scope(args, kwargs), function)
    )
