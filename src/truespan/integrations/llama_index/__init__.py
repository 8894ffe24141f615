"""LlamaIndex. Handlers on its root dispatcher keep the spans that are steps."""

from __future__ import annotations

from typing import Any

from llama_index.core.instrumentation import root_dispatcher

from ...kit import Kind, Patch, before, on_error
from . import handlers, workflows
from .calls import LLAMA, open_calls


def _peer_starts_span(handler: Any, _: object, kwargs: Any) -> None:
    """OpenInference has no span for an agent that was handed to. With no parent, it takes the current one."""
    run = open_calls.get(kwargs.get("parent_span_id"))
    is_handed_off = isinstance(run, workflows.Run) and run.agent is not run.step
    if is_handed_off and LLAMA.has_peer([handler]) and not handler._separate_trace_from_runtime_context:
        kwargs["parent_span_id"] = None


PATCHES = LLAMA.patches(
    [
        # The dispatcher sees a step that waits as one that returned None.
        Patch(
            "workflows.context.context",
            "Context.wait_for_event",
            on_error(workflows.wait_raised),
            hides=(Kind.NODE, Kind.TOOL),
        ),
        Patch(
            "openinference.instrumentation.llama_index._handler",
            "_SpanHandler.new_span",
            before(_peer_starts_span),
            hides=(),
        ),
    ],
)


def install() -> None:
    PATCHES.apply()
    root_dispatcher.span_handlers = [handlers.First(), *root_dispatcher.span_handlers]
    root_dispatcher.event_handlers = [handlers.Events(), *root_dispatcher.event_handlers]


def uninstall() -> None:
    PATCHES.undo()
    root_dispatcher.span_handlers = _others(root_dispatcher.span_handlers)
    root_dispatcher.event_handlers = _others(root_dispatcher.event_handlers)


def _others(listed: list[Any]) -> list[Any]:
    return [each for each in listed if type(each).__module__ != handlers.__name__]
