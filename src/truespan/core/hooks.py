"""Calls the user's hooks. Work inside one is not traced, or a hook that uses a model would call itself."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, TypeVar

from opentelemetry import context

T = TypeVar("T")

# The API exports this key under a private name only, and every instrumentation reads it so.
SUPPRESSED = context._SUPPRESS_INSTRUMENTATION_KEY

inside_hook: ContextVar[bool] = ContextVar("truespan-inside-hook", default=False)


def call_hook(hook: Callable[..., T], *args: Any) -> T:
    flag = inside_hook.set(True)
    token = context.attach(context.set_value(SUPPRESSED, True))
    try:
        return awaited_by_nobody(hook(*args))
    finally:
        context.detach(token)
        inside_hook.reset(flag)


def awaited_by_nobody(result: T) -> T:
    """Refuse the coroutine of an `async def` hook, and close it so that Python prints no warning."""
    if isinstance(result, CoroutineType):
        result.close()
        raise TypeError("the hook is an async def function")
    return result
