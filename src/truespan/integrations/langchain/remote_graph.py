"""A call of a `RemoteGraph` as a step. It sends no callbacks, so its server's events stand in for them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

from langchain_core.runnables.config import ensure_config, get_callback_manager_for_config

from ...kit import Kind, Outcome, Verdict, context, failure, scoped, values
from .call_scopes import LANGCHAIN, CallScope, tree
from .handler import Callbacks

Function = Callable[..., Any]

_NO_EVENTS = Verdict(Outcome.UNKNOWN, "the remote graph sent no result")
_guard = LANGCHAIN.guard


def _tracing(client: str) -> Function:
    """For `stream` or `astream`, which `invoke` and `ainvoke` go through."""

    def wrapper(function: Any, graph: Any, args: Any, kwargs: Any) -> Any:
        with _guard:
            call = _RemoteCall(graph.name, *args, **kwargs)
            if call.is_traced:
                # The reader sees only the events that it asked for. A copy gets a client that shows all.
                copied = copy.copy(graph)
                if (real := getattr(graph, client)) is not None:
                    stream = functools.partial(call.open, real.runs, client == "client")
                    setattr(copied, client, _Overriding(real, runs=_Overriding(real.runs, stream=stream)))
                method = function.__func__
                return scoped(lambda *_: call)(method)(method, None, (copied, *args), kwargs)
        return function(*args, **kwargs)

    return wrapper


around_stream = _tracing("sync_client")
around_astream = _tracing("client")


class _RemoteCall(CallScope):
    def __init__(self, name: str, /, input: object, config: Any = None, **options: Any) -> None:
        super().__init__(Kind.RUN)
        callbacks = get_callback_manager_for_config(ensure_config(config))
        self.is_traced = any(isinstance(each, Callbacks) for each in callbacks.handlers)
        self._id = object()
        self._parent_id = getattr(callbacks.parent_run_id, "int", None)
        self._name, self._input = name, input
        self._begun = self._has_events = False
        self._error: Verdict | None = None
        self._state: object = None

    def resume(self) -> None:
        super().resume()
        if not self._begun:
            self._begun = True
            with _guard:
                if run := tree.chain_started(
                    self._id, self._parent_id, self._name, (), {}, self._input, True
                ):
                    self.take(run)

    def open(self, runs: Any, is_async: bool, *args: Any, headers: Any = None, **kwargs: Any) -> Any:
        carrier = context.headers()
        for name in headers or ():
            carrier.pop(name.lower(), None)  # the application's own header stands
        events = runs.stream(*args, headers={**carrier, **(headers or {})} or headers, **kwargs)
        return _AsyncMap(self._read, events) if is_async else map(self._read, events)

    def _read(self, part: Any) -> Any:
        event, data = values.field(part, "event"), values.field(part, "data")
        self._has_events = self._has_events or event != "metadata"
        if event == "error":
            self._error = failure(data, values.field(data, "error"))
        elif event == "values":
            self._state = data
        elif event == "updates" and isinstance(data, dict) and "__interrupt__" in data and self.runs:
            tree.paused(self.runs[0])
        return part

    def returned(self, value: object) -> None:
        if self._error is None and self._has_events:
            tree.chain_ended(self._id, self._state)
        else:
            tree.raised(self._id, self._error or _NO_EVENTS)

    def raised(self, error: BaseException) -> None:
        if self._error is None:
            super().raised(error)
        else:
            tree.raised(self._id, self._error)  # the exception's text is only this event's dict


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
