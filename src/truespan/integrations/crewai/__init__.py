"""CrewAI. Its events cannot make a step current, and it emits none for a cancellation.

So each step wraps a call, and the events, read as they are emitted, say what the call's result hides.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crewai.llms.base_llm import BaseLLM

from ...kit import Kind, Overrides, Patch, after, around, before, module_exists, scoped
from . import agents, calls, models, peers, remote, tools
from .calls import CREW, PEER

_AGENT, _FLOW, _TOOL = "crewai.agent.core", "crewai.flow.runtime", "crewai.tools.base_tool"
_EXECUTOR, _PLANNED = "crewai.agents.agent_executor", "crewai.agents.step_executor"
if not module_exists(_EXECUTOR):
    _EXECUTOR = "crewai.experimental.agent_executor"
_TOOLS, _AGENTS = (Kind.TOOL,), (Kind.DELEGATION,)

# Every model class calls through these, also one that emits no events. Older ones share no function.
_HAS_RETRY = module_exists("crewai.llms.retry")
_MODEL_PATCHES = [
    Patch("crewai.llms.base_llm", "run_with_rate_limit_retry", around(models.attempts)),
    Patch("crewai.llms.base_llm", "arun_with_rate_limit_retry", around(models.async_attempts)),
]
_OLDER_MODELS = Overrides(BaseLLM, ("call", "acall"), models.model_call)


def _keeping_ours_outermost(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    PATCHES.undo()
    try:
        return function(*args, **kwargs)
    finally:
        PATCHES.apply()


PATCHES: Any = CREW.patches(
    [
        # The bus calls its handlers later, on other threads: too late for the notice.
        Patch("crewai.events.event_bus", "CrewAIEventsBus.emit", before(calls.emitting)),
        Patch("crewai.crew", "Crew.kickoff", peers.shared(agents.crew)),
        Patch("crewai.crew", "Crew.kickoff_async", scoped(agents.crew)),
        Patch("crewai.crew", "Crew.akickoff", scoped(agents.crew)),
        Patch(_FLOW, "Flow.kickoff", peers.shared(agents.flow)),
        Patch(_FLOW, "Flow.kickoff_async", peers.shared(agents.flow)),
        Patch(_FLOW, "Flow.resume_async", scoped(agents.resumed_flow), hides=()),
        Patch(_FLOW, "Flow._execute_method", peers.shared(agents.flow_method), hides=()),
        # No event says that a method was cancelled because it lost a race.
        Patch(_FLOW, "Flow._execute_racing_listeners", scoped(agents.Race), hides=()),
        # A task includes its guardrails. A coworker's work does not go through these two.
        Patch("crewai.task", "Task._execute_core", peers.shared(agents.task)),
        Patch("crewai.task", "Task._aexecute_core", scoped(agents.task)),
        Patch(_AGENT, "Agent.execute_task", scoped(agents.agent_on_task)),
        Patch(_AGENT, "Agent.aexecute_task", scoped(agents.agent_on_task)),
        Patch(_AGENT, "Agent.kickoff", peers.shared(agents.agent_outside_loop)),
        Patch(_AGENT, "Agent.kickoff_async", scoped(agents.agent)),
        # These block until a person answers.
        Patch(_EXECUTOR, "AgentExecutor._handle_human_feedback", scoped(calls.waiting), hides=()),
        Patch(_EXECUTOR, "AgentExecutor._ahandle_human_feedback", scoped(calls.waiting), hides=()),
        Patch(_FLOW, "Flow._run_human_feedback_step", scoped(calls.waiting), hides=()),
        Patch(_FLOW, "Flow.ask", scoped(calls.waiting), hides=()),
        # A call that cannot be parsed has no start event, and no hook sees it.
        Patch(_EXECUTOR, "AgentExecutor._execute_single_native_tool_call", scoped(tools.native_call), _TOOLS),
        Patch(_PLANNED, "execute_single_native_tool_call", scoped(tools.native_call), _TOOLS),
        Patch(_EXECUTOR, "execute_tool_and_check_finality", scoped(tools.text_call), _TOOLS),
        Patch(_PLANNED, "execute_tool_and_check_finality", scoped(tools.text_call), _TOOLS),
        # A direct call emits no event.
        Patch(_TOOL, "BaseTool.run", peers.shared(tools.direct_call), hides=()),
        Patch(_TOOL, "Tool.run", peers.shared(tools.direct_call), hides=()),
        Patch(_TOOL, "BaseTool.arun", scoped(tools.direct_call), hides=()),
        Patch(_TOOL, "Tool.arun", scoped(tools.direct_call), hides=()),
        # No event tells a delegation from one that the cache answers.
        Patch(
            "crewai.tools.agent_tools.base_agent_tools",
            "BaseAgentTool._execute",
            before(tools.seeking_coworker),
            hides=(),
        ),
        # Only these see a tool's result before it is turned into text.
        Patch(_EXECUTOR, "detect_tool_failure", after(tools.result_checked), hides=()),
        Patch("crewai.utilities.agent_utils", "detect_tool_failure", after(tools.result_checked), hides=()),
        Patch("crewai.tools.tool_usage", "detect_tool_failure", after(tools.result_checked), hides=()),
        *(_MODEL_PATCHES if _HAS_RETRY else ()),
        # Its events cannot make a remote delegation current, and a kickoff with one is several kickoffs.
        Patch(
            "crewai.a2a.utils.delegation", "_aexecute_a2a_delegation_impl", scoped(remote.delegation), _AGENTS
        ),
        Patch("crewai.a2a.wrapper", "_kickoff_with_a2a", scoped(agents.agent_with_remotes), hides=()),
        Patch("crewai.a2a.wrapper", "_akickoff_with_a2a", scoped(agents.agent_with_remotes), hides=()),
        # OpenInference wraps some of the same methods, and a flow's in this subclass. See `peers`.
        Patch("crewai.flow.flow", "Flow.kickoff", peers.shared(agents.flow), hides=()),
        Patch("crewai.flow.flow", "Flow.kickoff_async", peers.shared(agents.flow), hides=()),
        Patch("crewai.flow.flow", "Flow._execute_method", peers.shared(agents.flow_method), hides=()),
        Patch(PEER, "CrewAIInstrumentor._instrument", around(_keeping_ours_outermost), hides=()),
        Patch(PEER, "CrewAIInstrumentor._uninstrument", around(_keeping_ours_outermost), hides=()),
        Patch(f"{PEER}._event_assembler", "CrewAIEventAssembler.start_span", peers.unless_repeated, hides=()),
        Patch(f"{PEER}._event_assembler", "CrewAIEventAssembler.end_span", peers.unless_repeated, hides=()),
    ],
)


def install() -> None:
    PATCHES.apply()
    if not _HAS_RETRY:
        _OLDER_MODELS.apply()


def uninstall() -> None:
    _OLDER_MODELS.undo()
    PATCHES.undo()
