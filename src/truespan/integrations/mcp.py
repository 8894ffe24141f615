"""MCP: one tool step for each call of a client, and one trace with its server."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from typing import Any

from ..conventions.dialects.mcp import CONNECTION_CLOSED, SIGN_IN_REQUIRED
from ..kit import (
    INTEGRATIONS,
    INTERRUPTED,
    UNKNOWN,
    Kind,
    Patch,
    Step,
    StepScope,
    Verdict,
    after,
    around,
    before,
    cancelled,
    context,
    error_types,
    failure,
    module_exists,
    scoped,
    services,
    values,
    verdict_of_result,
)

MCP = INTEGRATIONS["mcp"]
# By task id, the calls that the server runs as tasks. A poll ends each, or else the loss of its handle.
_tasks: dict[str, Step] = {}


class _Call(StepScope):
    step: Step

    def returned(self, value: Any) -> None:
        if task_id := values.field(value, "task_id"):
            _tasks[task_id] = self.step
            weakref.finalize(value, _end_task, task_id, UNKNOWN).atexit = False
        else:
            self.step.finish(_read(self.step, value))

    def raised(self, error: BaseException) -> None:
        if values.field(values.field(error, "error"), "code") == SIGN_IN_REQUIRED:
            self.step.finish(INTERRUPTED)
        else:
            self.step.raised(error)


def _read(tool: Step, result: object) -> Verdict:
    parts = map(values.fields, values.field(result, "content") or ())
    tool.set_output("\n".join(part("text") or f"[{part('type')}]" for part in parts))
    return _verdict(tool.name, result)


def _polled(task: Any, *_: object) -> None:
    if not _tasks or (tool := _tasks.get(task_id := values.field(task, "task_id"))) is None:
        return
    status, message = values.field(task, "status"), values.field(task, "status_message")
    if status == "completed":
        _end_task(task_id, _read(tool, values.field(task, "result")))
    elif status == "failed":
        _end_task(task_id, failure(values.field(task, "error") or message, error_types.TOOL_ERROR))
    elif status == "cancelled":
        _end_task(task_id, cancelled(message))


@MCP.guard
def _end_task(task_id: str, verdict: Verdict) -> None:
    if (tool := _tasks.pop(task_id, None)) is not None:
        tool.finish(verdict)


def _verdict(name: str, result: object) -> Verdict:
    read = values.stored_fields(result)
    if values.is_word(read("result_type") or read("resultType"), "input_required"):
        return INTERRUPTED
    # A result with no content is an extension's handle for a result to come.
    return UNKNOWN if read("content") is None else verdict_of_result(name, result)


def _begin(_client: Any, args: tuple[Any, ...], kwargs: dict[str, Any], beside: bool = False) -> _Call | None:
    if not MCP.is_tracing() or _is_in_tool():
        return None
    given = dict(zip(("name", "arguments"), args, strict=False), **kwargs)
    beside = beside or MCP.has_peer()
    return _Call(MCP.start(Kind.TOOL, given.get("name"), input=given.get("arguments"), beside=beside))


def _is_in_tool() -> bool:
    """A framework's tool step, or our own around `Client.call_tool`, already stands for the call."""
    step = context.current_step()
    if step is not None and step.kind in (Kind.NODE, Kind.PLUMBING):
        step = step.owner()
    return step is not None and step.kind is Kind.TOOL and step.verdict is None


def _begin_and_send_context(client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call | None:
    scope = _begin(client, args, kwargs)
    if MCP.is_tracing() and (fields := context.headers(scope.step if scope else None)):
        with MCP.guard:
            kwargs["meta"] = {**fields, **(kwargs.get("meta") or {})}
    return scope


def _notify(function: Any, _dispatcher: Any, args: Any, kwargs: Any) -> Any:
    if args[:1] == ("notifications/cancelled",) and MCP.is_tracing() and (fields := context.headers()):
        with MCP.guard:
            args = (args[0], {"_meta": fields, **args[1]}, *args[2:])
    return function(*args, **kwargs)


def _serve_in_span(function: Any, _middleware: Any, args: Any, kwargs: Any) -> Any:
    if len(args) != 2 or values.field(args[0], "method") != "tools/call":
        return function(*args, **kwargs)

    async def call_next(request: Any) -> Any:
        result = await args[1](request)
        with MCP.guard:
            if (step := context.step_of()) is not None:
                step.report(_verdict(step.name, result))
        return result

    return function(args[0], call_next, **kwargs)


def _request_ended(_: Any, args: Any, _kwargs: Any) -> None:
    """Only a closed connection ends a request that was sent with neither a response nor an exception."""
    span, _method, result = args
    request = context.own_step(span) if result is None and sys.exc_info()[1] is None else None
    if request is not None and request.kind is Kind.PLUMBING and "jsonrpc.request.id" in span.attributes:
        request.report(failure("Connection closed", CONNECTION_CLOSED))


async def _serve_in_callers_trace(function: Any, _server: Any, args: Any, kwargs: Any) -> Any:
    token = services.join(values.field(args[0], "request_meta") or ()) if args and MCP.is_tracing() else None
    try:
        return await function(*args, **kwargs)
    finally:
        if token is not None:
            context.restore(token)


# MCP has no global hook, and a client's middleware does not see what `call_tool` raises after the request.
_VERSION_1 = [
    Patch("mcp.client.session", "ClientSession.call_tool", scoped(_begin_and_send_context)),
    # Version 1 neither sends nor reads trace context.
    Patch("mcp.server.lowlevel.server", "Server._handle_request", around(_serve_in_callers_trace), ()),
]
_VERSION_2 = [
    Patch("mcp.client.client", "Client.call_tool", scoped(_begin)),
    Patch("mcp.client.session", "ClientSession.call_tool", scoped(_begin)),
    # The outcome of a task comes in the reply to another request.
    Patch("mcp.client.session", "ClientSession.send_request", after(_polled), ()),
    # Without context, the server's span of a cancellation is a trace of its own.
    Patch("mcp.shared.jsonrpc_dispatcher", "JSONRPCDispatcher.notify", around(_notify), ()),
    # A request's span shows only a response, so it looks healthy when the server died.
    Patch("mcp.shared._otel", "record_result", before(_request_ended), ()),
    # The server's span has no reason for a failure, and no sign of a request for input.
    Patch("mcp.server._otel", "OpenTelemetryMiddleware.__call__", around(_serve_in_span), ()),
]

# FastMCP's client makes a span for the call, which has no result to read.
_FASTMCP = Patch(
    "fastmcp.client.mixins.tools", "ClientToolsMixin.call_tool_mcp", scoped(partial(_begin, beside=True)), ()
)

PATCHES = MCP.patches([*(_VERSION_2 if module_exists("mcp.client.client") else _VERSION_1), _FASTMCP])
install, uninstall = PATCHES.apply, PATCHES.undo
