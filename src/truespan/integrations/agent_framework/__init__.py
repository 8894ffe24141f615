"""Microsoft Agent Framework writes its own spans. These patches tell their steps what no span holds.

Middleware would not do: it runs outside those spans, misses unknown tools, and belongs to one agent.
"""

from __future__ import annotations

from ...kit import Kind, Patch, Reader, after, around, before, on_error, scoped
from . import agents, calls, workflows

_TRACING, _TOOLS = "agent_framework.observability", "agent_framework._tools"
_WORKFLOWS, _TEAMS = "agent_framework._workflows", "agent_framework_orchestrations"
_CONTEXT = f"{_WORKFLOWS}._runner_context"

PATCHES = calls.AGENT_FRAMEWORK.patches(
    [
        # Without content, a failed span has no reason. Each of these modules imports the function.
        *(
            Patch(module, "capture_exception", before(agents.failed), hides=())
            for module in (_TRACING, _TOOLS, f"{_WORKFLOWS}._workflow", f"{_WORKFLOWS}._functional")
        ),
        # An unusable reply, a pause and its resume, and a reader that leaves all look like success.
        Patch(_TRACING, "_get_response_attributes", before(agents.note_response)),
        Patch(_TRACING, "_capture_response", before(agents.responded)),
        Patch(_TRACING, "_start_streaming_span", after(agents.stream_started)),
        Patch(_TRACING, "ChatTelemetryLayer.get_response", after(agents.follow_stream)),
        Patch(_TRACING, "AgentTelemetryLayer._trace_agent_invocation", around(agents.run_agent)),
        Patch(f"{_WORKFLOWS}._workflow", "Workflow._run_workflow_with_tracing", scoped(lambda *_: Reader())),
        Patch(_CONTEXT, "InProcRunnerContext.add_request_info_event", before(workflows.asks_for_input)),
        Patch(_CONTEXT, "InProcRunnerContext.send_request_info_response", before(workflows.resumes), ()),
        # So do a limit and a returned error.
        Patch(_TOOLS, "_ensure_function_invocation_limit_fallback_response", after(agents.limit_reached), ()),
        Patch(
            f"{_TEAMS}._base_group_chat_orchestrator",
            "BaseGroupChatOrchestrator._check_round_limit",
            after(workflows.rounds_checked),
            hides=(),
        ),
        Patch(
            f"{_TEAMS}._magentic",
            "MagenticOrchestrator._check_within_limits_or_complete",
            after(workflows.limits_checked),
            hides=(),
        ),
        Patch(_TOOLS, "FunctionTool._invoke_function", after(calls.function_returned), (Kind.TOOL,)),
        # A call that never starts has no span, and nor has a server that cannot be reached.
        Patch(_TOOLS, "_auto_invoke_function", scoped(calls.call_starts), (Kind.TOOL,)),
        Patch("agent_framework._mcp", "MCPTool.connect", on_error(calls.server_failed), hides=()),
    ]
)

install, uninstall = PATCHES.apply, PATCHES.undo
