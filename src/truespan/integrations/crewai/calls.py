"""A call into CrewAI that is a step, and the events that it hears."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

from ...core.values import field
from ...runtime import ambient
from ...runtime.coexistence import peer_among
from ...runtime.registry import INTEGRATIONS
from ...runtime.scopes import StepScope
from ...runtime.step import TrackedStep


class Call(StepScope):
    step: TrackedStep

    def __init__(self, step: TrackedStep, subject: object) -> None:
        super().__init__(step)
        # The crew, flow, agent, model or tool that is called.
        self.subject = subject
        self.outer = current.get()

    def hear(self, event: Any) -> None:
        """An event was emitted directly inside this call."""

    def resume(self) -> None:
        super().resume()
        self._current_token = current.set(self)

    def suspend(self) -> None:
        ambient.restore(self._current_token)
        del self._current_token
        super().suspend()

    def end(self, value: object, error: BaseException | None) -> None:
        super().end(value, error)
        self.outer = None


# CrewAI gives its threads a copy of the context, so this follows each run alone.
current: ContextVar[Call | None] = ContextVar("truespan-crewai", default=None)


def is_tracing() -> bool:
    return INTEGRATIONS["crewai"].is_tracing()


def is_new(subject: object) -> bool:
    """Whether a call is a step. One entry point often calls another, and an agent's retry calls itself."""
    call = current.get()
    return is_tracing() and (call is None or call.subject is not subject or call.step.verdict is not None)


def peer_is_on() -> bool:
    """Whether OpenInference wraps CrewAI's calls, and writes to our provider."""
    package = sys.modules.get("openinference.instrumentation.crewai")
    instrumentor = field(field(package, "CrewAIInstrumentor"), "_instance")
    is_wrapping = field(instrumentor, "_original_crew_kickoff") is not None
    return is_wrapping and peer_among([instrumentor], "crewai") is not None


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], name: str, position: int = 0) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)


def emitting(_: object, args: Any, kwargs: Any) -> None:
    if (call := current.get()) is not None:
        call.hear(argument(args, kwargs, "event", 1))


class _Waiting(StepScope):
    def __init__(self, waiter: TrackedStep) -> None:
        super().__init__(None)
        self._waiter = waiter
        waiter.waits_for_person = True

    def end(self, value: object, error: BaseException | None) -> None:
        self._waiter.waits_for_person = False


def waiting(*_: object) -> StepScope | None:
    call = current.get()
    return None if call is None else _Waiting(call.step)
