"""Google ADK writes its own spans. These patches tell their steps what no span holds."""

from __future__ import annotations

from ...runtime.observing import ReaderScope
from ...runtime.patching import Patch, PatchSet, after, before
from ...runtime.scopes import scoped
from . import agents, calls

# A plugin would be skipped behind another that returns a value, and would show in the application's list.
_PLUGINS = "google.adk.plugins.plugin_manager"
_TRACING = "google.adk.telemetry.tracing"

PATCHES = PatchSet(
    "google-adk",
    [
        Patch(_PLUGINS, "PluginManager.run_before_run_callback", before(agents.run_starts)),
        Patch(_PLUGINS, "PluginManager.run_before_agent_callback", before(agents.agent_starts)),
        Patch(_PLUGINS, "PluginManager.run_before_tool_callback", before(calls.tool_starts)),
        Patch(_PLUGINS, "PluginManager.run_on_tool_error_callback", before(calls.tool_raised)),
        Patch(_PLUGINS, "PluginManager.run_after_tool_callback", before(calls.tool_returned)),
        # No callback comes after the last of a tool's callbacks, or before a model's span ends.
        Patch(_TRACING, "trace_tool_call", before(calls.tool_ends)),
        Patch(_TRACING, "trace_inference_result", before(calls.model_replied)),
        # No callback says why an agent's events stopped, and a graph's nodes have none at all.
        Patch("google.adk.telemetry._instrumentation", "stream_in_scope", scoped(agents.events_of_span)),
        Patch("google.adk.workflow._node_runner", "NodeRunner._execute_node", after(agents.node_ran)),
        # The sync reader is on another thread than the run.
        Patch("google.adk.runners", "Runner.run", scoped(lambda *_: ReaderScope(None))),
    ],
)

install, uninstall = PATCHES.apply, PATCHES.undo
