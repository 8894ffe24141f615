"""CrewAI. Its events come with no way to make a step current, and none comes for a cancellation.

So each step wraps a call, and the events, read as they are emitted, say what the call's result hides.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...runtime.patching import Patch, PatchSet, after, around, before
from ...runtime.scopes import scoped
from . import agents, calls, models, peers, tools

_AGENT, _FLOW = "crewai.agent.core", "crewai.flow.runtime"
_EXECUTOR, _PLANNED = "crewai.agents.agent_executor", "crewai.agents.step_executor"


def _peer_leaves(uninstrument: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """OpenInference puts back the methods that it found, which would drop a later wrapper of ours."""
    _PATCHES.undo()
    try:
        return uninstrument(*args, **kwargs)
    finally:
        _PATCHES.apply()


_PATCHES: PatchSet = PatchSet(
    "crewai",
    [
        # The bus calls its handlers later, on other threads: too late for the notice.
        Patch("crewai.events.event_bus", "CrewAIEventsBus.emit", before(calls.emitting)),
        Patch("crewai.crew", "Crew.kickoff", peers.shared(agents.crew)),
        Patch("crewai.crew", "Crew.kickoff_async", scoped(agents.crew)),
        Patch("crewai.crew", "Crew.akickoff", scoped(agents.crew)),
        Patch(_FLOW, "Flow.kickoff", peers.shared(agents.flow)),
        Patch(_FLOW, "Flow.kickoff_async", peers.shared(agents.flow)),
        Patch(_FLOW, "Flow.resume_async", scoped(agents.resumed_flow)),
        Patch(_FLOW, "Flow._execute_method", peers.shared(agents.flow_method)),
        # A task includes its guardrails. A coworker's work does not go through these two.
        Patch("crewai.task", "Task._execute_core", peers.shared(agents.task)),
        Patch("crewai.task", "Task._aexecute_core", scoped(agents.task)),
        Patch(_AGENT, "Agent.execute_task", scoped(agents.agent_on_task)),
        Patch(_AGENT, "Agent.aexecute_task", scoped(agents.agent_on_task)),
        Patch(_AGENT, "Agent.kickoff", peers.shared(agents.agent_outside_loop)),
        Patch(_AGENT, "Agent.kickoff_async", scoped(agents.agent)),
        # No event says that an answer was forced.
        Patch(_EXECUTOR, "handle_max_iterations_exceeded", after(agents.answer_forced)),
        # These block until a person answers.
        Patch(_EXECUTOR, "AgentExecutor._handle_human_feedback", scoped(calls.waiting)),
        Patch(_EXECUTOR, "AgentExecutor._ahandle_human_feedback", scoped(calls.waiting)),
        Patch(_FLOW, "Flow._run_human_feedback_step", scoped(calls.waiting)),
        Patch(_FLOW, "Flow.ask", scoped(calls.waiting)),
        # A call that cannot be parsed has no start event.
        Patch(_EXECUTOR, "AgentExecutor._execute_single_native_tool_call", scoped(tools.native_call)),
        Patch(_PLANNED, "execute_single_native_tool_call", scoped(tools.native_call)),
        Patch(_EXECUTOR, "execute_tool_and_check_finality", scoped(tools.text_call)),
        Patch(_PLANNED, "execute_tool_and_check_finality", scoped(tools.text_call)),
        # No event tells a delegation from one that the cache answers.
        Patch(
            "crewai.tools.agent_tools.base_agent_tools",
            "BaseAgentTool._execute",
            before(tools.seeking_coworker),
        ),
        # Only these see a tool's result before it is turned into text.
        Patch(_EXECUTOR, "detect_tool_failure", after(tools.result_checked)),
        Patch("crewai.utilities.agent_utils", "detect_tool_failure", after(tools.result_checked)),
        Patch("crewai.tools.tool_usage", "detect_tool_failure", after(tools.result_checked)),
        # Every model class calls through these, also one that emits no events.
        Patch("crewai.llms.base_llm", "run_with_rate_limit_retry", around(models.attempts)),
        Patch("crewai.llms.base_llm", "arun_with_rate_limit_retry", around(models.async_attempts)),
        *peers.PATCHES,
        Patch(
            "openinference.instrumentation.crewai", "CrewAIInstrumentor._uninstrument", around(_peer_leaves)
        ),
    ],
)

install, uninstall = _PATCHES.apply, _PATCHES.undo
