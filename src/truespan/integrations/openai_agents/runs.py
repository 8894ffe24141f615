"""One call of the runner. Its starting agent is the run, and each agent handed to is a delegation in it."""

from __future__ import annotations

import asyncio
import sys
import weakref
from typing import Any

from agents import InputGuardrailTripwireTriggered, MaxTurnsExceeded, RunState, get_current_trace

from ...conventions import attributes as attr
from ...core import settings
from ...core.content import captured
from ...core.outcomes import INTERRUPTED, SUCCESS, Kind, Outcome, Verdict
from ...core.steps import Attributes
from ...core.values import field
from ...runtime.step import TrackedStep
from ...runtime.tracker import live
from . import items
from .scopes import Scope, current, verdict_of


class Run(Scope):
    def __init__(self, starting_agent: Any, input: Any, options: dict[str, Any]) -> None:
        state = input if isinstance(input, RunState) else None
        text = captured(items.summary(input)) if settings.current.capture_content and state is None else None
        attributes: Attributes = {attr.CONVERSATION_ID: _conversation_id(options, state)}
        self.step = live.start(None, field(starting_agent, "name"), None, attributes, text)
        # The agent whose turn it is.
        self.agent = self.step
        # The name, provider and captured prompt of the model call that the SDK is preparing.
        self.model: tuple[object, str | None] = (None, None)
        self.prompt: str | None = None
        # What the tools that failed since the last model call gave in place of a result.
        self.failed_outputs: list[tuple[object, Verdict]] = []

        caller = self.step.parent
        if caller is not None and caller.kind is Kind.TOOL and not caller.start_attributes.get(attr.TARGET):
            caller.end_attributes.setdefault(attr.TARGET, self.step.name)
        if (outer := current.get()) is not None and outer.awaited == field(starting_agent, "name"):
            outer.awaited = None
        resumed = field(field(state, "_current_agent"), "name")
        if resumed is not None and resumed != field(starting_agent, "name"):
            self.hand_off(resumed)

    def hand_off(self, target: str) -> None:
        self.end_delegation(SUCCESS)
        if self.step.verdict is None:  # a turn can outlive a run that a guardrail stopped
            self.agent = live.start(Kind.DELEGATION, target, self.step)

    def end_delegation(self, verdict: Verdict) -> None:
        agent, self.agent = self.agent, self.step
        if agent is not self.step:
            live.finish(agent, verdict)

    def returned(self, result: Any) -> None:
        if result.interruptions:
            self.finish(INTERRUPTED)
        else:
            for step in {self.step, self.agent}:
                step.set_output(result.final_output)
            self.finish(self._verdict_of_answer(result.final_output))

    def _verdict_of_answer(self, answer: object) -> Verdict:
        """`tool_use_behavior` can make a failed tool's output the answer. That agent did not recover."""
        for output, verdict in self.failed_outputs:
            if answer is output or (isinstance(answer, str) and answer == str(output)):
                verdict = verdict._replace(outcome=Outcome.ERROR)
                if (caller := self.outer) is not None and caller.step.kind is Kind.TOOL:
                    caller.handled = (answer, verdict)
                return verdict
        return SUCCESS

    def finish(self, verdict: Verdict) -> None:
        self.failed_outputs.clear()
        self.end_delegation(verdict)
        super().finish(verdict)


# The tasks of the streamed runs that their application stopped on purpose.
_stopped: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()


def stream_cancelled(result: Any, mode: str = "immediate") -> None:
    """A `cancel()` made while an exception is handled passes on a timeout or a cancellation."""
    cause = sys.exc_info()[1]
    task = result.run_loop_task
    if task is not None and result._cancel_mode != "immediate":
        if mode != "immediate" or cause is None or isinstance(cause, GeneratorExit):
            _stopped.add(task)
        else:
            _stopped.discard(task)


class StreamedRun(Run):
    """The loop behind a stream. It often ends quietly and leaves the raising to the stream's reader."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._result = options["streamed_result"]
        input = options["run_state" if options["is_resumed_state"] else "starting_input"]
        super().__init__(options["starting_agent"], input, options)

    def returned(self, _: object) -> None:
        result = self._result
        if (error := _error_for_reader(result)) is not None:
            self.finish(verdict_of(error))
        elif result._cancel_mode == "none" or result.final_output is not None:
            super().returned(result)
        else:
            self.raised(asyncio.CancelledError())

    def raised(self, error: BaseException) -> None:
        if not isinstance(error, asyncio.CancelledError):
            self.finish(verdict_of(error))
        elif (cause := _error_for_reader(self._result)) is not None:
            self.finish(verdict_of(cause))
        else:
            self.finish(INTERRUPTED if self._result.run_loop_task in _stopped else verdict_of(error))

    def finish(self, verdict: Verdict) -> None:
        self._result = None  # a task that a tool left behind keeps this scope
        super().finish(verdict)


def _error_for_reader(result: Any) -> BaseException | None:
    """What `stream_events` is going to raise. The SDK's own check has side effects."""
    guardrails = result._input_guardrails_task
    if guardrails is not None and guardrails.done() and not guardrails.cancelled() and guardrails.exception():
        return guardrails.exception()  # type: ignore[no-any-return]
    if (tripped := result._triggered_input_guardrail_result) is not None:
        return InputGuardrailTripwireTriggered(tripped)
    if result._stored_exception is not None:
        return result._stored_exception  # type: ignore[no-any-return]
    if result.max_turns is not None and result.current_turn > result.max_turns:
        return MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded")
    return None


def error_handled(answer: object, *, error: BaseException, **_: object) -> None:
    """An error handler that answers in an agent's place rescues the run, but not the agent handed to."""
    run = current.get()
    if answer is not None and isinstance(run, Run):
        run.end_delegation(verdict_of(error))


def _conversation_id(options: dict[str, Any], state: object) -> object:
    own = (
        options.get("conversation_id")
        or field(state, "_conversation_id")
        or field(options.get("session"), "session_id")
    )
    if own or current.get() is not None:  # an inner run shares its caller's group, and inherits its id
        return own or None
    return field(options.get("run_config"), "group_id") or field(get_current_trace(), "group_id")


def acting_agent() -> TrackedStep | None:
    """The step of the agent for which the SDK is working here."""
    run = current.get()
    return run.agent if isinstance(run, Run) else None
