"""`StepScope` makes a step current around a call of any sort, and ends it on every path."""

from __future__ import annotations

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import ContextVar
from typing import Any

from opentelemetry.context import Context

from ..core import guard
from ..core.outcomes import UNKNOWN
from . import ambient
from .ambient import CONTEXT
from .step import TrackedStep


class StepScope:
    """An integration overrides `returned`, `raised` and `yielded`. What those raise never reaches the caller.

    Whatever the call attaches to the context stays inside it, and never leaks to a generator's reader.
    """

    # Whether a generator is cleaning up because its reader left.
    reader_left = False
    # A subclass can name a variable that holds the scope while its call runs.
    variable: ContextVar[Any] | None = None
    # False leaves the OpenTelemetry context alone.
    attaches = True
    _context: Context | None = None
    _token: Any = None
    _variable_token: Any = None

    def __init__(self, step: TrackedStep | None) -> None:
        self.step = step

    def returned(self, value: Any) -> None:
        if self.step is not None:
            self.step.returned(value)

    def raised(self, error: BaseException) -> None:
        if self.step is not None:
            self.step.raised(error)

    def yielded(self, item: Any) -> None:
        pass

    def resume(self) -> None:
        """The call is about to run; a generator does so for each item."""
        if self.variable is not None:
            self._variable_token = self.variable.set(self)
        if self.attaches:
            context = self._context
            if context is None:
                context = CONTEXT.get() if self.step is None else ambient.context_inside(self.step)
            self._token = CONTEXT.set(context)

    def suspend(self) -> None:
        """The call has yielded, returned or raised."""
        try:
            if self.attaches:
                self._context = CONTEXT.get()
                CONTEXT.reset(self._token)
            if self.variable is not None:
                self.variable.reset(self._variable_token)
        except ValueError:  # an abandoned generator is finalised in some other context
            pass
        self._token = self._variable_token = None

    def end(self, value: object, error: BaseException | None) -> None:
        """End the step, also if we fail to read how it went."""
        self._context = None
        try:
            if error is None:
                self.returned(value)
            else:
                self.raised(error)
        except Exception as fault:
            guard.internal_error("ending a step", fault)
            if self.step is not None:
                self.step.finish(UNKNOWN)

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.resume()
        try:
            value = function(*args, **kwargs)
        except BaseException as error:
            self.end(None, error)
            raise
        else:
            self.end(value, None)
            return value
        finally:
            self.suspend()

    async def wait(self, begin: Callable[[], Awaitable[Any]]) -> Any:
        self.resume()
        try:
            value = await begin()
        except BaseException as error:
            self.end(None, error)
            raise
        else:
            self.end(value, None)
            return value
        finally:
            self.suspend()

    def __enter__(self) -> None:
        self.resume()

    def __exit__(self, *_: object) -> None:
        self.suspend()

    def _hear(self, item: object) -> None:
        try:
            self.yielded(item)
        except Exception as error:
            guard.internal_error("reading a stream", error)


class Reader(StepScope):
    """Whoever reads a stream. Once it has left, a step that is cancelled inside it is `interrupted`.

    Frameworks cancel a run whose reader has left, just as a timeout would. Around a generator this scope sees
    the reader leave. Elsewhere, start the work inside `with reader:`, and set `reader_left` later.
    """

    def __init__(self, step: TrackedStep | None = None) -> None:
        super().__init__(step)
        self._outer_reader = ambient.reader.get()

    @property
    def has_left(self) -> bool:
        return self.reader_left or (self._outer_reader is not None and self._outer_reader.has_left)

    def resume(self) -> None:
        super().resume()
        self._reader_token = ambient.reader.set(self)

    def suspend(self) -> None:
        ambient.restore(self._reader_token)
        super().suspend()


# Given the instance, if the function is a method, and the arguments. None means that the call is no step.
Begin = Callable[[Any, tuple[Any, ...], dict[str, Any]], StepScope | None]
# As `wrapt` calls it: with the function, the instance and the arguments.
Wrapper = Callable[[Callable[..., Any], Any, tuple[Any, ...], dict[str, Any]], Any]


def scoped(begin: Begin) -> Callable[[Callable[..., Any]], Wrapper]:
    """For a `Patch`: each call runs in the scope that `begin` gives, made when the call starts to run.

    Inside a wrapper of your own, `scoped(begin)(function)(function, instance, args, kwargs)` makes one call.
    """
    guarded = guard.Guard("starting a step")(begin)

    def wrap(original: Callable[..., Any]) -> Wrapper:
        original = inspect.unwrap(original)  # another instrumentation may have wrapped it
        if inspect.isasyncgenfunction(original):
            return async_generator_function(guarded)
        if inspect.isgeneratorfunction(original):
            return around_generator(guarded)
        return (around_coroutine if inspect.iscoroutinefunction(original) else around_function)(guarded)

    return wrap


def around_function(begin: Begin) -> Wrapper:
    def wrapper(function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        scope = begin(instance, args, kwargs)
        return function(*args, **kwargs) if scope is None else scope.call(function, args, kwargs)

    return wrapper


def around_coroutine(begin: Begin) -> Wrapper:
    async def wrapper(function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        scope = begin(instance, args, kwargs)
        return await (
            function(*args, **kwargs) if scope is None else scope.wait(lambda: function(*args, **kwargs))
        )

    return wrapper


def around_generator(begin: Begin) -> Wrapper:
    def wrapper(
        function: Callable[..., Any], instance: Any, args: Any, kwargs: Any
    ) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        scope = begin(instance, args, kwargs)
        if scope is None:
            return (yield from inner)
        hears = type(scope).yielded is not StepScope.yielded
        advance, sent = inner.send, None
        try:
            while True:
                scope.resume()
                try:
                    item = advance(sent)
                except StopIteration as stop:
                    result = stop.value
                    break
                finally:
                    sent = None
                    scope.suspend()
                if hears:
                    scope._hear(item)
                try:
                    advance, sent = inner.send, (yield item)
                except GeneratorExit:
                    scope.reader_left = True
                    scope.resume()
                    try:
                        inner.close()
                    finally:
                        scope.suspend()
                    raise
                except BaseException as thrown:
                    advance, sent = inner.throw, thrown
        except BaseException as error:
            scope.end(None, error)
            raise
        scope.end(result, None)
        return result

    return wrapper


def async_generator_function(begin: Begin, function: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A `Wrapper`; or, with a `function`, its replacement, since an async generator has no `yield from`."""

    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        called, instance = function, None
        if called is None:
            called, instance, args, kwargs = args
        inner = called(*args, **kwargs)
        scope = begin(instance, args, kwargs) or StepScope(None)
        hears = type(scope).yielded is not StepScope.yielded
        advance = _first_item(inner)
        try:
            while True:
                scope.resume()
                try:
                    item = await advance
                except StopAsyncIteration:
                    break
                finally:
                    advance = None  # it can hold a thrown exception, whose traceback holds this frame
                    scope.suspend()
                if hears:
                    scope._hear(item)
                try:
                    advance, scope.reader_left = inner.asend((yield item)), False
                except GeneratorExit:
                    scope.reader_left = True
                    scope.resume()
                    try:
                        await inner.aclose()
                    finally:
                        scope.suspend()
                    raise
                except BaseException as thrown:
                    # A loop that stops cancels the task that was to close an abandoned generator.
                    advance, scope.reader_left = inner.athrow(thrown), not isinstance(thrown, Exception)
        except BaseException as error:
            scope.end(
                None, GeneratorExit() if scope.reader_left and not isinstance(error, Exception) else error
            )
            raise
        scope.end(None, None)

    return wrapper


def _first_item(inner: AsyncGenerator[Any, Any]) -> Any:
    """Start an inner generator unseen by the event loop, which would close it and its wrapper at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
