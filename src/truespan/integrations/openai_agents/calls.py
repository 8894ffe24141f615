"""A call into the SDK that is a step: a workflow, a run, a tool call or a model call."""

from __future__ import annotations

import asyncio
import sys
import threading
from contextvars import ContextVar
from typing import Any

import agents

from ...kit import INTEGRATIONS, UNKNOWN, Step, StepScope, Verdict, failure, values, verdict_of_exception

SDK = INTEGRATIONS["openai_agents"]
field = values.field

# The SDK makes its tasks and threads with a copy of the context, so this follows each run alone.
current: ContextVar[SdkCall | None] = ContextVar("truespan-openai-agents", default=None)

_TRIPWIRES = (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)


class SdkCall(StepScope):
    step: Step
    variable = current
    # The types of the SDK's own spans that show this call.
    span_types: tuple[str, ...] = ()
    _has_ended = False

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self._outer = current.get()
        self._thread = threading.get_ident()
        # The exception that was being handled as the call began, which says nothing of its end.
        self.in_flight = sys.exc_info()[1]

    def step_for(self, span_data: Any) -> Step | None:
        """The step that one of the SDK's own spans shows."""
        return self.step if span_data.type in self.span_types else None

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        """How the call is going to end, as far as is known when the SDK's span for it ends."""
        return None if error is None else verdict_of(error)

    def raised(self, error: BaseException) -> None:
        self.finish(verdict_of(error))

    def finish(self, verdict: Verdict) -> None:
        self.step.finish(verdict)

    def resume(self) -> None:
        super().resume()
        self._task = _task_id()

    def end(self, value: object, error: BaseException | None) -> None:
        """End the step as `unknown` if the garbage collector is closing a task whose loop is gone."""
        if self._has_ended or self._task == _task_id():
            return self.end_from_any_task(value, error)
        self._has_ended, self._outer, self.in_flight = True, None, None
        self.step.finish(UNKNOWN)

    def end_from_any_task(self, value: object, error: BaseException | None) -> None:
        if self._has_ended:
            return
        outer = self._outer
        self._has_ended, self._outer, self.in_flight = True, None, None
        super().end(value, error)
        # These two exceptions stop the event loop, so the calls that wait on it may never hear of them.
        stops_loop = isinstance(error, (KeyboardInterrupt, SystemExit))
        if stops_loop and outer and outer._thread == self._thread and outer._task is not None:
            outer.end_from_any_task(None, error)


def _task_id() -> int | None:
    try:
        return id(asyncio.current_task())
    except RuntimeError:  # no loop is running
        return None


def verdict_of(error: BaseException) -> Verdict:
    """The usual verdict for an exception, with what the SDK's own exceptions add to it."""
    verdict = verdict_of_exception(error)
    if isinstance(error, _TRIPWIRES):
        # The message names only the guardrail's class.
        guardrail = field(error, "guardrail") or field(field(error, "guardrail_result"), "guardrail")
        if callable(get_name := field(guardrail, "get_name")):
            verdict = verdict._replace(reason=failure(f"{error}: {get_name()}").reason)
    if field(error, "_agents_data_redacted") is True:
        # The SDK withholds this one's stack and causes, which quote the model's or the tool's data.
        verdict = verdict._replace(exception=None)
    return verdict
