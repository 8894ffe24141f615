"""A call into CrewAI that is a step, and the events that it hears."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

from ...kit import INTEGRATIONS, Step, StepScope, values

CREW = INTEGRATIONS["crewai"]
PEER = "openinference.instrumentation.crewai"

# CrewAI gives its threads a copy of the context, so each run sees its own call here.
current: ContextVar[Call | None] = ContextVar("truespan-crewai", default=None)


class Call(StepScope):
    variable = current

    def __init__(self, step: Step | None, subject: object) -> None:
        super().__init__(step)
        # The crew, flow, agent, model or tool that is called.
        self.subject = subject
        self.outer = current.get()

    def hear(self, event: Any) -> None:
        """Read an event that was emitted directly inside this call."""

    def end(self, value: object, error: BaseException | None) -> None:
        super().end(value, error)
        self.subject = self.outer = None


def is_new(subject: object) -> bool:
    """Whether a call is a step. One entry point often calls another, and an agent's retry calls itself."""
    call = current.get()
    return CREW.is_tracing() and (call is None or call.subject is not subject)


def peer_is_on() -> bool:
    """Whether OpenInference wraps CrewAI's calls, and writes to our provider. Its listener wraps none."""
    instrumentor = values.field(values.field(sys.modules.get(PEER), "CrewAIInstrumentor"), "_instance")
    return (
        instrumentor is not None and values.field(instrumentor, "_event_listener") is None and CREW.has_peer()
    )


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], name: str, position: int = 0) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)


def emitting(_: object, args: Any, kwargs: Any) -> None:
    if (call := current.get()) is not None:
        call.hear(argument(args, kwargs, "event", 1))


class _Waiting(StepScope):
    def __init__(self, waiter: Step) -> None:
        super().__init__(None)
        self._waiter = waiter
        waiter.waits_for_person = True

    def end(self, value: object, error: BaseException | None) -> None:
        self._waiter.waits_for_person = False


def waiting(*_: object) -> StepScope | None:
    call = current.get()
    return None if call is None or call.step is None else _Waiting(call.step)
