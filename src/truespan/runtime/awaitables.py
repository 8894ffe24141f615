"""A function that returns an awaitable has not done its work yet, so its step ends when that does."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from types import CoroutineType
from typing import Any

import wrapt

from ..core import guard
from ..core.outcomes import UNKNOWN
from ..core.values import is_a
from .scopes import StepScope

# Python looks these up on the class, and `wrapt` does not pass them on in every version.
_PROTOCOLS = ("__aenter__", "__aexit__", "__aiter__", "__anext__", "__call__", "__iter__", "__next__")


def call_and_follow(scope: StepScope, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    scope.resume()
    try:
        value = function(*args, **kwargs)
    except BaseException as error:
        scope.end(None, error)
        raise
    finally:
        scope.suspend()
    if _is_future(value):
        with guard.Guard("following a future"):
            if value.done():  # its loop may have closed, and would never call back
                _future_done(scope, value)
            else:
                value.add_done_callback(lambda future: _future_done(scope, future))
        return value
    kind: Any = type(value)
    if not hasattr(kind, "__await__"):
        scope.end(value, None)
        return value
    followed = scope.wait(lambda: value) if kind is CoroutineType else _proxy_for(kind)(value, scope)
    weakref.finalize(followed, _dropped, scope, value).atexit = False
    return followed


def _is_future(value: object) -> bool:
    """A program that has not loaded these modules has no future, and is spared the load."""
    modules = (sys.modules.get(name) for name in ("asyncio", "concurrent.futures"))
    return any(is_a(value, module.Future) for module in modules if module is not None)


def _future_done(scope: StepScope, future: Any) -> None:
    # Calling `exception()` would silence asyncio's warning about an exception that nobody read.
    if future.cancelled():
        import asyncio

        scope.end(None, asyncio.CancelledError())
    elif (error := future._exception) is not None:
        scope.end(None, error)
    else:
        scope.end(future.result(), None)


def _dropped(scope: StepScope, awaitable: object) -> None:
    if isinstance(awaitable, CoroutineType):
        awaitable.close()
    if scope.step is not None and scope.step.verdict is None:
        scope.step.finish(UNKNOWN)


class _Followed(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """An awaitable of the application's own class, which keeps its other methods."""

    def __init__(self, awaitable: object, scope: StepScope) -> None:
        super().__init__(awaitable)
        self._self_scope = scope

    def __await__(self) -> Any:
        return self._self_scope.wait(lambda: self.__wrapped__).__await__()


@functools.lru_cache(maxsize=256)
def _proxy_for(kind: Any) -> type[_Followed]:
    def passed_on(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: getattr(self.__wrapped__, name)(*args, **kwargs)

    names = [name for name in _PROTOCOLS if any(name in vars(each) for each in kind.__mro__)]
    return type(kind.__name__, (_Followed,), {name: passed_on(name) for name in names})
