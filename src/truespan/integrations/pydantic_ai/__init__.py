"""Pydantic AI writes its own spans. This switches them on, and tells each what it does not record.

A capability of ours would change the application's list of them, which durable engines check, so we listen
inside the public hooks of its own `Instrumentation` capability.
"""

from __future__ import annotations

from typing import Any

from ...kit import Kind, Patch, after, around, before, on_error, scoped
from . import models, runs, tools
from .hooks import PYDANTIC_AI, listening

_our_settings: tuple[object, Any] = (None, None)


def _switch_on(function: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    global _our_settings
    theirs = function(*args, **kwargs)
    with PYDANTIC_AI.guard:
        if theirs is None and agent.instrument is None and PYDANTIC_AI.is_tracing():
            from pydantic_ai.models.instrumented import InstrumentationSettings

            provider, capture = wanted = PYDANTIC_AI.tracer_provider, PYDANTIC_AI.captures_content
            if _our_settings[0] != wanted:
                options = {"include_content": capture, "include_binary_content": False}
                _our_settings = wanted, InstrumentationSettings(tracer_provider=provider, **options)
            return _our_settings[1]
    return theirs


def _drop_metadata(attributes: dict[str, Any], capability: Any, *_: Any) -> None:
    """It exports all of a run's metadata, and `configure()` promises to export only the named keys."""
    if capability.settings is _our_settings[1]:
        attributes.pop("metadata", None)


_AGENT, _EVENTS = "pydantic_ai.agent", "pydantic_ai.agent.abstract"
_SPANS, _HOOKS = "pydantic_ai.capabilities.instrumentation", "pydantic_ai.capabilities.abstract"
_COMBINED, _MANAGER = "pydantic_ai.capabilities.combined", "pydantic_ai.tool_manager"
_GRAPH = "pydantic_ai._agent_graph"
_TOOLS = (Kind.TOOL,)

PATCHES = PYDANTIC_AI.patches(
    [
        # `instrument_all` would outlast us, and could not tell the application's choice from ours.
        Patch(_AGENT, "Agent._resolve_instrumentation_settings", around(_switch_on)),
        Patch(_SPANS, "Instrumentation._run_span_end_attributes", after(_drop_metadata), ()),
        # Without content, its spans have no reasons and no results.
        Patch(_SPANS, "Instrumentation.wrap_run", listening(runs.RunHook)),
        Patch(_SPANS, "Instrumentation.wrap_model_request", listening(models.ModelHook)),
        Patch(_SPANS, "Instrumentation.wrap_tool_execute", listening(tools.ToolHook), _TOOLS),
        Patch(_SPANS, "Instrumentation.on_tool_validate_error", scoped(tools.invalid_call), ()),
        # A call that is refused, and an answer that is rejected, have no span.
        *(
            Patch(_COMBINED, f"CombinedCapability.{hook}", on_error(tools.call_refused), _TOOLS)
            for hook in ("before_tool_validate", "wrap_tool_validate", "before_tool_execute")
        ),
        Patch(_HOOKS, "AbstractCapability.wrap_output_validate", on_error(tools.answer_rejected), _TOOLS),
        Patch(_SPANS, "Instrumentation.wrap_output_process", listening(tools.AnswerHook), _TOOLS),
        # Nor has a server that cannot be reached or listed.
        Patch("pydantic_ai.mcp", "MCPToolset.__aenter__", on_error(tools.server_failed), ()),
        Patch("pydantic_ai.mcp", "MCPToolset.get_tools", on_error(tools.server_failed), ()),
        # No hook hears of these calls.
        Patch(_MANAGER, "ToolManager._raw_execute", scoped(tools.tool_body), _TOOLS),
        Patch(_MANAGER, "ToolManager._make_validation_failure", before(tools.unknown_tool), _TOOLS),
        Patch("pydantic_ai._tool_execution", "_ToolCallProcessor._call_tool", before(tools.deferred), _TOOLS),
        # To a hook, a reader that leaves looks like a timeout.
        Patch(_AGENT, "Agent.iter", around(runs.iterating)),
        Patch(_EVENTS, "AbstractAgent.run_stream_events", around(runs.streaming_events)),
        Patch(_GRAPH, "ModelRequestNode._record_interrupted_stream", before(models.stream_stopped), ()),
        Patch(_GRAPH, "_cancel_task", before(models.stream_cancelling), ()),
    ]
)
install, uninstall = PATCHES.apply, PATCHES.undo
