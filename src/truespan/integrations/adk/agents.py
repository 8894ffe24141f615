"""How an ADK run or agent ended, read from its events.

ADK closes an agent's generator when the agent has handed over, when the reader leaves, and when a
cancellation falls between two events. The span looks the same each time.

| Its events stop, and                                         | It is         |
|--------------------------------------------------------------|---------------|
| a call still waits for a person                              | `interrupted` |
| the last was its answer, a transfer or a task for another    | done          |
| the abort signal is set, or its task is being cancelled      | `cancelled`   |
| it was closed for any other reason                           | `interrupted` |
"""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from typing import Any

from ...conventions import attributes as attr
from ...core.answers import UNUSABLE_REPLY
from ...core.outcomes import AGENTS, INTERRUPTED, SUCCESS, Outcome, Verdict, failure, verdict_for
from ...core.values import class_names
from ...runtime import ambient, observing, pauses
from ...runtime.identity import run_attributes
from ...runtime.scopes import StepScope
from ...runtime.step import TrackedStep

# The innermost run or agent.
current: ContextVar[AgentScope | None] = ContextVar("truespan-adk-agent", default=None)


class AgentScope(StepScope):
    step: TrackedStep
    variable = current
    # ADK's invocation context and agent, once its first callback has shown them.
    invocation: Any = None
    agent: Any = None
    last_event: Any = None

    def __init__(self, step: TrackedStep) -> None:
        super().__init__(step)
        self.outer = current.get()
        # The names of the tools that wait for a person, by the id of the request.
        self.waiting: dict[str, str] = {}
        # The latest agent directly inside this step, and inside each of its running tools.
        self.inner: dict[TrackedStep | None, TrackedStep] = {}
        if self.outer is not None:
            self.outer.inner[step.owner()] = step

    def begin(self, invocation: Any, agent: Any) -> None:
        self.invocation, self.agent = invocation, agent
        if not self.has_model():
            self.step.answered()  # it is no loop, so its own end is its outcome
        if self.outer is None:
            metadata = invocation.run_config and invocation.run_config.custom_metadata
            self.step.describe(run_attributes(invocation.session.id, invocation.user_id, metadata=metadata))
        else:  # an `AgentTool` makes up a session for each call
            self.step.describe(run_attributes(self.outer.step.attribute(attr.CONVERSATION_ID)))

    def yielded(self, event: Any) -> None:
        if event.content or event.error_code or event.error_message:
            self.last_event = event
        for call in event.get_function_calls() if event.long_running_tool_ids else ():
            if call.id in event.long_running_tool_ids:
                asked = (call.args or {}).get("originalFunctionCall")
                self.waiting[call.id] = asked.get("name", call.name) if isinstance(asked, dict) else call.name
        for response in event.get_function_responses() if self.waiting else ():
            self.waiting.pop(response.id, None)
        # Readers commonly write their answer at the final response, and never come back for the end.
        verdict = self.verdict_at(event) if self.has_model() and event.is_final_response() else None
        self.step.last_word = verdict and (verdict, self.step.tracker.now())

    def verdict_at(self, final_response: Any) -> Verdict | None:
        if self.waiting:
            return INTERRUPTED
        if final_response.author != self.agent.name or not final_response.content:
            return None
        return SUCCESS if self.step.unanswered is None else None

    def returned(self, value: Any) -> None:
        self._conclude(is_closed=False)

    def raised(self, error: BaseException) -> None:
        if isinstance(error, GeneratorExit):
            self._conclude(is_closed=True)
        else:
            self.step.report(None)

    def is_done(self) -> bool:
        event = self.last_event
        if event is None or not self.has_model() or event.author != self.agent.name:
            return False
        tasks = {each.name for each in self.agent.sub_agents if getattr(each, "mode", None) == "task"}
        hands_over = any(call.name in tasks for call in event.get_function_calls())
        return bool(hands_over or event.actions.transfer_to_agent or event.is_final_response())

    def has_model(self) -> bool:
        return hasattr(type(self.agent), "canonical_model")

    def paused(self) -> None:
        pauses.note(self.step, None, self.waiting.values())

    def read_answer(self) -> None:
        """What the agent said last can differ from what its model did."""
        event, unanswered = self.last_event, self.step.unanswered
        if event is None or self.agent is None or event.author != self.agent.name:
            return
        if not self.has_model():
            # A remote or custom agent reports its failure as an event.
            if event.error_code or event.error_message:
                self.step.gave_up(failure(event.error_message or event.error_code, event.error_code))
        elif unanswered and event.content and event.content.role == "model" and not event.error_code:
            # A callback rewrote the reply, or had it from another model. Fixed text for an error is neither.
            was_rewritten = unanswered.error_type == UNUSABLE_REPLY and not event.finish_reason
            if was_rewritten or (event.usage_metadata and unanswered.error_type != UNUSABLE_REPLY):
                self.step.answered()

    def _conclude(self, *, is_closed: bool) -> None:
        verdict: Verdict | None = None
        self.read_answer()
        if self.waiting:
            self.paused()
            verdict = INTERRUPTED
        elif self.is_done():
            if self.step.unanswered is None:
                self.step.answered()
            verdict = SUCCESS
        elif self.invocation is not None and self.invocation.is_aborted:
            verdict = verdict_for(Outcome.CANCELLED, "the run was aborted", "CancelledError")
        elif is_closed and self.step.reported in (None, INTERRUPTED):  # or its remote task has ended
            verdict = self.cut_off()
        self.step.report(verdict or self.step.reported)

    def cut_off(self) -> Verdict:
        task: Any = asyncio.current_task()
        is_cancelled = task is not None and task.cancelling()
        return verdict_for(Outcome.CANCELLED, None, "CancelledError") if is_cancelled else INTERRUPTED


class RunScope(AgentScope, observing.ReaderScope):
    def raised(self, error: BaseException) -> None:
        # The sync entry point cancels the run when its reader leaves.
        has_left = self.has_left and not isinstance(error, Exception)
        super().raised(GeneratorExit() if has_left else error)

    def is_done(self) -> bool:
        """Readers commonly stop at the final response, and the run is over then."""
        last = self.inner.get(self.step)
        verdict = None if last is None or not self.has_model() else last.verdict
        if verdict is None or self.last_event is None or not self.last_event.is_final_response():
            return False
        if verdict.is_error and self.has_left:
            self.step.gave_up(verdict)
        return verdict.outcome in (Outcome.SUCCESS, Outcome.ERROR)

    def verdict_at(self, final_response: Any) -> Verdict | None:
        last = self.inner.get(self.step)
        return last.last_word[0] if last is not None and last.last_word else None

    def paused(self) -> None:
        # An `AgentTool` throws its session away, so nothing can resume a run inside another.
        pauses.note(self.step, None if self.outer else _session_key(self.invocation), self.waiting.values())

    def read_answer(self) -> None:
        pass

    def cut_off(self) -> Verdict:
        return INTERRUPTED


def events_of_span(_: object, args: Any, kwargs: Any) -> AgentScope | None:
    """ADK runs the events of a run, an agent or a model call in the context of the nearest span."""
    step, outer = ambient.current_step(args[0]), current.get()
    if step is None or step.kind not in AGENTS or not step.observed or (outer and outer.step is step):
        return None
    return RunScope(step) if step.observed[0].is_workflow else AgentScope(step)  # type: ignore[attr-defined]


def run_starts(_: object, args: Any, kwargs: Any) -> None:
    invocation, scope = kwargs["invocation_context"], current.get()
    if not isinstance(scope, RunScope) or scope.invocation is not None:
        return
    scope.begin(invocation, invocation.agent)
    scope.step.task = text_of(invocation.user_content) or None
    if scope.outer is not None:
        return
    events = invocation.session.events
    pause = pauses.resume(_session_key(invocation))
    # A new question in place of an answer to the request leaves the pause behind.
    if pause is not None and events and (events[-1].author != "user" or events[-1].get_function_responses()):
        pause.carry_into(scope.step)


def agent_starts(_: object, args: Any, kwargs: Any) -> None:
    scope = current.get()
    if scope is not None and scope.invocation is None:
        scope.begin(kwargs["callback_context"]._invocation_context, kwargs["agent"])
        if "RemoteA2aAgent" in class_names(scope.agent):
            observing.proxies.add(scope.step)


def node_ran(_: object, runner: Any, args: Any, kwargs: Any) -> None:
    """A node or an inner graph that pauses simply returns. An agent's span has ended by now."""
    context, step = args[0], ambient.current_step()
    is_agent = hasattr(type(context.node), "find_agent")
    if step is not None and not is_agent and context.interrupt_ids and context.error is None:
        step.report(INTERRUPTED)


def text_of(content: Any) -> str:
    return "".join(part.text for part in (content and content.parts) or () if part.text and not part.thought)


def _session_key(invocation: Any) -> tuple[str, ...]:
    return "adk", invocation.app_name, invocation.user_id, invocation.session.id
