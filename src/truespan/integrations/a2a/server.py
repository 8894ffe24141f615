"""A server's executor works as a run in its caller's trace, and that run ends by the task's state."""

from __future__ import annotations

from typing import Any

import wrapt

from ...conventions.control_flow import verdict_of_exception
from ...core import guard
from ...core.outcomes import Kind, Outcome, Verdict
from ...runtime import pauses
from ...runtime.identity import run_attributes
from ...runtime.registry import INTEGRATIONS
from ...runtime.scopes import StepScope
from ...runtime.step import TrackedStep
from ...runtime.tracker import live
from ...turn.turn import Turn
from ...turn.watching import watch
from . import events, reports

# Set by `truespan.a2a.send_reports()`.
sends_reports = False


def trace_executor(handler: Any, _args: tuple[Any, ...], _kwargs: dict[str, Any]) -> None:
    registry = handler._active_task_registry
    if type(registry._agent_executor) is not _Executor:
        registry._agent_executor = _Executor(registry._agent_executor, handler._agent_card)


class _Executor(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, executor: Any, card: Any) -> None:
        super().__init__(executor)
        self._self_card = card

    async def execute(self, context: Any, queue: Any) -> Any:
        execute = self.__wrapped__.execute
        if (watching := _watch(context)) is None:
            return await execute(context, queue)
        with watching as turn:
            if (run := _begin(self._self_card, context, turn)) is None:
                return await execute(context, queue)
            return await run.wait(lambda: execute(context, _Queue(queue, run)))


class _Queue(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, queue: Any, run: _Run) -> None:
        super().__init__(queue)
        self._self_run = run

    async def enqueue_event(self, event: Any) -> Any:
        return await self.__wrapped__.enqueue_event(self._self_run.sends(event) or event)


class _Run(StepScope):
    step: TrackedStep
    _verdict: Verdict | None = None

    def __init__(self, step: TrackedStep, turn: Turn) -> None:
        super().__init__(step)
        self._turn = turn
        self._answer = events.Answer()

    @guard.Guard("reading an A2A event")
    def sends(self, event: Any) -> Any:
        """Hear an event. Returns the one to send in its place, if any."""
        if self._is_settled() or not hasattr(event, "DESCRIPTOR"):  # the server drops or refuses it
            return None
        self._answer.add(event)
        verdict = events.verdict_of(event)
        if verdict is not None or hasattr(event, "status"):
            self._verdict = verdict
        return verdict and sends_reports and reports.with_report(event, self._turn.steps, verdict)

    def returned(self, value: Any) -> None:
        self.step.set_output(self._answer.text)
        if self._verdict is not None and not self._is_settled():
            pauses.note(self.step, _pause_key(self.step.attribute(events.TASK_ID)))
        self.step.finish_now(self._verdict or events.NO_FINAL_STATE)

    def raised(self, error: BaseException) -> None:
        verdict = verdict_of_exception(error)
        if self._verdict is not None and not verdict.is_error:
            self.returned(None)  # the server stops an executor whose task has ended or been left paused
        else:
            self.step.finish(verdict)

    def _is_settled(self) -> bool:
        return self._verdict is not None and self._verdict.outcome is not Outcome.INTERRUPTED


@guard.Guard("joining a caller's trace")
def _watch(context: Any) -> Any:
    if not (sends_reports or INTEGRATIONS["a2a"].is_tracing()):
        return None
    state = context.call_context.state
    grpc = state.get("grpc_context")
    return watch(carrier=state.get("headers") or (grpc and grpc.invocation_metadata()) or {})


@guard.Guard("starting a step")
def _begin(card: Any, context: Any, turn: Turn) -> _Run:
    attributes = {**run_attributes(context.context_id), events.TASK_ID: context.task_id}
    question = context.get_user_input() or None
    # Only the link: the failures before a pause were in that pause's report.
    pause = pauses.resume(_pause_key(context.task_id))
    links = pause.links if pause else ()
    return _Run(live.start(Kind.RUN, card.name, None, attributes, question, links=links), turn)


def _pause_key(task_id: object) -> object:
    return "a2a server", task_id
