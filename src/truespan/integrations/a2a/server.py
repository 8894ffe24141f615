"""A server's executor works as a run in its caller's trace, and that run ends by the task's state."""

from __future__ import annotations

import copy
from typing import Any

import wrapt

from ...kit import (
    UNKNOWN,
    Kind,
    Outcome,
    Step,
    StepScope,
    Verdict,
    failure,
    pauses,
    run_attributes,
    services,
    verdict_of_exception,
)
from . import events
from .tasks import A2A

_REFUSED = "invalid_agent_response"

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
    step: Step
    _verdict: Verdict | None = None
    _has_sent_task = False

    def __init__(self, step: Step, turn: services.Turn, is_resumed: bool) -> None:
        super().__init__(step)
        self._turn, self._is_resumed = turn, is_resumed
        self._answer = events.Answer()

    @A2A.guard
    def sends(self, event: Any) -> Any:
        """Hear an event. Returns the one to send in its place, if any."""
        if self._is_settled() or not hasattr(event, "DESCRIPTOR"):  # the server drops or refuses it
            return None
        self._answer.add(event)
        verdict = self._refusal(event) or events.verdict_of(event)
        self._has_sent_task = True
        if verdict is not None or hasattr(event, "status"):
            self._verdict = verdict
        if verdict is None or not sends_reports:
            return None
        with_report = copy.deepcopy(event)
        with_report.metadata[services.REPORT] = services.report_of(self._turn, verdict)
        return with_report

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

    def _refusal(self, event: Any) -> Verdict | None:
        """Repeats the server's rules on the order of events, which it applies later and in another task."""
        if events.is_message(event):
            if self._has_sent_task:
                return failure("the executor sent a message after a task", _REFUSED)
            return UNKNOWN if self._is_resumed else None  # refused unless the server has unloaded the task
        if hasattr(event, "status") and not (
            events.is_task(event) or self._has_sent_task or self._is_resumed
        ):
            return failure("the executor sent a status before its task", _REFUSED)
        return None

    def _is_settled(self) -> bool:
        return self._verdict is not None and self._verdict.outcome is not Outcome.INTERRUPTED


@A2A.guard
def _watch(context: Any) -> Any:
    if not (sends_reports or A2A.is_tracing()):
        return None
    state = context.call_context.state
    grpc = state.get("grpc_context")
    return services.watch(carrier=state.get("headers") or (grpc and grpc.invocation_metadata()) or {})


@A2A.guard
def _begin(card: Any, context: Any, turn: services.Turn) -> _Run:
    attributes = {**run_attributes(context.context_id), events.TASK_ID: context.task_id}
    question = context.get_user_input() or None
    # Only the link: the failures before a pause were in that pause's report.
    pause = pauses.resume(_pause_key(context.task_id))
    links = pause.links if pause else ()
    return _Run(
        A2A.start(Kind.RUN, card.name, None, attributes, question, links=links),
        turn,
        context.current_task is not None,
    )


def _pause_key(task_id: object) -> object:
    return "a2a server", task_id
