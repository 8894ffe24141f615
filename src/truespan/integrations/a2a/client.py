"""A client's requests. Each task is one delegation, whether it is sent, streamed or polled."""

from __future__ import annotations

import weakref
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import propagate

from ...conventions import attributes as attr
from ...conventions.control_flow import verdict_of_exception
from ...core import guard
from ...core.content import captured
from ...core.outcomes import INTERRUPTED, Kind, Verdict
from ...core.steps import Attributes
from ...runtime.registry import INTEGRATIONS
from ...runtime.scopes import StepScope, Wrapper, around_async_generator, around_coroutine
from ...runtime.tracker import live
from . import events, reports, tasks

_is_tracing = INTEGRATIONS["a2a"].is_tracing


class _Request(StepScope):
    """One call of a client's method."""

    _task: tasks.Task | None = None
    _task_id = ""
    # Whether the end of this request ends the delegation.
    _owns = False
    # The verdict if it ends with no final state. None leaves the delegation open for polls.
    _unfinished: Verdict | None = events.NO_FINAL_STATE

    def __init__(self) -> None:
        super().__init__(None)
        self._answer = events.Answer()

    @guard.Guard("starting a step")
    def begin(self, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepScope | None:
        if not _is_tracing() or not (request := args[0] if args else kwargs.get("request")):
            return None
        self._client, self._start_ns = client, live.now()
        self._prepare(request)
        return self

    def _prepare(self, request: Any) -> None:
        self._task_id = request.id
        self._task = tasks.find(request.id)
        self.step = self._task.open_step() if self._task else None

    def _start(self, more: Attributes, question: str | None = None) -> tasks.Task:
        card = self._client._card
        attributes = {attr.AGENT_DESCRIPTION: card.description or None, **_address(self._client), **more}
        self.step = live.start(
            Kind.DELEGATION, card.name, None, attributes, captured(question), time_ns=self._start_ns
        )
        self._task = tasks.Task(self.step)
        if self._task_id:
            self._name_task(self._task_id)
        return self._task

    def _name_task(self, task_id: str) -> None:
        self._task_id = task_id
        if self.step is not None and self._task is not None:
            self.step.describe({events.TASK_ID: task_id})
            tasks.remember(task_id, self._task)

    def _learn(self, verdict: Verdict, event: Any = None) -> None:
        """Apply the table in `tasks`."""
        task = self._task = tasks.find(self._task_id) or self._task
        ending = self.step.verdict if self.step else None
        if self.step is None or (ending is not None and not ending.forced):
            if not (verdict.failed if task is None else task.is_news(verdict)):
                return
            task = self._start({})
        assert self.step is not None
        assert task is not None
        try:
            if event is not None:
                task.is_settled = verdict is not INTERRUPTED
                self.step.set_output(self._answer.text)
                reports.merge(event, self.step, verdict)
        finally:
            self.step.finish_now(verdict)

    def yielded(self, item: Any) -> None:
        """A final state ends the delegation at once, since a reader need not come back for more."""
        if (which := item.WhichOneof("payload")) is None:
            return
        event = getattr(item, which)
        self._answer.add(event)
        if not self._task_id and not events.is_message(event):
            self._name_task(event.id if events.is_task(event) else event.task_id)
        verdict = events.verdict_of(event)
        if verdict is INTERRUPTED and self._may_repeat_pause(event):
            self._unfinished = verdict
        elif verdict is not None:
            self._learn(verdict, event)
        elif self._unfinished is INTERRUPTED and hasattr(event, "status"):
            self._unfinished = events.NO_FINAL_STATE
        elif self._unfinished is None and self._owns and self._task is not None:
            self._owns = False
            self._task.wait_for_poll()

    def _may_repeat_pause(self, event: Any) -> bool:
        return False

    def returned(self, value: Any) -> None:
        if self._owns and self.step is not None and self.step.verdict is None:
            self.step.finish(self._unfinished or events.NO_FINAL_STATE)

    def raised(self, error: BaseException) -> None:
        if self._owns and self.step is not None and self.step.verdict is None:
            self.step.raised(error)


class Send(_Request):
    def _prepare(self, request: Any) -> None:
        config = self._client._config
        self._is_streamed = config.streaming and self._client._card.capabilities.streaming
        is_polled = not self._is_streamed and (config.polling or request.configuration.return_immediately)
        if is_polled:
            self._unfinished = None
        self._task_id, self._owns = request.message.task_id, True
        question = events.text_of(request.message.parts) or None
        if (task := tasks.find(self._task_id)) and task.waits_for_poll and (step := task.open_step()):
            self._task, self.step, task.waits_for_poll = task, step, False  # more input for a running task
        else:
            self._start({attr.DETACHED: is_polled or None}, question)

    def _may_repeat_pause(self, event: Any) -> bool:
        """An executor may begin its stream with the task as the reply found it: still paused."""
        return self._is_streamed and events.is_task(event)


class Subscribe(_Request):
    def _prepare(self, request: Any) -> None:
        super()._prepare(request)
        task = self._task
        if task is None or (self.step is None and not task.is_settled):
            task, self._owns = self._start({}), True
        elif self.step is not None and task.waits_for_poll:
            self._owns, task.waits_for_poll = True, False


class Poll(_Request):
    def returned(self, value: Any) -> None:
        if (verdict := events.verdict_of(value)) is not None:
            self._answer.add(value)
            self._learn(verdict, value)

    def raised(self, error: BaseException) -> None:
        if self.step is None:
            if (verdict := verdict_of_exception(error)).is_error:
                self._learn(verdict)
        elif self._task is not None and self._task.waits_for_poll:
            self.step.raised(error)


class Cancel(Poll):
    def raised(self, error: BaseException) -> None:
        """That a task could not be cancelled says nothing of how it ends."""


def streamed(sort: type[_Request]) -> Wrapper:
    def wrapper(function: Any, client: Any, args: Any, kwargs: Any) -> Any:
        request = sort()
        stream = around_async_generator(request.begin)(function, client, args, kwargs)
        # The loop closes a dropped stream only later, and its reader may write the answer before that.
        weakref.finalize(stream, request.end, None, GeneratorExit()).atexit = False
        return stream

    return wrapper


def awaited(sort: type[_Request]) -> Wrapper:
    return around_coroutine(lambda *call: sort().begin(*call))


def send_context(_client: Any, _args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    from a2a.client import ClientCallContext

    fields: dict[str, str] = {}
    if _is_tracing():
        with guard.Guard("the propagator", guard.foreign_error):
            propagate.inject(fields)
    if fields:
        context = kwargs["context"] or ClientCallContext()
        headers = {k: v for k, v in (context.service_parameters or {}).items() if k.lower() not in fields}
        kwargs["context"] = context.model_copy(update={"service_parameters": headers | fields})


def _address(client: Any) -> Attributes:
    try:
        url = (client._interface or client._card.supported_interfaces[0]).url
        parts = urlsplit(url if "//" in url else f"//{url}")  # gRPC's has no scheme
        return {attr.SERVER_ADDRESS: parts.hostname, attr.SERVER_PORT: parts.port}
    except (IndexError, ValueError):
        return {}
