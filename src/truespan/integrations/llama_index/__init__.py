"""LlamaIndex. Of the spans that its dispatcher announces, we keep those that are steps.

We wrap the dispatcher and add no handler, because handlers hear of a start and of an end in the same order.
Ours has to be first in and last out, to keep the context right and to pair another tracer's span with a step.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ...core.guard import Guard
from ...core.outcomes import failure
from ...core.results import TOOL_ERROR
from ...runtime import ambient
from ...runtime.coexistence import peer_among
from ...runtime.patching import Patch, PatchSet, around, before, on_error
from ...runtime.registry import INTEGRATIONS
from ...spans.step import Writes
from . import models, workflows
from .calls import Call, open_calls

_guard = Guard("the LlamaIndex integration")


@_guard
def _begin(span: dict[str, Any]) -> tuple[Call | None, bool]:
    """The call that a span is, and whether another tracer is about to make a span of it."""
    has_peer = peer_among(sys.modules[_PACKAGE].root_dispatcher.span_handlers, "llama_index") is not None
    writes = Writes.IF_NONE_CAME if has_peer else Writes.ALWAYS
    method = span["id_"].partition("-")[0].rpartition(".")[2]
    instance, arguments = span.get("instance"), span["bound_args"].arguments
    parent = open_calls.get(span.get("parent_id"))
    if instance is None and isinstance(parent, workflows.Run):
        call: Call | None = parent.begin_step(method, arguments, writes)
    elif method == "run" and "init_state" in arguments:
        call = workflows.Run(instance, arguments, writes)
    else:
        call = models.begin(instance, method, arguments, writes)
    if call is not None:
        call.enter(span["id_"])
    return call, has_peer


def _entering(announce: Callable[..., Any], _: object, args: Any, span: Any) -> Any:
    is_ours = not args and INTEGRATIONS["llama_index"].is_tracing()
    call, has_peer = (is_ours and _begin(span)) or (None, False)
    if not has_peer:
        return announce(*args, **span)
    with ambient.standing_for(call.step if call else None):
        return announce(*args, **span)


def _leaving(announce: Callable[..., Any], _: object, args: Any, span: Any) -> Any:
    call = open_calls.get(span.get("id_"))
    if call is None:
        _repair_inner_span(span.get("result"))
        return announce(*args, **span)
    call.end(span.get("result"), span.get("err"))
    try:
        return announce(*args, **span)
    finally:
        call.leave()


@_guard
def _repair_inner_span(result: object) -> None:
    """A peer has a second span for a tool, inside the one that stands for the step."""
    if (
        (failed := workflows.failed_output(result))
        and (inner := ambient.current_step())
        and inner.is_shadowed
    ):
        inner.report(failure(failed.content, TOOL_ERROR))


def _event(_: object, args: Any, kwargs: Any) -> None:
    event = args[0] if args else kwargs["event"]
    if (call := open_calls.get(event.span_id)) is not None:
        call.hear(type(event).__name__, event)


def _peer_starts_span(handler: Any, _: object, kwargs: Any) -> None:
    """OpenInference has no span for an agent that was handed to. With no parent, it takes the current one."""
    run = open_calls.get(kwargs.get("parent_span_id"))
    is_handed_off = isinstance(run, workflows.Run) and run.agent is not run.step
    if (
        is_handed_off
        and peer_among([handler], "llama_index")
        and not handler._separate_trace_from_runtime_context
    ):
        kwargs["parent_span_id"] = None


_PACKAGE = "llama_index_instrumentation"
_DISPATCHER = f"{_PACKAGE}.dispatcher"
_PATCHES = PatchSet(
    "llama-index-core",
    [
        Patch(_DISPATCHER, "Dispatcher.span_enter", around(_entering)),
        Patch(_DISPATCHER, "Dispatcher.span_exit", around(_leaving)),
        Patch(_DISPATCHER, "Dispatcher.span_drop", around(_leaving)),
        Patch(_DISPATCHER, "Dispatcher.event", before(_event)),
        # The dispatcher sees a step that waits as one that returned None.
        Patch("workflows.context.context", "Context.wait_for_event", on_error(workflows.wait_raised)),
        Patch(
            "openinference.instrumentation.llama_index._handler",
            "_SpanHandler.new_span",
            before(_peer_starts_span),
        ),
    ],
)

install, uninstall = _PATCHES.apply, _PATCHES.undo
