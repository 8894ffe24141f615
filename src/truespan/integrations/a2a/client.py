"""A client's requests, whatever the client. Each task is one delegation: sent, streamed or polled."""

from __future__ import annotations

from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...kit import (
    INTERRUPTED,
    Kind,
    Step,
    StepScope,
    Verdict,
    attr,
    context,
    pauses,
    services,
    values,
    verdict_of_exception,
)
from . import events, tasks
from .tasks import A2A


class Remote(NamedTuple):
    """The agent at the other end, as its card describes it."""

    name: str
    description: str | None
    url: str

    def attributes(self) -> dict[str, Any]:
        described: dict[str, Any] = {attr.AGENT_DESCRIPTION: self.description or None}
        try:
            parts = urlsplit(self.url if "//" in self.url else f"//{self.url}")  # gRPC's has no scheme
            return described | {attr.SERVER_ADDRESS: parts.hostname, attr.SERVER_PORT: parts.port}
        except ValueError:
            return described


class _Request(StepScope):
    _task: tasks.Task | None = None

    def __init__(self, remote: Remote, task_id: str) -> None:
        super().__init__(None)
        self._remote, self._task_id = remote, task_id
        self._start_ns, self._answer = A2A.now(), events.Answer()

    def _find_task(self) -> tasks.Task | None:
        return tasks.find(self._remote.name, self._task_id)

    def _start(
        self, question: str | None = None, *, detached: bool = False, proxies: list[Step] | None = None
    ) -> None:
        """Start a delegation, unless a framework's steps, the `proxies`, stand for the task already."""
        attributes = self._remote.attributes() | {attr.DETACHED: detached or None}
        pause = pauses.resume(self._pause_key())
        links = pause.links if pause else ()
        if proxies:
            step = proxies[0]
            step.describe(attributes)
            step.links += links
        else:
            name = self._remote.name
            step = A2A.start(
                Kind.DELEGATION, name, None, attributes, question, time_ns=self._start_ns, links=links
            )
        self.step, self._task = step, tasks.Task(step, proxies or [])
        self._name_task(self._task_id)

    def _pause_key(self) -> object:
        return ("a2a client", self._remote.name, self._task_id) if self._task_id else None

    def _name_task(self, task_id: str) -> None:
        self._task_id = task_id
        if task_id and self.step is not None and self._task is not None:
            self.step.describe({events.TASK_ID: task_id})
            tasks.remember(self._remote.name, task_id, self._task)

    def _is_open(self) -> bool:
        return self.step is not None and self._task is not None and self._task.step is self.step

    def _learn(self, verdict: Verdict, event: Any = None) -> None:
        """Apply the table in `tasks`. A delegation that was force-ended gets the outcome as a late result."""
        was_forced = self.step is not None and self.step.verdict is not None and self.step.verdict.forced
        if not (self._is_open() or was_forced):
            task = self._find_task()
            if not (verdict.failed if task is None else task.is_news(verdict)):
                return
            self._start()
        step, task = self.step, self._task
        assert step is not None and task is not None
        try:
            if event is not None:
                task.is_settled = verdict is not INTERRUPTED
                step.set_output(self._answer.text)
                if services.REPORT in event.metadata:
                    services.merge_report(str(event.metadata[services.REPORT]), step, verdict)
            if verdict is INTERRUPTED:
                pauses.note(step, self._pause_key())
        finally:
            task.end(step, verdict)


class Poll(_Request):
    """A request that only learns how a task stands."""

    def __init__(self, remote: Remote, task_id: str) -> None:
        super().__init__(remote, task_id)
        self._task = self._find_task()
        self.step = self._task.open_step() if self._task else None

    def returned(self, value: Any) -> None:
        if (verdict := events.verdict_of(value)) is not None:
            self._answer.add(value)
            self._learn(verdict, value)

    def raised(self, error: BaseException) -> None:
        """A failed poll ends the delegation only if the server has no such task, or no poll follows."""
        verdict = verdict_of_exception(error)
        if values.is_class(error, "a2a", "TaskNotFoundError"):
            self._learn(verdict)
        elif self.step is not None and self._task is not None and self._task.waits_for_poll:
            self.step.expect(verdict._replace(exception=None))


class Cancel(Poll):
    def raised(self, error: BaseException) -> None:
        """That a task could not be cancelled says nothing of how it ends."""


class Stream(_Request):
    """A request that reads a task's events."""

    # Whether the end of this request ends the delegation.
    _owns = False
    _is_streamed = True
    # A paused task, if that is the last state that came.
    _paused: Any = None

    def yielded(self, item: Any) -> None:
        if (which := item.WhichOneof("payload")) is not None:
            self._hear_event(getattr(item, which))

    def _hear_event(self, event: Any) -> None:
        """A final state ends the delegation at once, since a reader need not come back for more."""
        self._answer.add(event)
        if not self._task_id and not events.is_message(event):
            self._name_task(event.id if events.is_task(event) else event.task_id)
        verdict = events.verdict_of(event)
        if hasattr(event, "status"):
            # A stream may begin with the task as a reply found it, still paused, and then go on.
            self._paused = event if verdict is INTERRUPTED and events.is_task(event) else None
        if verdict is not None and not (event is self._paused and self._is_streamed):
            self._learn(verdict, event)

    def returned(self, value: Any) -> None:
        if value is not None:  # a client that does not stream returns its one event
            self._hear_event(value)
        if self._owns and self._is_open():
            self._learn(events.NO_FINAL_STATE if self._paused is None else INTERRUPTED, self._paused)

    def raised(self, error: BaseException) -> None:
        if self._owns and self._is_open():
            self._learn(verdict_of_exception(error))

    @A2A.guard
    def dropped(self) -> None:
        self.raised(GeneratorExit())


class Send(Stream):
    _owns = True

    def __init__(
        self,
        remote: Remote,
        task_id: str,
        question: str | None,
        *,
        is_polled: bool,
        is_streamed: bool = False,
    ) -> None:
        super().__init__(remote, task_id)
        self._is_polled, self._is_streamed = is_polled, is_streamed
        if (task := self._find_task()) and task.waits_for_poll and (step := task.open_step()):
            self._task, self.step, task.waits_for_poll = task, step, False  # more input for a running task
        else:
            inside = None if is_polled else context.current_step()
            self._start(question, detached=is_polled, proxies=inside.proxy_steps() if inside else None)

    def _hear_event(self, event: Any) -> None:
        super()._hear_event(event)
        if self._is_polled and self._owns and self._is_open() and self._task is not None:
            self._owns = False
            self._task.wait_for_poll()


class Subscribe(Stream, Poll):
    """Until its first event, it is only a poll."""

    _has_begun = False

    def _hear_event(self, event: Any) -> None:
        task = self._task
        if not self._has_begun:
            self._has_begun = True
            if task is None or (self.step is None and not task.is_settled):
                self._start()
                self._owns = True
            elif self.step is not None and task.waits_for_poll:
                self._owns, task.waits_for_poll = True, False
        super()._hear_event(event)

    def raised(self, error: BaseException) -> None:
        # These two say that the agent does not stream, or that the task has just ended, perhaps well.
        is_refusal = isinstance(error, NotImplementedError) or values.is_class(
            error, "a2a", "UnsupportedOperationError"
        )
        if self._has_begun:
            super().raised(error)
        elif not is_refusal:
            Poll.raised(self, error)

    def dropped(self) -> None:
        if self._has_begun:
            super().dropped()
