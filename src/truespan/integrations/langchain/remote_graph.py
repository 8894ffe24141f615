"""A call of a `RemoteGraph` as a step. It sends no callbacks, so its server's events stand in for them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

from langchain_core.runnables.config import ensure_config, get_callback_manager_for_config
from opentelemetry import propagate

from ...core import guard
from ...core.outcomes import Kind, Outcome, Verdict, failure
from ...core.values import field
from .call_scopes import Fence, around_async_generator, around_generator, is_our_handler, tree

Function = Callable[..., Any]

_NO_EVENTS = Verdict(Outcome.UNKNOWN, "the remote graph sent no result")


def around_stream(function: Function) -> Function:
    """Wraps `stream` or `astream`, which `invoke` and `ainvoke` go through."""
    is_async = function.__name__ == "astream"
    around, client = (around_async_generator, "client") if is_async else (around_generator, "sync_client")

    def begin(graph: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        stream = function
        try:
            visit = _Visit(graph.name, input, config)
            if visit.is_traced:
                # The reader sees only the events that it asked for, so a copy gets a client that we overhear.
                overheard = copy.copy(graph)
                if (real := getattr(graph, client)) is not None:
                    runs = _Overriding(real.runs, stream=functools.partial(visit.open, real.runs, is_async))
                    setattr(overheard, client, _Overriding(real, runs=runs))
                graph, stream = overheard, around(function, lambda args, kwargs: visit)
        except Exception as error:
            guard.foreign_error("a RemoteGraph or its config", error)
        return stream(graph, input, config, **kwargs)

    # It stays a generator function, since LangChain and other instrumentations tell by that how to call it.
    return functools.wraps(function)(around(begin, lambda args, kwargs: None))


class _Visit(Fence):
    def __init__(self, name: str, input: object, config: Any) -> None:
        super().__init__(Kind.RUN)
        callbacks = get_callback_manager_for_config(ensure_config(config))
        self.is_traced = any(map(is_our_handler, callbacks.handlers))
        self._id = object()
        self._parent_id = getattr(callbacks.parent_run_id, "int", None)
        self._name, self._input = name, input
        self._begun = self._overheard = False
        self._error: Verdict | None = None
        self._state: object = None

    def resume(self) -> None:
        super().resume()
        if not self._begun:
            self._begun = True
            try:
                self.take(
                    tree.chain_started(self._id, self._parent_id, self._name, (), {}, self._input, True)
                )
            except Exception as error:
                guard.internal_error("the LangChain adapter", error)

    def open(self, runs: Any, is_async: bool, *args: Any, headers: Any = None, **kwargs: Any) -> Any:
        carrier: dict[str, str] = {}
        try:
            propagate.inject(carrier)
        except Exception as error:
            guard.foreign_error("the propagator", error)
        for name in headers or ():
            carrier.pop(name.lower(), None)  # the application's own header stands
        events = runs.stream(*args, headers={**carrier, **(headers or {})} or headers, **kwargs)
        return _AsyncMap(self._overhear, events) if is_async else map(self._overhear, events)

    def _overhear(self, part: Any) -> Any:
        event, data = field(part, "event"), field(part, "data")
        self._overheard = self._overheard or event != "metadata"
        if event == "error":
            self._error = failure(data, field(data, "error"))
        elif event == "values":
            self._state = data
        elif event == "updates" and isinstance(data, dict) and "__interrupt__" in data and self.runs:
            tree.paused(self.runs[0])
        return part

    def end(self, value: object, exception: BaseException | None) -> None:
        try:
            if self._error is not None:
                tree.raised(self._id, self._error)  # the exception's text is only this event's dict
            elif exception is not None:
                super().end(None, exception)
            elif self._overheard:
                tree.chain_ended(self._id, self._state)
            else:
                tree.raised(self._id, _NO_EVENTS)
        except Exception as error:
            guard.internal_error("the LangChain adapter", error)


class _Overriding:
    def __init__(self, real: object, **overrides: object) -> None:
        self._real = real
        vars(self).update(overrides)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class _AsyncMap:
    """No generator, so that an abandoned stream is finalised just as it is without us."""

    def __init__(self, function: Function, items: Any) -> None:
        self._function, self._items = function, aiter(items)

    def __aiter__(self) -> _AsyncMap:
        return self

    async def __anext__(self) -> Any:
        return self._function(await anext(self._items))
