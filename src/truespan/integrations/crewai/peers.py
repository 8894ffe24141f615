"""Beside OpenInference, its span of a call takes our step's outcome, and we write the spans that it lacks.

Our wrappers are kept outside its own, so each of its spans starts inside the step that it stands for.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from ...kit import StepScope, around, context, scoped
from .calls import CREW, PEER, current, peer_is_on
from .tools import ToolCall


class _Shared(StepScope):
    """Runs a call in our scope, if it has one, and claims the span that OpenInference starts for it."""

    def __init__(self, ours: StepScope | None, subject: object) -> None:
        call = current.get()
        is_the_tools_body = isinstance(call, ToolCall) and call.subject is subject
        super().__init__(ours.step if ours else call.step if call and is_the_tools_body else None)
        self._ours, self._entered = ours or StepScope(None), contextlib.ExitStack()

    def resume(self) -> None:
        self._entered.enter_context(self._ours)
        self._entered.enter_context(context.standing_for(self.step, scope=PEER))

    def suspend(self) -> None:
        self._entered.close()

    def end(self, value: object, error: BaseException | None) -> None:
        self._ours.end(value, error)


def shared(begin: Callable[..., StepScope | None]) -> Any:
    """Like `scoped`, for a method that OpenInference wraps too. `begin` is told whether that is on."""

    def begin_shared(instance: object, args: Any, kwargs: Any) -> StepScope | None:
        if not (CREW.is_tracing() and peer_is_on()):
            return begin(instance, args, kwargs)
        return _Shared(begin(instance, args, kwargs, beside=True), instance)

    return scoped(begin_shared)


@around
def unless_repeated(function: Callable[..., Any], assembler: Any, args: Any, kwargs: Any) -> Any:
    """Its event listener starts a span on another thread, often after the step's end: too late to pair."""
    if current.get() is None or not CREW.guard.call(CREW.has_peer, [assembler]):
        return function(*args, **kwargs)
    CREW.warn_once(
        "truespan: OpenInference's CrewAI event listener would double each span, so its spans are left out. "
        "To keep its spans, instrument it without use_event_listener"
    )
