"""An agent's run: whose it is, its answer or its pause, and a reader that leaves it."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from ...kit import INTERRUPTED, SUCCESS, Kind, Outcome, Reader, Step, pauses, run_attributes, values
from .hooks import PYDANTIC_AI, Hook, Run, current, is_a, verdict_of

# The block of `Agent.iter` that was last made here. Every run starts in one.
_entering: ContextVar[_Block | None] = ContextVar("truespan-pydantic-ai-block", default=None)


class RunHook(Hook):
    def __init__(self, step: Step | None, run_context: Any, options: dict[str, Any]) -> None:
        super().__init__(step, run_context, options)
        if (agent := self.step) is None:
            return
        # The framework copies this to the run's caller, and resets it there.
        current.set(Run(run_context.run_id, agent))
        if (block := _entering.get()) is not None and block.agent is None:
            block.agent = agent
        agent.task = run_context.prompt
        agent.describe(
            run_attributes(user_id=values.field(run_context, "user_id"), metadata=run_context.metadata)
        )
        if pause := pauses.resume(_pause_key(agent, run_context.messages)):
            pause.carry_into(agent)

    def returned(self, result: Any) -> None:
        if (agent := self.step) is None:
            return
        output = result.output
        if is_a(output, "DeferredToolRequests", "PendingModelResponse"):
            calls = [*output.approvals, *output.calls] if is_a(output, "DeferredToolRequests") else []
            pauses.note(agent, _pause_key(agent, result.all_messages()), (each.tool_name for each in calls))
            return agent.report(INTERRUPTED)
        agent.set_output(output)
        if output is None and agent.unanswered is None:
            agent.answered()  # the framework accepts None only where the output's type allows it
        agent.report(SUCCESS)  # the answer rule has seen more than the dialect can


def _pause_key(agent: Step, messages: Iterable[Any]) -> object:
    """A resume is given the paused run's messages, and the last reply names the run that asked for it."""
    run_ids = [each.run_id for each in messages if each.kind == "response"]
    return run_ids[-1] if run_ids and agent.kind is Kind.RUN else None


class _Block:
    """Sees how the block of `Agent.iter` is left. It adds no frame, since the agent's name comes from one."""

    agent: Step | None = None

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __aenter__(self) -> Any:
        _entering.set(self)
        return self._inner.__aenter__()

    def __aexit__(self, *raised: Any) -> Any:
        inner, self._inner = self._inner, None
        with PYDANTIC_AI.guard:
            if (agent := self.agent) is not None and isinstance(raised[1], GeneratorExit | None):
                agent.report(INTERRUPTED)  # a run that has its result still reports that
            elif agent is not None and is_a(raised[1], "UsageLimitExceeded"):
                agent.out_of_budget(raised[1])  # a capability may yet give a result in its place
        return inner.__aexit__(*raised)


def iterating(function: Any, _agent: object, args: Any, kwargs: Any) -> _Block:
    return _Block(function(*args, **kwargs))


class _EventsBlock(Reader):
    """`run_stream_events` runs the agent in a task, and cancels that when its block is left."""

    attaches = False

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self._inner = inner

    async def __aenter__(self) -> Any:
        self.resume()  # for the whole block, since some versions start the task only when it is first read
        try:
            return await self._inner.__aenter__()
        except BaseException:
            self.suspend()
            raise

    def __aexit__(self, *raised: Any) -> Any:
        with PYDANTIC_AI.guard:
            self.reader_left = raised[1] is None or verdict_of(raised[1]).outcome is not Outcome.CANCELLED
            self.suspend()
        inner, self._inner = self._inner, None
        return inner.__aexit__(*raised)


def streaming_events(function: Any, agent: Any, args: Any, kwargs: Any) -> _EventsBlock:
    """The method names an agent after a variable in its caller's frame, which would now be ours."""
    with PYDANTIC_AI.guard:
        if kwargs.get("infer_name", True) and agent.name is None:
            frame: Any = sys._getframe()
            while frame.f_back.f_globals.get("__name__", "").startswith("truespan."):
                frame = frame.f_back
            agent._infer_name(frame)
    return _EventsBlock(function(*args, **{**kwargs, "infer_name": False}))
