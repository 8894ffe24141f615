"""The tasks that this process has sent or heard of. One task can take many requests.

| A request learns an outcome, and the task's delegation | Then                                  |
|--------------------------------------------------------|---------------------------------------|
| is open                                                | it ends so                            |
| has ended with the task's final state                  | nothing                               |
| has ended otherwise: paused, lost, or left running     | a new one, if the outcome is news     |
| never was here                                         | a new one, if the task failed         |
"""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

from ...kit import INTEGRATIONS, UNKNOWN, Step, Verdict, attr, call_weakly, context

A2A = INTEGRATIONS["a2a"]

_REMEMBERED = 10_000
# A delegation that waits for a poll ends with its run, or after about this long with no poll.
_IDLE_SECONDS = 600.0

_tasks: OrderedDict[tuple[str, str], Task] = OrderedDict()


def find(agent: str, task_id: str) -> Task | None:
    return _tasks.get((agent, task_id))


def remember(agent: str, task_id: str, task: Task) -> None:
    _tasks[agent, task_id] = task
    if len(_tasks) > _REMEMBERED:
        _tasks.popitem(last=False)


class Task:
    """A task's latest delegation. It listens to that step, and to the run that it is polled in."""

    # Whether the delegation ended with a state that the task never leaves.
    is_settled = False
    # Whether no request is reading the task's events, so that only a poll can end the delegation.
    waits_for_poll = False
    _ending: tuple[object, object] | None = None
    _was_polled = False
    _run: Step | None = None

    def __init__(self, step: Step, proxies: list[Step]) -> None:
        self.step: Step | None = step
        # A framework's steps that stand for the task. They end with their own spans.
        self._proxies = proxies
        step.listeners += (self,)

    def open_step(self) -> Step | None:
        """The delegation, for a request to go on with. Another turn needs a delegation of its own."""
        step = self.step
        if step is None or step.verdict is not None:
            return None
        if self.waits_for_poll:
            if context.is_in_another_turn(step):
                self._stop_waiting()
                return None
            self._was_polled = True
            step.expect(None)
            if step.parent is None or step.parent.verdict is None:
                # The step that sent the task waits for it. A later tool that asks only looks in on it.
                step.detached = False
                step.describe({attr.DETACHED: False})
        return step

    def end(self, step: Step, verdict: Verdict) -> None:
        if not self._proxies:
            return step.finish_now(verdict)
        for proxy in self._proxies:
            proxy.report(verdict)
        self._forget_step(verdict)

    def is_news(self, verdict: Verdict) -> bool:
        return not self.is_settled and self._ending != (verdict.outcome, verdict.error_type)

    def wait_for_poll(self) -> None:
        self.waits_for_poll = True
        run, above = None, self.step and self.step.holder
        while above is not None:
            run, above = above if above.agent() is above else run, above.holder
        if run is not None and self._run is None:
            self._run = run
            run.listeners += (self,)
        call_weakly(_IDLE_SECONDS, self._check_idle)

    def started(self, step: Any) -> None:
        pass

    def ended(self, step: Any) -> None:
        verdict = step.verdict
        if step is self.step:
            self._forget_step(verdict)
        else:
            self._stop_waiting()

    def late(self, step: Any, verdict: Verdict, time_ns: int) -> None:
        pass

    def _forget_step(self, verdict: Verdict) -> None:
        self.step, self._proxies, self._ending = None, [], (verdict.outcome, verdict.error_type)
        if (run := self._run) is not None:
            run.listeners, self._run = tuple(each for each in run.listeners if each is not self), None

    def _check_idle(self) -> None:
        if self._was_polled:
            self._was_polled = False
            call_weakly(_IDLE_SECONDS, self._check_idle)
        else:
            self._stop_waiting()

    def _stop_waiting(self) -> None:
        if self.waits_for_poll and (step := self.step) is not None:
            step.settle()  # as the last poll failed, if it did
            step.finish(UNKNOWN)
