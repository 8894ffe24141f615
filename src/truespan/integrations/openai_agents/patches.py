"""Every patch of the OpenAI Agents SDK. None changes what a call returns or raises.

A `TracingProcessor` hears nothing once the application switches the SDK's tracing off or replaces its
processors, and is given neither exceptions nor results. `RunHooks` are told of no failure, and cannot make
a span current. Each row says what it is for. The SDK's tracing and its upload are not touched.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...kit import Kind, Patch, after, around, before, on_error, scoped
from . import handlers, models, peers, runs, tools, workflows
from .calls import SDK


def _run(_: object, args: Any, kwargs: Any) -> runs.Run | None:
    if not SDK.is_tracing():
        return None
    options = {**dict(zip(("starting_agent", "input"), args, strict=False)), **kwargs}
    return _hearing_errors(runs.Run(options.get("starting_agent"), options.get("input"), options), kwargs)


def _streamed_run(_: object, _args: object, kwargs: Any) -> runs.Run | None:
    return _hearing_errors(runs.StreamedRun(kwargs), kwargs) if SDK.is_tracing() else None


def _hearing_errors(run: runs.Run, kwargs: dict[str, Any]) -> runs.Run:
    kwargs["error_handlers"] = handlers.listening(run, kwargs.get("error_handlers"))
    return run


def _tool(new_call: Callable[[runs.Run, dict[str, Any]], tools.ToolCall]) -> Any:
    return scoped(lambda _, _args, kwargs: new_call(run, kwargs) if (run := runs.current_run()) else None)


_RUN = "agents.run"
_LOOP = "agents.run_internal.run_loop"
_TURN = "agents.run_internal.turn_resolution"
_FUNCTIONS = "agents.run_internal.tool_execution"
_BUILT_INS = "agents.run_internal.tool_actions"
_RESPONSES = "agents.models.openai_responses"
_COMPLETIONS = "agents.models.openai_chatcompletions"
_SERVER = "agents.mcp.server"
_TRACING = "agents.tracing.provider"

_TOOLS, _MODELS, _AGENTS = (Kind.TOOL,), (Kind.MODEL,), (Kind.RUN, Kind.DELEGATION)

_RUNS = [
    # `run_sync` comes through the first. A stream's loop runs in a task of its own.
    Patch(_RUN, "AgentRunner.run", scoped(_run)),
    Patch(_RUN, "start_streaming", scoped(_streamed_run)),
    # To that loop, a stop on purpose and a timeout of the reader are the same cancellation.
    Patch("agents.result", "RunResultStreaming.cancel", before(runs.stream_cancelled)),
    # With `tool_use_behavior`, a failed tool's output looks like the agent's own answer.
    Patch(_TURN, "check_for_final_output_from_tools", after(runs.tools_checked), _AGENTS),
    # A processor hears nothing of a `with trace(...)` block while the SDK's tracing is off.
    Patch(_TRACING, "DefaultTraceProvider.create_trace", after(workflows.trace_created), ()),
    *(
        Patch("agents.tracing.traces", f"{cls}.{method}", wrap, ())
        for cls in ("TraceImpl", "NoOpTrace")
        for method, wrap in (
            ("__enter__", before(workflows.entering)),
            ("__exit__", around(workflows.leaving)),
        )
    ),
]

_MODEL_CALLS = [
    # A custom model makes no span of the SDK's, and hooks see neither its name nor its failed attempts.
    Patch(_LOOP, "get_response_with_retry", before(models.trace_attempts)),
    Patch(_LOOP, "stream_response_with_retry", before(models.trace_attempts)),
    # The SDK drops a reply's finish reason and model, and a completion's id.
    Patch(_RESPONSES, "OpenAIResponsesModel._fetch_response", after(models.reply_fetched), _MODELS),
    Patch(_RESPONSES, "response_terminal_failure_error", before(models.reply_refused), ()),
    Patch(_COMPLETIONS, "OpenAIChatCompletionsModel._fetch_response", after(models.reply_fetched), _MODELS),
    Patch(_COMPLETIONS, "ChatCmplStreamHandler.handle_stream", around(models.reading_chunks), _MODELS),
]

_TOOL_CALLS = [
    # Hooks miss a call that raises, pauses or is refused.
    Patch(_FUNCTIONS, "_FunctionToolBatchExecutor._run_single_tool", _tool(tools.FunctionCall), _TOOLS),
    *(
        Patch(_BUILT_INS, f"{sort}Action.execute", _tool(tools.BuiltInCall), _TOOLS)
        for sort in ("Shell", "LocalShell", "ApplyPatch", "Computer", "CustomTool")
    ),
    Patch(_TURN, "execute_handoffs", _tool(tools.HandOff)),
    # A call to an unknown tool reaches no hook, whether it is answered or fails the run.
    Patch(_TURN, "_build_tool_not_found_output_items", after(tools.unknown_tools_answered), _TOOLS),
    Patch(_TURN, "process_model_response", on_error(tools.response_refused), ()),
    # Nor does a server that cannot be reached or listed.
    Patch(_SERVER, "_MCPServerWithClientSession.connect", on_error(tools.server_failed), ()),
    Patch(_SERVER, "_MCPServerWithClientSession.list_tools", on_error(tools.server_failed), ()),
    # The last places where these are still failures, before each becomes text for the model.
    *(
        Patch(
            module,
            "maybe_invoke_function_tool_failure_error_function",
            after(tools.error_became_text),
            _TOOLS,
        )
        for module in ("agents.tool", _FUNCTIONS)
    ),
    Patch(_BUILT_INS, "format_shell_error", before(tools.built_in_failed), _TOOLS),
    Patch("agents.exceptions", "ToolTimeoutError.__init__", after(tools.timed_out), _TOOLS),
    Patch("agents.mcp.util", "MCPUtil._extract_custom_data", before(tools.mcp_answered), _TOOLS),
    Patch("agents.tool_guardrails", "ToolInputGuardrail.run", after(tools.guardrail_ran), _TOOLS),
    Patch("agents.tool_guardrails", "ToolOutputGuardrail.run", after(tools.guardrail_ran), _TOOLS),
    *(
        Patch(module, "resolve_approval_rejection_message", after(tools.rejected), _TOOLS)
        for module in (_FUNCTIONS, _BUILT_INS, _TURN)
    ),
]

# Another instrumentation's spans start and end inside these calls.
_PEERS = [
    Patch(_TRACING, f"SynchronousMultiTracingProcessor.on_{what}_{when}", wrap, ())
    for what in ("trace", "span")
    for when, wrap in (("start", around(peers.starting)), ("end", before(peers.ending)))
]

PATCHES = SDK.patches([*_RUNS, *_MODEL_CALLS, *_TOOL_CALLS, *_PEERS])
