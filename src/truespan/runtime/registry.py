"""The integrations. Another framework is another row."""

from __future__ import annotations

from ..conventions.dialects import a2a, adk, agent_framework, crewai, llama_index, mcp, pydantic_ai, strands
from ..core.forks import ForkSafeLock
from .integration import Integration

INTEGRATIONS = {
    each.name: each
    for each in (
        Integration("langchain", "langchain-core", "langchain_core", "langchain_core.runnables"),
        Integration("openai_agents", "openai-agents", "agents", "agents.run_context"),
        Integration("a2a", "a2a-sdk", "a2a", "a2a.server.agent_execution", a2a.DIALECT),
        Integration("adk", "google-adk", "google.adk", "google.adk.runners", adk.DIALECT),
        Integration(
            "agent_framework",
            "agent-framework-core",
            "agent_framework",
            "agent_framework._agents",
            agent_framework.DIALECT,
        ),
        Integration("claude_agent_sdk", "claude-agent-sdk", "claude_agent_sdk", "claude_agent_sdk._internal"),
        Integration("crewai", "crewai", "crewai", "crewai.crew", crewai.DIALECT, fills_gaps=True),
        Integration(
            "llama_index",
            "llama-index-core",
            "llama_index.core",
            "llama_index.core.llms",
            llama_index.DIALECT,
            fills_gaps=True,
        ),
        Integration("mcp", "mcp", "mcp", "mcp.client.session", mcp.DIALECT, fills_gaps=True),
        Integration(
            "pydantic_ai", "pydantic-ai-slim", "pydantic_ai", "pydantic_ai.agent", pydantic_ai.DIALECT
        ),
        Integration("starlette", "starlette", "starlette", "starlette.applications"),
        Integration("strands", "strands-agents", "strands", "strands.event_loop", strands.DIALECT),
        Integration("temporal", "temporalio", "temporalio.workflow", "temporalio.worker"),
    )
}
_lock = ForkSafeLock()


def enable(*, for_all: bool) -> None:
    """Trace every run of each framework, or only the runs that someone watches."""
    with _lock.held:  # or a second thread would go on while the first is still installing
        for integration in INTEGRATIONS.values():
            integration.enable(for_all=for_all)


def disable() -> None:
    with _lock.held:
        for integration in INTEGRATIONS.values():
            integration.disable()
