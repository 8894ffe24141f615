"""How an ADK run or agent ended, read from its events.

ADK closes an agent's generator when the agent has handed over, when the reader leaves, and when a
cancellation falls between two events. The span looks the same each time.

| Its events stop, and                                         | It is         |
|--------------------------------------------------------------|---------------|
| a call still waits for a person                              | `interrupted` |
| the last was its answer, a transfer or a task for another    | done          |
| a sibling escalated, or its live session was closed          | `interrupted` |
| the abort signal is set, or its task is being cancelled      | `cancelled`   |
| it was closed for any other reason                           | `interrupted` |
"""

from __future__ import annotations

import asyncio
import contextvars
import sys
from typing import Any

from ...kit import (
    INTEGRATIONS,
    INTERRUPTED,
    SUCCESS,
    UNKNOWN,
    Kind,
    Outcome,
    Reader,
    Step,
    StepScope,
    Verdict,
    attr,
    cancelled,
    context,
    error_types,
    failure,
    pauses,
    run_attributes,
    values,
    verdict_of_exception,
)

ADK = INTEGRATIONS["adk"]

# The innermost run or agent.
current: contextvars.ContextVar[EventScope | None] = contextvars.ContextVar("truespan-adk", default=None)


class EventScope(StepScope):
    """Reads the events of a run or an agent. Its span starts and ends inside the generator."""

    variable = current
    # ADK's invocation context, once the span has started.
    invocation: Any = None
    # The last event that has content or an error. For an agent with a model, the last of its own.
    last_event: Any = None
    # Whether the last event asks this agent to stop its members.
    is_stopping = False

    def __init__(self, agent: Any) -> None:
        super().__init__(None)
        self.agent = agent
        self.has_model = hasattr(type(agent), "canonical_model")
        outer = current.get()
        self.outer: EventScope | None = outer if outer is None or outer.step is not None else outer.outer
        # The names of the tools that wait for a person, by the id of the request.
        self.waiting: dict[str, str] = {}
        # The latest agent directly inside this step, and inside each of its running tools.
        self.inner: dict[Step | None, Step] = {}

    def bind(self, step: Step, invocation: Any) -> None:
        self.step, self.invocation, step.review = step, invocation, self.review
        if self.outer is not None and self.outer.step is not None:
            owner = step.owner()
            self.outer.inner[owner if owner is not None and owner.kind is Kind.TOOL else None] = step
            # An `AgentTool` makes up a session for each call.
            step.describe(run_attributes(self.outer.step.attribute(attr.CONVERSATION_ID)))
        else:
            metadata = invocation.run_config and invocation.run_config.custom_metadata
            step.describe(run_attributes(invocation.session.id, invocation.user_id, metadata=metadata))

    def returned(self, value: Any) -> None:
        """The span's end has ended the step."""

    def raised(self, error: BaseException) -> None:
        """The span's end has ended the step."""

    def yielded(self, event: Any) -> None:
        if self.step is None:
            return
        for call in event.get_function_calls() if event.long_running_tool_ids else ():
            if call.id in event.long_running_tool_ids:
                asked = (call.args or {}).get("originalFunctionCall")
                self.waiting[call.id] = asked.get("name", call.name) if isinstance(asked, dict) else call.name
        for response in event.get_function_responses() if self.waiting else ():
            self.waiting.pop(response.id, None)
        self.read(self.step, event)
        # Readers commonly write their answer at the final response, and never come back for the end.
        is_final = self.has_model and event.is_final_response()
        self.step.expect(self.verdict_at(self.step, event) if is_final else None)

    def read(self, step: Step, event: Any) -> None:
        if event.content or event.error_code or event.error_message:
            self.last_event = event

    def verdict_at(self, step: Step, final_response: Any) -> Verdict | None:
        if self.waiting:
            return INTERRUPTED
        last = self.inner.get(None)
        return last.expected[0] if last is not None and last.expected else None

    def review(self, verdict: Verdict) -> Verdict:
        """The step's verdict, given that of its span."""
        step = self.step
        assert step is not None
        if verdict.is_error and (passing := sys.exc_info()[1]) is not None:
            # Older versions raise a member's failure in a group, and the orderly end of a live session.
            if hasattr(passing, "exceptions"):
                return verdict_of_exception(passing)
            if self.invocation.live_request_queue and values.is_class(
                passing, "websockets", "ConnectionClosedOK"
            ):
                return INTERRUPTED
        is_cancelled = verdict.outcome is Outcome.CANCELLED
        is_closed = verdict == INTERRUPTED or (is_cancelled and step.reported is None and self.was_let_go())
        if verdict.failed and not is_closed:
            return verdict
        if self.waiting:
            pauses.note(step, self.pause_key(), self.waiting.values())
            return INTERRUPTED
        if self.is_done(step):
            return SUCCESS
        if getattr(self.invocation, "is_aborted", False):
            return cancelled("the run was aborted")
        return self.cut_off() if is_closed else verdict

    def was_let_go(self) -> bool:
        """Whether a cancellation is only the way in which ADK stops this step on purpose."""
        raise NotImplementedError

    def is_done(self, step: Step) -> bool:
        raise NotImplementedError

    def pause_key(self) -> tuple[str, ...] | None:
        return None

    def cut_off(self) -> Verdict:
        return INTERRUPTED


class AgentScope(EventScope):
    # The failure of a tool whose result is the agent's answer.
    final_failure: Verdict | None = None
    # LiteLLM's stop reason for the reply that is being read.
    native_reason: str | None = None
    _code: Step | None = None

    def __init__(self, agent: Any, *_: object) -> None:
        super().__init__(agent)
        self.failed_toolsets: set[int] = set()

    def read(self, step: Step, event: Any) -> None:
        is_own = event.author == self.agent.name
        if is_own or not self.has_model:
            super().read(step, event)
        self.is_stopping = bool(event.actions.escalate) and values.is_class(
            self.agent, "google", "ParallelAgent"
        )
        for part in parts_of(event.content) if is_own and self.has_model and not event.partial else ():
            self._follow_code(step, part)

    def verdict_at(self, step: Step, final_response: Any) -> Verdict | None:
        if self.waiting or final_response.author != self.agent.name:
            return super().verdict_at(step, final_response)
        has_failed = step.unanswered or self.final_failure or self._failure_in(final_response)
        return SUCCESS if final_response.content and not has_failed else None

    def review(self, verdict: Verdict) -> Verdict:
        if self._code is not None and not verdict.failed:
            self._code.finish(UNKNOWN)
        return super().review(verdict)

    def was_let_go(self) -> bool:
        return self.reader_left or self._is_stopped_on_purpose()

    def is_done(self, step: Step) -> bool:
        """Also tells the step whether it has an answer, since a callback can change what its model said."""
        event, step.is_loop = self.last_event, self.has_model
        if event is not None and step.unanswered and self._is_replaced_reply(event, step.unanswered):
            step.answered()
        if step.unanswered is None and (found := self.final_failure or (event and self._failure_in(event))):
            step.gave_up(found)
        if not self.has_model:
            step.set_output(text_of(event and event.content))
            return self.is_stopping
        is_done = event is not None and (event.is_final_response() or self._hands_over(event))
        is_live = self.invocation.live_request_queue is not None  # a session need not end with an answer
        step.result = is_live or (is_done and has_content(event.content)) or None
        return is_done

    def cut_off(self) -> Verdict:
        task = asyncio.current_task()
        is_cancelled = getattr(task, "cancelling", bool)() and not self._is_stopped_on_purpose()
        return cancelled() if is_cancelled else INTERRUPTED

    def _is_stopped_on_purpose(self) -> bool:
        scope = self.outer
        while scope is not None and not scope.is_stopping:
            scope = scope.outer
        return scope is not None or getattr(self.invocation.live_request_queue, "closed", False)

    def _hands_over(self, event: Any) -> bool:
        tasks = {each.name for each in self.agent.sub_agents if getattr(each, "mode", None) == "task"}
        return bool(event.actions.transfer_to_agent) or any(
            c.name in tasks for c in event.get_function_calls()
        )

    def _is_replaced_reply(self, event: Any, cause: Verdict) -> bool:
        """A callback rewrote the reply, or had it from another model. Fixed text for an error is neither."""
        if not (self.has_model and event.content and event.content.role == "model") or event.error_code:
            return False
        if cause.error_type == error_types.UNUSABLE_REPLY:
            return not event.finish_reason
        return bool(event.usage_metadata)

    def _failure_in(self, event: Any) -> Verdict | None:
        """A remote or custom agent reports its failure as an event, and ADK flags an empty reply so."""
        if event.author != self.agent.name:
            return None
        if (event.error_code or event.error_message) and not (self.has_model and has_content(event.content)):
            return failure(event.error_message or event.error_code, event.error_code)
        return self._schema_failure(event) if self.has_model and event.is_final_response() else None

    def _schema_failure(self, final_response: Any) -> Verdict | None:
        """ADK validates a structured answer only after the agent's span has ended, if at all."""
        schema, text = self.agent.output_schema, text_of(final_response.content)
        is_ignored = getattr(self.agent, "mode", None) == "task" or self.invocation.live_request_queue
        if not (schema and text) or is_ignored or not values.is_plain_model(schema):
            return None
        try:
            sys.modules["google.adk.utils._schema_utils"].validate_schema(schema, text)
        except ValueError as error:
            return failure(error, error_types.INVALID_CALL)._replace(exception=None)
        return None

    def _follow_code(self, step: Step, part: Any) -> None:
        """ADK has no span for code that an executor or the provider runs."""
        if part.executable_code and self._code is None:
            self._code = ADK.start(Kind.TOOL, "code", step, input=part.executable_code.code)
            self._code.task = None  # mended code is the same work, however different
        if (result := part.code_execution_result) and self._code is not None:
            code, self._code = self._code, None
            code.set_output(result.output)
            has_failed = result.outcome in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
            last_line = (result.output or "").strip().rpartition("\n")[2]
            code.finish(
                failure(last_line or "the code failed", error_types.TOOL_ERROR) if has_failed else SUCCESS
            )


class RunScope(EventScope, Reader):
    def __init__(self, runner: Any, *_: object) -> None:
        super().__init__(runner.agent)
        self.place = ADK.here()

    def was_let_go(self) -> bool:
        return self.has_left  # the sync entry point cancels the run when its reader leaves

    def is_done(self, step: Step) -> bool:
        """Readers commonly stop at the final response, and the run is over then."""
        if not self.has_model:
            step.set_output(text_of(self.last_event and self.last_event.content))
            return False
        last = self.inner.get(None)
        verdict = None if last is None else last.verdict
        if verdict is None or self.last_event is None or not self.last_event.is_final_response():
            return False
        if verdict.is_error and self.has_left:
            step.gave_up(verdict)
        return verdict.outcome in (Outcome.SUCCESS, Outcome.ERROR)

    def pause_key(self) -> tuple[str, ...] | None:
        """An `AgentTool` throws its session away, so nothing can resume a run inside another."""
        invocation = self.invocation
        return None if self.outer else ("adk", invocation.app_name, invocation.user_id, invocation.session.id)


def run_starts(_: object, args: Any, kwargs: Any) -> None:
    invocation, scope = kwargs["invocation_context"], current.get()
    if not isinstance(scope, RunScope) or scope.step is not None or ADK.here() is scope.place:
        return  # a live session has no span for its run
    if context.own_step() is None:
        _label_invocation(invocation.agent or scope.agent)
    if (step := context.own_step()) is None:
        return
    scope.bind(step, invocation)
    step.task = text_of(invocation.user_content) or None
    events, pause = invocation.session.events, pauses.resume(scope.pause_key())
    # A new question in place of an answer to the request leaves the pause behind.
    if pause is not None and events and (events[-1].author != "user" or events[-1].get_function_responses()):
        pause.carry_into(step)


def _label_invocation(root: Any) -> None:
    """Make the older schema's `invocation` span the run. An agent and its workflow are one step."""
    if hasattr(type(root), "find_agent"):
        context.label_current_span({attr.OPERATION: "invoke_workflow", "gen_ai.workflow.name": root.name})
    else:
        context.label_current_span({attr.OPERATION: "invoke_agent", attr.AGENT_NAME: root.name})


def agent_started(_: object, __: object, args: Any, kwargs: Any) -> None:
    (span, agent, invocation), scope = args, current.get()
    if isinstance(scope, AgentScope) and scope.step is None and (step := context.own_step(span)):
        scope.bind(step, invocation)
        step.is_proxy = values.is_class(agent, "google", "RemoteA2aAgent")


def node_ran(_: object, runner: Any, args: Any, kwargs: Any) -> None:
    """A node or an inner graph that pauses simply returns. An agent's span has ended by now."""
    node_context, step = args[0], context.current_step()
    is_agent = hasattr(type(node_context.node), "find_agent")
    if step is not None and not is_agent and node_context.interrupt_ids and node_context.error is None:
        step.report(INTERRUPTED)


def carry_trace_to_thread(_: object, args: Any, kwargs: Any) -> None:
    """Older versions give the run's thread an empty context. The application's own variables stay out."""
    if (target := kwargs.get("target")) is not None:
        carried = contextvars.Context()
        for variable, value in contextvars.copy_context().items():
            if variable.name.startswith(("truespan", "current_context")):
                carried.run(variable.set, value)
        kwargs["target"] = lambda *given: carried.run(target, *given)


def parts_of(content: Any) -> list[Any]:
    return (content and content.parts) or []


def text_of(content: Any) -> str:
    return "".join(part.text for part in parts_of(content) if part.text and not part.thought)


def has_content(content: Any) -> bool:
    return any(not part.thought and (part.text is None or part.text.strip()) for part in parts_of(content))
