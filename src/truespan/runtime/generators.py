"""Wraps a generator function so that a context holds inside it, and never leaks to its reader."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Protocol


class Scope(Protocol):
    def resume(self, reader_left: bool) -> None:
        """The generator is about to run: for its next item, or to clean up because its reader left."""

    def suspend(self) -> None:
        """The generator has yielded, returned or raised."""

    def end(self, exception: BaseException | None) -> None: ...


NewScope = Callable[[tuple[Any, ...], dict[str, Any]], Scope]


def around_generator(function: Callable[..., Any], new_scope: NewScope) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        scope = new_scope(args, kwargs)
        advance, sent = inner.send, None
        try:
            while True:
                scope.resume(False)
                try:
                    item = advance(sent)
                except StopIteration as stop:
                    result = stop.value
                    break
                finally:
                    sent = None
                    scope.suspend()
                try:
                    advance, sent = inner.send, (yield item)
                except GeneratorExit:
                    scope.resume(True)
                    try:
                        inner.close()
                    finally:
                        scope.suspend()
                    raise
                except BaseException as thrown:
                    advance, sent = inner.throw, thrown
        except BaseException as exception:
            scope.end(exception)
            raise
        scope.end(None)
        return result

    return wrapper


def around_async_generator(function: Callable[..., Any], new_scope: NewScope) -> Callable[..., Any]:
    @functools.wraps(function)
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        scope = new_scope(args, kwargs)
        advance = _first_item(inner)
        reader_left = False
        try:
            while True:
                scope.resume(reader_left)
                try:
                    item = await advance
                except StopAsyncIteration:
                    break
                finally:
                    scope.suspend()
                try:
                    advance, reader_left = inner.asend((yield item)), False
                except GeneratorExit:
                    scope.resume(True)
                    try:
                        await inner.aclose()
                    finally:
                        scope.suspend()
                    raise
                except BaseException as thrown:
                    # A loop that stops cancels the task that was to close an abandoned generator.
                    advance, reader_left = inner.athrow(thrown), not isinstance(thrown, Exception)
        except BaseException as exception:
            scope.end(GeneratorExit() if reader_left and not isinstance(exception, Exception) else exception)
            raise
        scope.end(None)

    return wrapper


def _first_item(inner: AsyncGenerator[Any, Any]) -> Any:
    """Start an inner generator unseen by the event loop, which would close it and its wrapper at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
