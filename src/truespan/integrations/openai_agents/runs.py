"""One call of the runner. Its starting agent is the run, and each agent handed to is a delegation in it."""

from __future__ import annotations

import asyncio
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from agents import InputGuardrailTripwireTriggered, MaxTurnsExceeded, RunState, get_current_trace

from ...kit import INTERRUPTED, SUCCESS, Kind, Outcome, Step, Verdict, attr, pauses, run_attributes, values
from . import items, peers
from .calls import SDK, SdkCall, current, field, verdict_of
from .workflows import Workflow, identity


class Run(SdkCall):
    # Why the acting agent would have no answer if the run returned now.
    no_answer: Verdict | None = None
    # Whether a call waits for approval, and whether an error handler has supplied the answer.
    is_paused = is_rescued = False
    # Whether `tool_use_behavior` has made a tool's output the answer.
    stops_at_tool = False
    # The type of the SDK's span that covers the whole run.
    _lasting = "trace"

    def __init__(self, starting_agent: Any, input: Any, options: dict[str, Any]) -> None:
        state = input if values.is_a(input, RunState) else None
        question = input if state is None else field(state, "_original_input")
        name = field(starting_agent, "name")
        outer = current.get()
        self._is_outermost = outer is None or isinstance(outer, Workflow)
        self._workflow = outer if isinstance(outer, Workflow) and outer.step.verdict is None else None
        self._hands_off = bool(field(starting_agent, "handoffs"))
        self._outside = SDK.here()
        self._has_peer = peers.hear_of(get_current_trace(), options.get("run_config"))
        self.model_name = _model_name(starting_agent)
        # By call id, the tool calls that have failed since the last model call.
        self.failed_calls: dict[object, Verdict] = {}
        self.failed_hosted_tools: set[object] = set()

        waiting = field(field(state, "_current_step"), "interruptions")
        pause = pauses.resume(_pause_key(name, waiting)) if waiting and self._is_outermost else None
        attributes = _whose(options, state, self._is_outermost) | _described(starting_agent)
        links = pause.links if pause else ()
        # A stream can begin after the block that made it has been left.
        kind = Kind.RUN if isinstance(outer, Workflow) and self._workflow is None else None
        super().__init__(
            SDK.start(
                kind, name, None, attributes, items.summary(question), beside=self._has_peer, links=links
            )
        )
        self._name = self._acting_name = name
        self.step.is_loop = True
        # The agent whose turn it is.
        self.agent = self.step
        if self._workflow is not None:
            self._workflow.pause = None
        if pause:
            pause.carry_into((self._workflow or self).step)
        resumed = field(state, "_current_agent")
        if resumed is not None and resumed.name != name:
            self.hand_off(resumed)

    def start(
        self, kind: Kind, name: object, attributes: dict[str, Any], input: object, *, here: bool = True
    ) -> Step:
        """A step of the acting agent. If not `here`, it stays out of the step that is current."""
        at = None if here else self._outside
        return SDK.start(kind, name, self.agent, attributes, input, at=at, beside=self._has_peer)

    def hand_off(self, agent: Any) -> None:
        self.agent.answered()
        self.end_delegation(SUCCESS)
        if self.step.verdict is None:  # a turn can outlive a run that a guardrail stopped
            self.agent = self.start(
                Kind.DELEGATION, agent.name, _described(agent), self.step.task, here=False
            )
            self.agent.is_loop, self.no_answer = True, None
            self._acting_name, self.model_name = agent.name, _model_name(agent)

    def end_delegation(self, verdict: Verdict) -> None:
        agent, self.agent = self.agent, self.step
        if agent is not self.step:
            agent.finish(verdict)

    def rescue(self, error: BaseException) -> None:
        """An error handler's answer rescues the run, but not the agent that it was handed to."""
        self.end_delegation(verdict_of(error))
        self.no_answer, self.is_rescued = None, True

    def step_for(self, span_data: Any) -> Step | None:
        if span_data.type == "agent":
            return self.agent if span_data.name == self._acting_name else None
        # The starting agent's span ends at a hand-off, so the run needs a span that lasts.
        if span_data.type == "task" and self._hands_off and not self.step.borrowed.spans:
            self._lasting = "task"
        return self.step if span_data.type == self._lasting else None

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        if error is not None:
            return verdict_of(error)
        return INTERRUPTED if self.is_paused else self.no_answer or (SUCCESS if self.is_rescued else None)

    def returned(self, result: Any) -> None:
        if field(result, "checkpoint_reason"):  # the model's adapter has paused the run
            if self._workflow is not None:
                self._workflow.pause = None, []
            return self.finish(INTERRUPTED)
        if result.interruptions:
            if self._is_outermost:
                names = [call.name for call in result.interruptions]
                key = _pause_key(self._name, result.interruptions)
                if self._workflow is None:
                    pauses.note(self.step, key, names)
                else:
                    self._workflow.pause = key, names
            elif (tool := self.step.owner()) is not None:
                tool.waits_for_person = True
            return self.finish(INTERRUPTED)
        for step in {self.step, self.agent}:
            step.set_output(result.final_output)
            # Only the loop's own model calls count here. A guardrail or a session may have made others.
            if self.no_answer is not None:
                step.gave_up(self.no_answer)
            elif self.is_rescued or self.stops_at_tool:
                step.answered()
        self.finish(SUCCESS)

    def finish(self, verdict: Verdict) -> None:
        self.end_delegation(verdict)
        super().finish(verdict)


# The tasks of the streamed runs that their application stopped on purpose.
_stopped: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()


def stream_cancelled(result: Any, args: Any, kwargs: Any) -> None:
    """A `cancel()` made while an exception is handled passes on a timeout or a cancellation."""
    mode = args[0] if args else kwargs.get("mode", "immediate")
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

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        return self._cut_short(error) or super().predicted_verdict(span_data, None)

    def returned(self, _: object) -> None:
        if (verdict := self._cut_short(None)) is None:
            super().returned(self._result)
        else:
            self.finish(verdict)

    def raised(self, error: BaseException) -> None:
        self.finish(self._cut_short(error) or verdict_of(error))

    def _cut_short(self, error: BaseException | None) -> Verdict | None:
        result = self._result
        if error is not None and not isinstance(error, asyncio.CancelledError):
            return verdict_of(error)
        if (cause := _error_for_reader(result)) is not None:
            return verdict_of(cause)
        if error is None and (result._cancel_mode == "none" or result.final_output is not None):
            return None
        stopped = result.run_loop_task in _stopped
        return INTERRUPTED if stopped else verdict_of(error or asyncio.CancelledError())

    def finish(self, verdict: Verdict) -> None:
        self._result = None  # a task that a tool left behind keeps this call
        tool = self.step.owner()
        if verdict.outcome is Outcome.CANCELLED and tool is not None and tool.kind is Kind.TOOL:
            tool.gave_up(verdict)  # the stream just ends, and its reader gets no exception
        super().finish(verdict)


def _error_for_reader(result: Any) -> BaseException | None:
    """What `stream_events` is going to raise. The SDK's own check has side effects."""
    guardrails = result._input_guardrails_task
    if guardrails is not None and guardrails.done() and not guardrails.cancelled() and guardrails.exception():
        return guardrails.exception()  # type: ignore[no-any-return]
    if (tripped := field(result, "_triggered_input_guardrail_result")) is not None:
        return InputGuardrailTripwireTriggered(tripped)
    if result._stored_exception is not None:
        return result._stored_exception  # type: ignore[no-any-return]
    if result.max_turns is not None and result.current_turn > result.max_turns:
        return MaxTurnsExceeded(f"Max turns ({result.max_turns}) exceeded")
    return None


def current_run() -> Run | None:
    run = current.get()
    return run if isinstance(run, Run) else None


def tools_checked(decision: Any, _: object, args: Any, _kwargs: object) -> None:
    """`tool_use_behavior` can make a failed tool's output the answer. That agent did not recover."""
    if decision.is_final_output and (run := current_run()) is not None:
        answer, run.stops_at_tool = decision.final_output, True
        for result in args[1]:
            if answer is result.output or (
                values.is_a(answer, str) and values.is_word(result.output, answer)
            ):
                call_id = field(field(result.run_item, "raw_item"), "call_id")
                run.no_answer = run.failed_calls.get(call_id)
                return


def _model_name(agent: object) -> str | None:
    name = field(agent, "model")
    return name if isinstance(name, str) else None


def _described(agent: object) -> dict[str, Any]:
    return {attr.AGENT_DESCRIPTION: field(agent, "handoff_description") or None}


def _pause_key(name: object, waiting: Iterable[Any]) -> object:
    """Some models number their calls from one, so the ids alone do not tell two pauses apart."""
    return "openai_agents", name, frozenset((call.call_id, hash(call.arguments)) for call in waiting)


def _whose(options: dict[str, Any], state: object, is_outermost: bool) -> dict[str, Any]:
    conversation = (
        options.get("conversation_id")
        or field(state, "_conversation_id")
        or field(options.get("session"), "session_id")
    )
    if not is_outermost:  # an inner run shares its caller's group and metadata
        return run_attributes(conversation or None)
    config, trace = options.get("run_config"), get_current_trace()
    metadata = {**(field(trace, "metadata") or {}), **(field(config, "trace_metadata") or {})}
    return identity(conversation or field(config, "group_id") or field(trace, "group_id"), metadata)
