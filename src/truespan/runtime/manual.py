"""`run`, `delegation` and `tool`: context managers and decorators for agents written by hand."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, TypeVar, cast, overload

from ..conventions import attributes as attr
from ..conventions.control_flow import verdict_of_exception
from ..core import guard
from ..core.error_types import TOOL_ERROR
from ..core.outcomes import INTERRUPTED, SUCCESS, UNKNOWN, Kind, Verdict, failure
from ..core.results import verdict_of_result
from ..core.steps import Attributes
from .awaitables import call_and_follow
from .identity import run_attributes
from .scopes import StepScope, around_generator, async_generator_function
from .step import TrackedStep
from .tracker import live

F = TypeVar("F", bound=Callable[..., Any])


class Block:
    """One step, as `run`, `delegation` and `tool` return it. Leaving the block normally is a success."""

    def __init__(
        self, kind: Kind, name: str | None, attributes: Callable[[], Attributes], input: object = None
    ) -> None:
        self._kind = kind
        self._name = name
        # A function, since a decorator is made before `configure()` has said what to redact and export.
        self._attributes = attributes
        self._input = input
        self._scope: StepScope | None = None
        self._verdict = SUCCESS

    @property
    def _step(self) -> TrackedStep | None:
        return None if self._scope is None else self._scope.step

    def fail(self, reason: object = None, *, error_type: str | None = None) -> None:
        """Report a failure that was returned, not raised. The step ends with the block."""
        if error_type is None and self._kind is Kind.TOOL and not isinstance(reason, BaseException):
            error_type = TOOL_ERROR
        self._verdict = failure(reason, error_type)

    def interrupt(self) -> None:
        """Report that the step stops on purpose, as in a pause for a human."""
        self._verdict = INTERRUPTED
        if (step := self._step) is not None:
            step.waits_for_person = True

    def set_output(self, output: object) -> None:
        """Give the step's result. A tool's is read for signs of failure, and by `classify`."""
        if (step := self._step) is not None:
            step.set_output(output)
            if self._kind is Kind.TOOL and self._verdict is SUCCESS:
                with guard.Guard("a step's output", guard.foreign_error):
                    self._verdict = verdict_of_result(step.name, output)

    def __enter__(self) -> Block:
        if self._scope is not None:
            raise RuntimeError(
                f"this {self._kind}() is already open; call {self._kind}() once for each block"
            )
        self._scope = self._begin(self._name, self._input)
        self._scope.resume()
        return self

    def __exit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        scope, self._scope = self._scope, None
        if scope is not None:
            scope.suspend()
            verdict = UNKNOWN
            with guard.Guard("ending a step"):
                verdict = self._final_verdict(exception)
            with guard.Guard("ending a step"):
                if scope.step is not None:
                    scope.step.finish(verdict)
        self._verdict = SUCCESS

    async def __aenter__(self) -> Block:
        return self.__enter__()

    async def __aexit__(self, _type: object, exception: BaseException | None, _traceback: object) -> None:
        self.__exit__(_type, exception, _traceback)

    def _begin(self, name: str | None, input: object) -> StepScope:
        with guard.Guard("starting a step"):
            return StepScope(live.start(self._kind, name or "", None, self._attributes(), input))
        return StepScope(None)

    def _final_verdict(self, exception: BaseException | None) -> Verdict:
        if exception is None:
            return self._verdict
        raised = verdict_of_exception(exception)
        return raised if raised.failed or not self._verdict.failed else self._verdict

    def __call__(self, function: F) -> F:
        """Decorate a function, a coroutine function or a generator of either sort."""
        name = self._name or getattr(function, "__name__", type(function).__name__)
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):  # some built-in functions have none
            signature = inspect.Signature()

        def begin(_: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepScope:
            return self._begin(name, _arguments(signature, args, kwargs))

        def call(*args: Any, **kwargs: Any) -> Any:
            return call_and_follow(begin(None, args, kwargs), function, args, kwargs)

        async def wait(*args: Any, **kwargs: Any) -> Any:
            return await begin(None, args, kwargs).wait(lambda: function(*args, **kwargs))

        def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from around_generator(begin)(function, None, args, kwargs))

        wrapper: Callable[..., Any] = call
        if inspect.isasyncgenfunction(function):
            wrapper = async_generator_function(begin, function)
        elif inspect.isgeneratorfunction(function):
            wrapper = iterate
        elif inspect.iscoroutinefunction(function):
            wrapper = wait
        return cast(F, functools.wraps(function)(wrapper))


def _arguments(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    try:
        named = signature.bind(*args, **kwargs).arguments
    except TypeError:
        return None
    return {name: value for name, value in named.items() if name not in ("self", "cls")}


def _block_or_decorated(kind: Kind, name: Any, attributes: Callable[[], Attributes], input: object) -> Any:
    return Block(kind, None, attributes)(name) if callable(name) else Block(kind, name, attributes, input)


@overload
def run(
    name: str | None = None,
    *,
    conversation_id: str | None = None,
    input: object = None,
    user_id: str | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Block: ...
@overload
def run(name: F) -> F: ...
def run(
    name: Any = None,
    *,
    conversation_id: str | None = None,
    input: object = None,
    user_id: str | None = None,
    tags: Iterable[str] | None = None,
    metadata: Mapping[str, object] | None = None,
) -> Any:
    """The outermost agent. If it fails, the steps still open inside it end with its reason.

    Of `metadata`, only the keys that `configure(metadata=...)` names are exported.
    """
    attributes = functools.partial(run_attributes, conversation_id or None, user_id, tags, metadata)
    return _block_or_decorated(Kind.RUN, name, attributes, input)


@overload
def delegation(name: str | None = None, *, detached: bool = False, input: object = None) -> Block: ...
@overload
def delegation(name: F) -> F: ...
def delegation(name: Any = None, *, detached: bool = False, input: object = None) -> Any:
    """An agent working for another. A `detached` one outlives a parent that fails."""
    return _block_or_decorated(Kind.DELEGATION, name, lambda: {attr.DETACHED: bool(detached) or None}, input)


@overload
def tool(name: str | None = None, *, call_id: str | None = None, input: object = None) -> Block: ...
@overload
def tool(name: F) -> F: ...
def tool(name: Any = None, *, call_id: str | None = None, input: object = None) -> Any:
    """A tool call."""
    return _block_or_decorated(Kind.TOOL, name, lambda: {attr.CALL_ID: call_id or None}, input)
