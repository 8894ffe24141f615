"""A scope is one call into the SDK that stands for a step: a run, a tool call or a model call."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from opentelemetry import context as otel_context

from ...conventions.control_flow import verdict_of_exception
from ...core import guard
from ...core.outcomes import UNKNOWN, Verdict
from ...core.reasons import reason_from
from ...core.values import field
from ...runtime import ambient
from ...runtime.step import TrackedStep
from ...runtime.tracker import live

T = TypeVar("T")


class Scope:
    step: TrackedStep
    # The agent that this call is to start, until it has.
    awaited: str | None = None
    # A failure and the text made of it. It stands if that text is passed on, since a wrapper may retry.
    handled: tuple[object, Verdict] | None = None
    # While the call lasts: the scope that it was made in, and the thread of its event loop.
    outer: Scope | None = None
    thread: int | None = None
    # Ended early, because its event loop stopped.
    stopped = False

    def returned(self, result: Any) -> None:
        raise NotImplementedError

    def raised(self, error: BaseException) -> None:
        self.finish(verdict_of(error))

    def finish(self, verdict: Verdict) -> None:
        live.finish(self.step, verdict)

    def end(self, result: object, error: BaseException | None) -> None:
        """End the step, also if we fail to read how it went."""
        if self.stopped:
            return
        try:
            if error is None:
                self.returned(result)
            else:
                self.raised(error)
        except Exception as fault:
            guard.internal_error("the OpenAI Agents adapter", fault)
            guarded(self.finish, UNKNOWN)


# The SDK makes its tasks and threads with a copy of the context, so this follows each run alone.
current: ContextVar[Scope | None] = ContextVar("truespan-openai-agents", default=None)


def guarded(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T | None:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        guard.internal_error("the OpenAI Agents adapter", error)
        return None


async def within(
    scope: Scope | None, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
) -> T:
    """Await a call with the scope and its span current, and end the scope by what comes of it."""
    if scope is None:
        return await function(*args, **kwargs)
    scope.outer, scope.thread, task = current.get(), threading.get_ident(), ambient.task_id()
    scope_token = current.set(scope)
    context_token = otel_context.attach(ambient.context_inside(scope.step))
    try:
        try:
            result = await function(*args, **kwargs)
        finally:
            ambient.restore(context_token)
            ambient.restore(scope_token)
    except BaseException as error:
        if ambient.task_id() != task:
            # The garbage collector is closing a task whose loop is gone. What that raises says nothing.
            guarded(scope.finish, UNKNOWN)
        else:
            scope.end(None, error)
            if isinstance(error, (KeyboardInterrupt, SystemExit)):
                guarded(_end_callers, scope, error)
        raise
    else:
        scope.end(result, None)
        return result
    finally:
        scope.outer = None


def _end_callers(scope: Scope, error: BaseException) -> None:
    """These two exceptions stop the event loop, so the calls that wait on it may never hear of them."""
    outer = scope.outer
    while outer is not None and outer.thread == scope.thread:
        outer.stopped = True
        outer.finish(verdict_of(error))
        outer = outer.outer


def verdict_of(error: BaseException) -> Verdict:
    """The usual verdict for an exception, with what the SDK's own exceptions add to it."""
    verdict = verdict_of_exception(error)
    if type(error).__name__.endswith("TripwireTriggered"):
        # The message names only the guardrail's class.
        guardrail = field(error, "guardrail") or field(field(error, "guardrail_result"), "guardrail")
        if callable(get_name := field(guardrail, "get_name")):
            verdict = verdict._replace(reason=reason_from(f"{error}: {get_name()}"))
    if field(error, "_agents_data_redacted") is True:
        # The SDK withholds this one's stack and causes, which quote the model's or the tool's data.
        verdict = verdict._replace(exception=None)
    return verdict


def finish_now(step: TrackedStep, verdict: Verdict) -> None:
    """End a step whose cancellation has a known cause, which its parent's end must not replace."""
    live.finish(step, verdict)
    live.ledger.release(step)
