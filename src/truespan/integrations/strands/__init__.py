"""Strands writes its own spans. These patches tell their steps what no span holds."""

from __future__ import annotations

from ...kit import Kind, Patch, after, around, before, on_error, scoped
from . import agents, calls, remote, teams

_TRACER = "strands.telemetry.tracer"
_SWARM, _GRAPH = "strands.multiagent.swarm", "strands.multiagent.graph"

PATCHES = agents.STRANDS.patches(
    [
        # No hook knows which pass of an agent is its last, or that the reader has left.
        Patch("strands.agent.agent", "Agent.stream_async", scoped(agents.AgentScope)),
        Patch(_SWARM, "Swarm.stream_async", scoped(teams.TeamScope)),
        Patch(_GRAPH, "Graph.stream_async", scoped(teams.TeamScope)),
        # No hook runs at the start of a span, or inside a tool's or a model's.
        Patch(_TRACER, "Tracer.start_agent_span", after(agents.span_started)),
        Patch(_TRACER, "Tracer.start_multiagent_span", after(agents.span_started)),
        Patch(_TRACER, "Tracer.start_tool_call_span", after(calls.tool_started), (Kind.TOOL,)),
        Patch(_TRACER, "Tracer.end_tool_call_span", before(calls.tool_ends), (Kind.TOOL,)),
        Patch(_TRACER, "Tracer.end_model_invoke_span", before(calls.model_replied), (Kind.MODEL,)),
        # Hooks belong to one agent each, and there is no registry for all.
        Patch("strands.hooks.registry", "HookRegistry.invoke_callbacks_async", after(calls.hooks_ran)),
        Patch("strands.bidi._telemetry", "end_session_span", before(agents.session_ends), ()),
        # Which limit was reached is only logged.
        Patch(_SWARM, "SwarmState.should_continue", after(teams.limits_checked), ()),
        Patch(_GRAPH, "GraphState.should_continue", after(teams.limits_checked), ()),
        # These have no span.
        Patch("strands.tools._caller", "_ToolCaller.__getattr__", around(calls.direct_call), ()),
        Patch("strands.tools.mcp.mcp_client", "MCPClient.start", on_error(calls.server_failed), ()),
        Patch("strands.agent.a2a_agent", "A2AAgent.stream_async", scoped(remote.remote_agent_runs), ()),
        # Strands drops the stop reason that LiteLLM keeps, and only logs a failure of Anthropic's own tools.
        Patch(
            "strands.models.litellm",
            "LiteLLMModel._process_choice_content",
            before(calls.litellm_replied),
            (),
        ),
        Patch(
            "strands.models.anthropic",
            "AnthropicModel._log_server_tool_block",
            before(calls.provider_tool_ran),
            (),
        ),
    ]
)

install, uninstall = PATCHES.apply, PATCHES.undo
