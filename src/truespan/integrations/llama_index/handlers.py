"""The dispatcher's handlers. It calls them in one order, both at a span's start and at its end.

`First` starts and ends a step before any other handler hears of the span, so that another tracer's span can
stand for the step. `Last` restores the context after the others have restored theirs.
"""

from __future__ import annotations

import contextlib
from typing import Any

from llama_index.core.instrumentation import NullEventHandler, NullSpanHandler, root_dispatcher

from ...kit import Kind, context
from . import models, tools, workflows
from .calls import LLAMA, Call, open_calls

# By span id: the claim on another tracer's span, open from `First` until `Last` has heard of the start.
_claims: dict[str, contextlib.ExitStack] = {}


class First(NullSpanHandler):
    @LLAMA.guard
    def span_enter(self, id_: str, **span: Any) -> None:
        if not LLAMA.is_tracing():
            return
        beside = LLAMA.has_peer(root_dispatcher.span_handlers)
        _put_last_in_place()
        if (call := _begin(id_, span, beside)) is not None:
            call.enter(id_)
        if beside:
            _claims[id_] = claim = contextlib.ExitStack()
            claim.enter_context(context.standing_for(call.step if call else None))

    @LLAMA.guard
    def span_exit(self, id_: str, result: object = None, err: BaseException | None = None, **_: Any) -> None:
        if (call := open_calls.get(id_)) is not None:
            _put_last_in_place()
            call.end(result, err)
        elif found := tools.flagged_failure(result):
            inner = context.own_step()
            if inner is not None and inner.kind is Kind.PLUMBING:  # another tracer's second span of a tool
                inner.report(found)

    span_drop = span_exit


class Last(NullSpanHandler):
    """Does nothing once another handler has been added after it."""

    @LLAMA.guard
    def span_enter(self, id_: str, **_: Any) -> None:
        if root_dispatcher.span_handlers[-1] is self and (claim := _claims.pop(id_, None)):
            claim.close()

    @LLAMA.guard
    def span_exit(self, id_: str, **_: Any) -> None:
        if root_dispatcher.span_handlers[-1] is self and (call := open_calls.get(id_)):
            call.leave()

    span_drop = span_exit


class Events(NullEventHandler):
    @LLAMA.guard
    def handle(self, event: Any, **_: Any) -> None:
        if (call := open_calls.get(event.span_id)) is not None:
            call.hear(type(event).__name__, event)


def _put_last_in_place() -> None:
    """The dispatcher is walking this list, and so reaches a handler that is appended now."""
    if type(root_dispatcher.span_handlers[-1]) is not Last:
        root_dispatcher.span_handlers.append(Last())


def _begin(span_id: str, span: dict[str, Any], beside: bool) -> Call | None:
    method = span_id.partition("-")[0].rpartition(".")[2]
    instance, arguments = span.get("instance"), span["bound_args"].arguments
    parent = open_calls.get(span.get("parent_id"))
    if instance is None and isinstance(parent, workflows.Run):
        if parent.agents and method == "call_tool":
            return tools.ToolCall(parent, arguments["ev"], beside)
        return parent.begin_step(method, arguments, beside)
    if method == "run" and "init_state" in arguments:
        return workflows.Run(instance, arguments, beside)
    return models.begin(instance, method, arguments, beside) or tools.direct_call(
        instance, method, arguments, beside
    )
