"""Every patch of LangChain and LangGraph. None changes what a call returns or raises."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import threading
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import base

from ...core import guard
from ...core.outcomes import Kind
from .call_scopes import (
    EventReader,
    Fence,
    around_async_call,
    around_async_generator,
    around_call,
    around_generator,
    graph_paused,
)
from .llm_starts import around_llm_start
from .remote_graph import around_stream

Function = Callable[..., Any]


def _fence(kind: Kind) -> Callable[[Function], Function]:
    """Callbacks alone cannot make a span current, and miss some cancellations. See `fences`."""

    def wrap(function: Function) -> Function:
        original = inspect.unwrap(function)  # another instrumentation may have wrapped it
        if inspect.isasyncgenfunction(original):
            return around_async_generator(function, lambda args, kwargs: Fence(kind))
        if inspect.isgeneratorfunction(original):
            return around_generator(function, lambda args, kwargs: Fence(kind))
        return (around_async_call if inspect.iscoroutinefunction(original) else around_call)(function, kind)

    return wrap


def _notice_reader(function: Function) -> Function:
    """To callbacks, a reader that leaves `astream_events` looks like a cancellation."""
    return around_async_generator(function, lambda args, kwargs: EventReader())


def _notice_pause(function: Function) -> Function:
    """To a global handler, `interrupt_before` looks like a success. This is where LangGraph swallows it."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        swallowed = function(*args, **kwargs)
        if swallowed:
            try:
                graph_paused()
            except Exception as error:
                guard.internal_error("the LangChain adapter", error)
        return swallowed

    return wrapper


_MODEL_CALLS = ("generate", "agenerate", "stream", "astream")
_EVENTS = "_astream_events_implementation_v2"
# Older versions import it at each call, newer ones once.
_EVENTS_MODULE = base.__name__ if hasattr(base, _EVENTS) else "langchain_core.tracers.event_stream"

# Module, class, function names, and the wrapper.
PATCHES: list[tuple[str, str | None, tuple[str, ...], Callable[[Function], Function]]] = [
    ("langchain_core.tools", "BaseTool", ("run", "arun"), _fence(Kind.TOOL)),
    ("langchain_core.language_models", "BaseChatModel", _MODEL_CALLS, _fence(Kind.MODEL)),
    ("langchain_core.language_models", "BaseLLM", _MODEL_CALLS, _fence(Kind.MODEL)),
    ("langchain_core.retrievers", "BaseRetriever", ("invoke", "ainvoke"), _fence(Kind.RETRIEVAL)),
    ("langchain_core.callbacks", "AsyncCallbackManager", ("on_llm_start",), around_llm_start),
    (_EVENTS_MODULE, None, (_EVENTS,), _notice_reader),
    ("langgraph.pregel", "Pregel", ("stream", "astream"), _fence(Kind.RUN)),
    ("langgraph.pregel._loop", "PregelLoop", ("_suppress_interrupt",), _notice_pause),
    ("langgraph.pregel.remote", "RemoteGraph", ("stream", "astream"), around_stream),
]

_lock = threading.Lock()
# For each patched place: what was there, and what we put there.
_applied: dict[tuple[Any, str], tuple[Function, Function]] = {}


def apply() -> None:
    with _lock:
        for module, class_name, names, wrap in PATCHES:
            if importlib.util.find_spec(module.partition(".")[0]) is None:
                continue
            for name in names:
                try:
                    owner = importlib.import_module(module)
                    owner = owner if class_name is None else getattr(owner, class_name)
                    if (owner, name) not in _applied:
                        original = vars(owner)[name]
                        # Looked up, since the proxy of another instrumentation has to bind itself.
                        _applied[owner, name] = original, wrap(getattr(owner, name))
                        setattr(owner, name, _applied[owner, name][1])
                except Exception:
                    guard.warn_once(
                        "truespan: this version of %s has no %s; going on without it", module, name
                    )


def undo() -> None:
    with _lock:
        for (owner, name), (original, wrapper) in list(_applied.items()):
            # Under someone else's later patch ours has to stay. It does nothing without the handler.
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)
                del _applied[owner, name]
