"""The integrations. Another framework is another row."""

from __future__ import annotations

from ..conventions.dialects import a2a, adk, agent_framework, crewai, llama_index, mcp, pydantic_ai, strands
from ..core.forks import ForkSafeLock
from .integration import Integration

INTEGRATIONS = {
    each.name: each
    for each in (
        Integration("langchain", "langchain-core", "langchain_core", "langchain_core.runnables", "0.3.72"),
        Integration("openai_agents", "openai-agents", "agents", "agents.run_context", "0.28"),
        Integration("a2a", "a2a-sdk", "a2a", "a2a.server.agent_execution", "1.4", a2a.DIALECT),
        Integration("adk", "google-adk", "google.adk", "google.adk.runners", "2.17", adk.DIALECT),
        Integration(
            "agent_framework",
            "agent-framework-core",
            "agent_framework",
            "agent_framework._agents",
            "1.26",
            agent_framework.DIALECT,
        ),
        Integration("crewai", "crewai", "crewai", "crewai.crew", "1.15.44", crewai.DIALECT),
        Integration(
            "llama_index",
            "llama-index-core",
            "llama_index.core",
            "llama_index.core.llms",
            "0.14.26",
            llama_index.DIALECT,
        ),
        Integration("mcp", "mcp", "mcp", "mcp.client.session", "1.24", mcp.DIALECT),
        Integration(
            "pydantic_ai", "pydantic-ai-slim", "pydantic_ai", "pydantic_ai.agent", "2.82", pydantic_ai.DIALECT
        ),
        Integration("starlette", "starlette", "starlette", "starlette.applications", "0.20"),
        Integration("strands", "strands-agents", "strands", "strands.event_loop", "1.70", strands.DIALECT),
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
