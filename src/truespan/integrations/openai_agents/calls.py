"""A call into the SDK that is a step: a run, a tool call or a model call."""

from __future__ import annotations

import sys
import threading
from contextvars import ContextVar
from typing import Any

import agents

from ...conventions.control_flow import verdict_of_exception
from ...core.outcomes import UNKNOWN, Verdict
from ...core.reasons import reason_from
from ...core.values import field
from ...runtime import ambient
from ...runtime.scopes import StepScope
from ...runtime.step import TrackedStep

# The SDK makes its tasks and threads with a copy of the context, so this follows each run alone.
current: ContextVar[SdkCall | None] = ContextVar("truespan-openai-agents", default=None)

_TRIPWIRES = (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)


class SdkCall(StepScope):
    step: TrackedStep
    variable = current
    # The types of the SDK's own spans that show this call.
    span_types: tuple[str, ...] = ()
    _has_ended = False

    def __init__(self, step: TrackedStep) -> None:
        super().__init__(step)
        self.outer = current.get()
        self._thread = threading.get_ident()
        # The exception that was being handled as the call began, which says nothing of its end.
        self.in_flight = sys.exc_info()[1]

    def step_for(self, span_data: Any) -> TrackedStep | None:
        """The step that one of the SDK's own spans shows."""
        return self.step if span_data.type in self.span_types else None

    def foreseen(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        """How the call is going to end, as far as is known when the SDK's span for it ends."""
        return None if error is None else verdict_of(error)

    def raised(self, error: BaseException) -> None:
        self.finish(verdict_of(error))

    def finish(self, verdict: Verdict) -> None:
        self.step.finish(verdict)

    def resume(self) -> None:
        super().resume()
        self._task = ambient.task_id()

    def end(self, value: object, error: BaseException | None) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        outer, self.outer, self.in_flight = self.outer, None, None
        if ambient.task_id() != self._task:
            # The garbage collector is closing a task whose loop is gone. What that raises says nothing.
            return self.step.finish(UNKNOWN)
        super().end(value, error)
        # These two exceptions stop the event loop, so the calls that wait on it may never hear of them.
        stops_loop = isinstance(error, (KeyboardInterrupt, SystemExit))
        if stops_loop and outer and outer._thread == self._thread and outer._task is not None:
            outer._task = self._task
            outer.end(None, error)


def verdict_of(error: BaseException) -> Verdict:
    """The usual verdict for an exception, with what the SDK's own exceptions add to it."""
    verdict = verdict_of_exception(error)
    if isinstance(error, _TRIPWIRES):
        # The message names only the guardrail's class.
        guardrail = field(error, "guardrail") or field(field(error, "guardrail_result"), "guardrail")
        if callable(get_name := field(guardrail, "get_name")):
            verdict = verdict._replace(reason=reason_from(f"{error}: {get_name()}"))
    if field(error, "_agents_data_redacted") is True:
        # The SDK withholds this one's stack and causes, which quote the model's or the tool's data.
        verdict = verdict._replace(exception=None)
    return verdict
