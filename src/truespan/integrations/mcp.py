"""MCP: one tool step for each call of a client, and one trace with its server."""

from __future__ import annotations

import sys
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import propagate, trace
from opentelemetry.context import Context

from ..conventions.dialects.mcp import SIGN_IN_REQUIRED
from ..core import guard
from ..core.outcomes import CONTAINERS, INTERRUPTED, UNKNOWN, Kind, failure
from ..core.results import is_word, returned_failure, verdict_of_result
from ..core.values import field, stored_fields
from ..runtime import ambient
from ..runtime.modules import module_exists
from ..runtime.observing import own_step
from ..runtime.patching import Patch, PatchSet, around, before
from ..runtime.registry import INTEGRATIONS
from ..runtime.scopes import StepScope, scoped
from ..runtime.step import TrackedStep
from ..runtime.tracker import live
from ..spans.step import Writes
from ..turn import carriers

_TRACELOOP = "opentelemetry.instrumentation.mcp"
# MCP's own spans have the protocol's code as their error type.
_CONNECTION_CLOSED = "-32000"

_is_tracing = INTEGRATIONS["mcp"].is_tracing
_propagating = guard.Guard("the propagator", guard.foreign_error)


class _Call(StepScope):
    step: TrackedStep

    def returned(self, value: Any) -> None:
        if _asks_for_input(value):
            self.step.finish(INTERRUPTED)
        elif (content := field(value, "content")) is None:  # an extension's handle for a result to come
            self.step.finish(UNKNOWN)
        else:
            self.step.set_output("\n".join(field(part, "text") or f"[{part.type}]" for part in content))
            self.step.finish(verdict_of_result(self.step.name, value))

    def raised(self, error: BaseException) -> None:
        if field(field(error, "error"), "code") == SIGN_IN_REQUIRED:
            self.step.finish(INTERRUPTED)
        else:
            self.step.raised(error)


def _asks_for_input(result: object) -> bool:
    read = stored_fields(result)
    return is_word(read("result_type") or read("resultType"), "input_required")


def _begin(_client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
    if not _is_tracing() or _is_in_tool():
        return None
    given = dict(zip(("name", "arguments"), args, strict=False), **kwargs)
    writes = Writes.IF_NONE_CAME if _is_traceloop_on() else Writes.ALWAYS
    return _Call(live.start(Kind.TOOL, given.get("name"), None, {}, given.get("arguments"), writes=writes))


def _is_traceloop_on() -> bool:
    """Traceloop's instrumentation makes a tool span for each call, which then takes the place of ours."""
    instrumentor = field(field(sys.modules.get(_TRACELOOP), "McpInstrumentor"), "_instance")
    return field(instrumentor, "is_instrumented_by_opentelemetry") is True


def _is_in_tool() -> bool:
    """A framework's tool step, or our own around `Client.call_tool`, already stands for the call."""
    step = ambient.current_step()
    if step is not None and step.kind in CONTAINERS:
        step = step.owner()
    return step is not None and step.kind is Kind.TOOL and step.verdict is None


def _begin_and_send_context(client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
    scope = _begin(client, args, kwargs)
    if _is_tracing() and (fields := _trace_fields(ambient.context_inside(scope.step) if scope else None)):
        with guard.Guard("a request's meta", guard.foreign_error):
            kwargs["meta"] = {**fields, **(kwargs.get("meta") or {})}
    return scope


@_propagating
def _trace_fields(context: Context | None = None) -> dict[str, str]:
    fields: dict[str, str] = {}
    if trace.get_current_span(context).get_span_context().is_valid:
        propagate.inject(fields, context)
    return fields


def _notify(function: Any, _dispatcher: Any, args: Any, kwargs: Any) -> Any:
    if args[:1] == ("notifications/cancelled",) and _is_tracing() and (fields := _trace_fields()):
        with guard.Guard("cancelling an MCP request"):
            args = (args[0], {"_meta": fields, **args[1]}, *args[2:])
    return function(*args, **kwargs)


def _serve_in_span(function: Any, _middleware: Any, args: Any, kwargs: Any) -> Any:
    if len(args) != 2 or field(args[0], "method") != "tools/call":
        return function(*args, **kwargs)

    async def call_next(request: Any) -> Any:
        result = await args[1](request)
        with guard.Guard("reading an MCP result"):
            if (step := ambient.step_of(trace.get_current_span())) is not None:
                step.report(INTERRUPTED if _asks_for_input(result) else returned_failure(result))
        return result

    return function(args[0], call_next, **kwargs)


def _request_ended(_: Any, args: Any, _kwargs: Any) -> None:
    """Only a closed connection ends a request that was sent with neither a response nor an exception."""
    span, _method, result = args
    request = own_step(span) if result is None and sys.exc_info()[1] is None else None
    if request is not None and request.kind is Kind.PLUMBING and "jsonrpc.request.id" in span.attributes:
        request.report(failure("Connection closed", _CONNECTION_CLOSED))


async def _serve_in_callers_trace(function: Any, _server: Any, args: Any, kwargs: Any) -> Any:
    token = None
    with _propagating:
        if _is_tracing() and (fields := carriers.fields_of(args[0].request_meta or ())):
            token = otel_context.attach(carriers.context_for(fields))
    try:
        return await function(*args, **kwargs)
    finally:
        if token is not None:
            ambient.restore(token)


# MCP has no global hook, and a client's middleware does not see what `call_tool` raises after the request.
_VERSION_1 = [
    Patch("mcp.client.session", "ClientSession.call_tool", scoped(_begin_and_send_context)),
    # Version 1 neither sends nor reads trace context.
    Patch("mcp.server.lowlevel.server", "Server._handle_request", around(_serve_in_callers_trace)),
]
_VERSION_2 = [
    Patch("mcp.client.client", "Client.call_tool", scoped(_begin)),
    Patch("mcp.client.session", "ClientSession.call_tool", scoped(_begin)),
    # Without context, the server's span of a cancellation is a trace of its own.
    Patch("mcp.shared.jsonrpc_dispatcher", "JSONRPCDispatcher.notify", around(_notify)),
    # A request's span shows only a response, so it looks healthy when the server died.
    Patch("mcp.shared._otel", "record_result", before(_request_ended)),
    # The server's span has no reason for a failure, and no sign of a request for input.
    Patch("mcp.server._otel", "OpenTelemetryMiddleware.__call__", around(_serve_in_span)),
]

PATCHES = PatchSet("mcp", _VERSION_2 if module_exists("mcp.client.client") else _VERSION_1)
install, uninstall = PATCHES.apply, PATCHES.undo
