"""Beside OpenInference, its span of a call takes our step's outcome, and we write the spans that it lacks.

It wraps some of the same methods, above or beneath us. So while it is on, those steps start in its wrappers.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import wrapt

from ...core import guard
from ...runtime import ambient
from ...runtime.patching import Patch, Wrap, around
from ...runtime.scopes import Begin, StepScope, scoped
from ...runtime.tracker import live
from ...spans import sdk
from . import agents
from .calls import current, is_tracing, peer_is_on
from .tools import ToolCall

_guard = guard.Guard("the CrewAI integration")


def shared(begin: Begin) -> Wrap:
    """For a method that OpenInference wraps too."""
    return scoped(lambda *call: None if peer_is_on() else begin(*call))


def _unclaimed(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    ambient.claim.set(None)  # the peer has started its span, and now makes the call
    return function(*args, **kwargs)


@contextlib.contextmanager
def _pairing(begin: Begin, args: Any) -> Iterator[tuple[StepScope, tuple[Any, ...]]]:
    """`args` are those of a `wrapt` wrapper. Gives the scope to call it in, and new arguments."""
    with ambient.standing_for(None) as claim:
        scope = _guard.call(begin, *args[1:])
        call = current.get()
        is_tool = isinstance(call, ToolCall) and call.subject is args[1]
        claim.step = scope.step if scope else call.step if call and is_tool else None
        yield scope or StepScope(None), (wrapt.FunctionWrapper(args[0], _unclaimed), *args[1:])


def _paired(begin: Begin) -> Wrap:
    def wrapper(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        if not (is_tracing() and _guard.call(peer_is_on)):
            return function(*args, **kwargs)
        with _pairing(begin, args) as (scope, args):
            return scope.call(function, args, kwargs)

    return around(wrapper)


def _paired_async(begin: Begin) -> Wrap:
    async def wrapper(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        if not (is_tracing() and _guard.call(peer_is_on)):
            return await function(*args, **kwargs)
        with _pairing(begin, args) as (scope, args):
            return await scope.wait(lambda: function(*args, **kwargs))

    return around(wrapper)


@_guard
def _repeats_our_step(assembler: Any) -> bool:
    ours = sdk.destination_of(live.writer.tracer)
    return current.get() is not None and ours is not None and sdk.destination_of(assembler._tracer) is ours


def _unless_repeated(function: Callable[..., Any], assembler: Any, args: Any, kwargs: Any) -> Any:
    """Its event listener starts a span on another thread, often after the step's end: too late to pair."""
    if not _repeats_our_step(assembler):
        return function(*args, **kwargs)
    guard.warn_once(
        "truespan: OpenInference's CrewAI event listener would double each span, so its spans are left out. "
        "To keep its spans, instrument it without use_event_listener"
    )


_WRAPPERS = "openinference.instrumentation.crewai._wrappers"
_LISTENER = "openinference.instrumentation.crewai._event_assembler"
PATCHES = [
    Patch(_WRAPPERS, "_CrewKickoffWrapper.__call__", _paired(agents.crew)),
    Patch(_WRAPPERS, "_FlowKickoffWrapper.__call__", _paired(agents.flow)),
    Patch(_WRAPPERS, "_FlowKickoffAsyncWrapper.__call__", _paired_async(agents.flow)),
    Patch(_WRAPPERS, "_FlowExecuteMethodWrapper.__call__", _paired_async(agents.flow_method)),
    Patch(_WRAPPERS, "_ExecuteCoreWrapper.__call__", _paired(agents.task)),
    Patch(_WRAPPERS, "_AgentKickoffWrapper.__call__", _paired(agents.agent_outside_loop)),
    Patch(_WRAPPERS, "_BaseToolRunWrapper.__call__", _paired(lambda *_: None)),
    Patch(_LISTENER, "CrewAIEventAssembler.start_span", around(_unless_repeated)),
    Patch(_LISTENER, "CrewAIEventAssembler.end_span", around(_unless_repeated)),
]
