"""A client's requests. Each task is one delegation, whether it is sent, streamed or polled."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import propagate

from ...conventions import attributes as attr
from ...conventions.control_flow import verdict_of_exception
from ...core import guard
from ...core.outcomes import INTERRUPTED, Kind, Verdict
from ...core.steps import Attributes
from ...runtime import observing, pauses
from ...runtime.registry import INTEGRATIONS
from ...runtime.scopes import StepScope, Wrapper, around_async_generator, around_coroutine
from ...runtime.step import TrackedStep
from ...runtime.tracker import live
from ...spans.step import Writes
from . import events, reports, tasks

_is_tracing = INTEGRATIONS["a2a"].is_tracing


class Poll(StepScope):
    """A request that only learns how a task stands. The other requests build on it."""

    _task: tasks.Task | None = None
    _task_id = ""
    # A framework's steps that already stand for the task. Ours then has no span, and tells them the outcome.
    _proxies: Sequence[TrackedStep] = ()

    def __init__(self) -> None:
        super().__init__(None)
        self._answer = events.Answer()

    @guard.Guard("starting a step")
    def begin(self, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepScope | None:
        request = args[0] if args else kwargs.get("request")
        if request is None or not _is_tracing():
            return None
        self._client, self._start_ns = client, live.now()
        self._prepare(request)
        return self

    def _prepare(self, request: Any) -> None:
        self._task_id = request.id
        self._task = self._find_task()
        self.step = self._task.open_step() if self._task else None

    def _find_task(self) -> tasks.Task | None:
        return tasks.find(self._client._card.name, self._task_id)

    def _start(self, more: Attributes, question: str | None = None) -> None:
        card = self._client._card
        attributes = {attr.AGENT_DESCRIPTION: card.description or None, **_address(self._client), **more}
        pause = pauses.resume(self._pause_key())
        links = pause.links if pause else ()
        if self._proxies:
            self._proxies[0].describe(attributes)
            self._proxies[0].links += links
            self.step = live.new_step(Kind.PLUMBING, card.name, self._proxies[-1], {}, self._start_ns)
            self.step.writes, self.step.is_counted = Writes.NEVER, False
            live.begin(self.step)
        else:
            self.step = live.start(
                Kind.DELEGATION, card.name, None, attributes, question, time_ns=self._start_ns, links=links
            )
        self._task = tasks.Task(self.step)
        self._name_task(self._task_id)

    def _pause_key(self) -> object:
        return ("a2a client", self._client._card.name, self._task_id) if self._task_id else None

    def _delegation(self) -> TrackedStep:
        assert self.step is not None
        return self._proxies[0] if self._proxies else self.step

    def _name_task(self, task_id: str) -> None:
        self._task_id = task_id
        if task_id and self.step is not None and self._task is not None:
            self._delegation().describe({events.TASK_ID: task_id})
            tasks.remember(self._client._card.name, task_id, self._task)

    def _learn(self, verdict: Verdict, event: Any = None) -> None:
        """Apply the table in `tasks`. A delegation that was force-ended gets the outcome as a late result."""
        if self.step is None or (self.step.verdict is not None and not self.step.verdict.forced):
            task = self._find_task()
            if not (verdict.failed if task is None else task.is_news(verdict)):
                return
            self._start({})
        assert self.step is not None and self._task is not None
        try:
            if event is not None:
                self._task.is_settled = verdict is not INTERRUPTED
                self._delegation().set_output(self._answer.text)
                reports.merge(event, self._delegation(), verdict)
            if verdict is INTERRUPTED:
                pauses.note(self._delegation(), self._pause_key())
        finally:
            for proxy in self._proxies:
                proxy.report(verdict)
            self.step.finish_now(verdict)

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


class _Stream(Poll):
    # Whether the end of this request ends the delegation.
    _owns = False
    # A paused task, if that is the last state that came.
    _paused: Any = None

    def yielded(self, item: Any) -> None:
        """A final state ends the delegation at once, since a reader need not come back for more."""
        if (which := item.WhichOneof("payload")) is None:
            return
        event = getattr(item, which)
        self._answer.add(event)
        if not self._task_id and not events.is_message(event):
            self._name_task(event.id if events.is_task(event) else event.task_id)
        verdict = events.verdict_of(event)
        if hasattr(event, "status"):
            # A stream may begin with the task as a reply found it, still paused, and then go on.
            self._paused = event if verdict is INTERRUPTED and events.is_task(event) else None
        if verdict is not None and not (event is self._paused and self._is_streamed()):
            self._learn(verdict, event)

    def returned(self, value: Any) -> None:
        if self._is_owned_and_open():
            self._learn(events.NO_FINAL_STATE if self._paused is None else INTERRUPTED, self._paused)

    def raised(self, error: BaseException) -> None:
        if self._is_owned_and_open():
            self._learn(verdict_of_exception(error))

    @guard.Guard("ending a step")
    def dropped(self) -> None:
        if self._is_owned_and_open():
            self._learn(INTERRUPTED)

    def _is_owned_and_open(self) -> bool:
        return self._owns and self.step is not None and self.step.verdict is None

    def _is_streamed(self) -> bool:
        return bool(self._client._config.streaming and self._client._card.capabilities.streaming)


class Send(_Stream):
    def _prepare(self, request: Any) -> None:
        returns_at_once = self._client._config.polling or request.configuration.return_immediately
        self._is_polled = returns_at_once and not self._is_streamed()
        self._task_id, self._owns = request.message.task_id, True
        if (task := self._find_task()) and task.waits_for_poll and (step := task.open_step()):
            self._task, self.step, task.waits_for_poll = task, step, False  # more input for a running task
        else:
            self._proxies = () if self._is_polled else observing.proxy_steps()
            self._start(
                {attr.DETACHED: self._is_polled or None}, events.text_of(request.message.parts) or None
            )

    def yielded(self, item: Any) -> None:
        super().yielded(item)
        if self._is_polled and self._is_owned_and_open() and self._task is not None:
            self._owns = False
            self._task.wait_for_poll()


class Subscribe(_Stream):
    _has_begun = False

    def yielded(self, item: Any) -> None:
        task = self._task
        if not self._has_begun:
            self._has_begun = True
            if task is None or (self.step is None and not task.is_settled):
                self._start({})
                self._owns = True
            elif self.step is not None and task.waits_for_poll:
                self._owns, task.waits_for_poll = True, False
        super().yielded(item)

    def raised(self, error: BaseException) -> None:
        from a2a.utils.errors import UnsupportedOperationError

        if self._has_begun:
            super().raised(error)
        # These two say that the agent does not stream, or that the task has just ended, perhaps well.
        elif not isinstance(error, (NotImplementedError, UnsupportedOperationError)):
            Poll.raised(self, error)


def streamed(sort: type[_Stream]) -> Wrapper:
    def wrapper(function: Any, client: Any, args: Any, kwargs: Any) -> Any:
        request = sort()
        stream = around_async_generator(request.begin)(function, client, args, kwargs)
        # The loop closes a dropped stream only later, and its reader may write the answer before that.
        weakref.finalize(stream, request.dropped).atexit = False
        return stream

    return wrapper


def awaited(sort: type[Poll]) -> Wrapper:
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
