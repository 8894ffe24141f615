"""Google ADK writes its own spans. These patches tell their steps what no span holds."""

from __future__ import annotations

from ...kit import Kind, Patch, Reader, StepScope, after, before, on_error, scoped
from . import agents, calls

_AGENTS, _RUNNERS = "google.adk.agents.base_agent", "google.adk.runners"
_FLOWS, _LITELLM = "google.adk.flows.llm_flows", "google.adk.models.lite_llm"
_PLUGINS, _TRACING = "google.adk.plugins.plugin_manager", "google.adk.telemetry.tracing"
_SOURCES = "google.adk.telemetry._instrumentation"
_TOOLS = (Kind.TOOL,)

PATCHES = agents.ADK.patches(
    [
        # No callback says why the events of a run or an agent stopped.
        Patch(_RUNNERS, "Runner.run_async", scoped(agents.RunScope)),
        Patch(_RUNNERS, "Runner.run_live", scoped(agents.RunScope)),
        Patch(_AGENTS, "BaseAgent.run_async", scoped(agents.AgentScope)),
        Patch(_AGENTS, "BaseAgent.run_live", scoped(agents.AgentScope)),
        Patch(_TRACING, "trace_agent_invocation", after(agents.agent_started)),
        # The sync reader is on another thread than the run.
        Patch(_RUNNERS, "Runner.run", scoped(lambda *_: Reader()), hides=()),
        Patch(_RUNNERS, "create_thread", before(agents.carry_trace_to_thread), hides=()),
        # A plugin is skipped behind another that returns a value, and shows in the application's list.
        Patch(_PLUGINS, "PluginManager.run_before_run_callback", before(agents.run_starts)),
        Patch(_PLUGINS, "PluginManager.run_before_tool_callback", before(calls.tool_starts), _TOOLS),
        Patch(_PLUGINS, "PluginManager.run_on_tool_error_callback", before(calls.tool_raised), _TOOLS),
        Patch(_PLUGINS, "PluginManager.run_after_tool_callback", before(calls.tool_returned), _TOOLS),
        # No callback comes after the last of a tool's callbacks, or before a model's span ends.
        Patch(_TRACING, "trace_tool_call", before(calls.tool_ends), _TOOLS),
        # No callback says that another one answered in the tool's place.
        Patch(_SOURCES, "record_response_source", before(calls.replaced), (), "source"),
        Patch(calls.OLD_CALLER, "__call_tool_async", before(calls.tool_called), (), "source"),
        Patch(calls.OLD_CALLER, "_process_function_live_helper", before(calls.tool_called), (), "source"),
        Patch(_TRACING, "trace_inference_result", after(calls.model_replied), (Kind.MODEL,)),
        # Older versions leave a model's span current while its tools run.
        Patch(
            f"{_FLOWS}.base_llm_flow", "BaseLlmFlow._call_llm_async", scoped(lambda *_: StepScope(None)), ()
        ),
        # ADK drops the stop reason that LiteLLM keeps.
        Patch(_LITELLM, "_model_response_to_generate_content_response", before(calls.litellm_replied), ()),
        Patch(_LITELLM, "_model_response_to_chunk", before(calls.litellm_replied), ()),
        # ADK only logs these failures.
        Patch(
            "google.adk.tools.base_toolset",
            "BaseToolset.get_tools_with_prefix",
            on_error(calls.toolset_failed),
            (),
        ),
        Patch(
            f"{_FLOWS}.tools._live_caller", "_run_streaming_tool", on_error(calls.streaming_tool_failed), ()
        ),
        # A graph's nodes have no callbacks.
        Patch("google.adk.workflow._node_runner", "NodeRunner._execute_node", after(agents.node_ran), ()),
    ]
)

install, uninstall = PATCHES.apply, PATCHES.undo
