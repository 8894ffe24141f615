"""`run`, `delegation` and `tool`: context managers and decorators for agents written by hand."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from ..core import guard, settings
from ..core.content import captured
from ..core.outcomes import INTERRUPTED, SUCCESS, Kind, Verdict, failure, verdict_of_exception
from ..core.results import TOOL_ERROR, verdict_of_result
from ..core.steps import Facts, Step
from . import ambient
from .generators import around_async_generator, around_generator
from .tracker import live, set_output

F = TypeVar("F", bound=Callable[..., Any])


class Call:
    """One step, as `run`, `delegation` and `tool` return it. Leaving the block normally is a success."""

    def __init__(self, kind: Kind, name: str | None, facts: Facts, input: object = None) -> None:
        self._kind = kind
        self._name = name
        self._facts = facts
        self._input = input
        self._step: Step | None = None
        self._verdict = SUCCESS
        self._context: Context | None = None
        self._token: object = None

    def fail(self, reason: object = None, *, error_type: str | None = None) -> None:
        """Report a failure that was returned, not raised. The step ends with the block."""
        if error_type is None and self._kind is Kind.TOOL and not isinstance(reason, BaseException):
            error_type = TOOL_ERROR
        self._verdict = failure(reason, error_type)

    def interrupt(self) -> None:
        """Report that the step stops on purpose, as in a pause for a human."""
        self._verdict = INTERRUPTED

    def set_output(self, output: object) -> None:
        """Give the step's result. A tool's is read for signs of failure, and by `classify`."""
        if self._step is None:
            return
        try:
            set_output(self._step, output)
            if self._kind is Kind.TOOL and self._verdict is SUCCESS:
                self._verdict = verdict_of_result(self._step.name, output)
        except Exception as error:
            guard.foreign_error("a step's output", error)

    def __enter__(self) -> Call:
        if self._step is not None:
            raise RuntimeError(
                f"this {self._kind}() is already open; call {self._kind}() once for each block"
            )
        self._start()
        self._token = otel_context.attach(self._context or otel_context.get_current())
        return self

    def __exit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        ambient.restore(self._token)
        self._finish(exception)

    async def __aenter__(self) -> Call:
        return self.__enter__()

    async def __aexit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        self.__exit__(_type, exception, _traceback)

    def _start(self) -> None:
        try:
            self._step = live.start(
                self._kind, self._name or "", None, dict(self._facts), captured(self._input)
            )
            self._context = ambient.context_inside(self._step)
        except Exception as error:
            guard.internal_error("starting a step", error)

    def _finish(self, exception: BaseException | None) -> None:
        step, self._step, self._context = self._step, None, None
        try:
            if step is not None:
                live.finish(step, self._final_verdict(exception))
        except Exception as error:
            guard.internal_error("ending a step", error)
        self._verdict = SUCCESS

    def _final_verdict(self, exception: BaseException | None) -> Verdict:
        if exception is None:
            return self._verdict
        raised = verdict_of_exception(exception)
        return raised if raised.failed or not self._verdict.failed else self._verdict

    def __call__(self, function: F) -> F:
        """Decorate a function, a coroutine function or a generator of either sort."""
        name = self._name or getattr(function, "__name__", type(function).__name__)

        def new_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
            input = _arguments(function, args, kwargs) if settings.current.capture_content else None
            return Call(self._kind, name, self._facts, input)

        def call(*args: Any, **kwargs: Any) -> Any:
            with new_call(args, kwargs) as step:
                result = function(*args, **kwargs)
                step.set_output(result)
                return result

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with new_call(args, kwargs) as step:
                result = await function(*args, **kwargs)
                step.set_output(result)
                return result

        def scope(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Resumptions:
            return _Resumptions(new_call(args, kwargs))

        if inspect.isasyncgenfunction(function):
            return cast(F, around_async_generator(function, scope))
        if inspect.isgeneratorfunction(function):
            return cast(F, around_generator(function, scope))
        return cast(
            F, functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
        )


class _Resumptions:
    """Makes a generator's step current while the generator runs, and never while its reader does."""

    def __init__(self, call: Call) -> None:
        self._call = call
        call._start()
        self._context = call._context or otel_context.get_current()

    def resume(self, reader_left: bool) -> None:
        self._token = otel_context.attach(self._context)

    def suspend(self) -> None:
        self._context = otel_context.get_current()
        ambient.restore(self._token)

    def end(self, exception: BaseException | None) -> None:
        self._call._finish(exception)


def _arguments(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    try:
        named = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return None
    return {name: value for name, value in named.items() if name not in ("self", "cls")}


def _call_or_decorate(kind: Kind, name: Any, facts: Facts, input: object) -> Any:
    facts = {key: value for key, value in facts.items() if value}
    return Call(kind, None, facts)(name) if callable(name) else Call(kind, name, facts, input)


@overload
def run(name: str | None = None, *, conversation_id: str | None = None, input: object = None) -> Call: ...
@overload
def run(name: F) -> F: ...
def run(name: Any = None, *, conversation_id: str | None = None, input: object = None) -> Any:
    """The outermost agent. If it fails, the steps still open inside it end with its reason."""
    return _call_or_decorate(Kind.RUN, name, {"conversation_id": conversation_id}, input)


@overload
def delegation(name: str | None = None, *, detached: bool = False, input: object = None) -> Call: ...
@overload
def delegation(name: F) -> F: ...
def delegation(name: Any = None, *, detached: bool = False, input: object = None) -> Any:
    """An agent working for another. A `detached` one outlives a parent that fails."""
    return _call_or_decorate(Kind.DELEGATION, name, {"detached": bool(detached)}, input)


@overload
def tool(name: str | None = None, *, call_id: str | None = None, input: object = None) -> Call: ...
@overload
def tool(name: F) -> F: ...
def tool(name: Any = None, *, call_id: str | None = None, input: object = None) -> Any:
    """A tool call."""
    return _call_or_decorate(Kind.TOOL, name, {"call_id": call_id}, input)
