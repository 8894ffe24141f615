"""An MCP server, of either version, whose tool `lookup` does what its argument names."""

import asyncio
import logging
from importlib import metadata

from mcp import types
from mcp.shared.exceptions import UrlElicitationRequiredError

import truespan

from ..cast import ANSWER, DOWN, NOT_FOUND
from . import _servers

IS_VERSION_1 = metadata.version("mcp").startswith("1.")
_ORDER = {"type": "object", "properties": {"order": {"type": "string"}}}
_BALANCE = {"type": "object", "properties": {"balance": {"type": "number"}}, "required": ["balance"]}
_TOOLS = {"tools": [{"name": "lookup", "inputSchema": _ORDER, "outputSchema": _BALANCE}]}
_QUESTION = {"message": "Which customer?", "requestedSchema": _ORDER}


def trace_alone(provider):
    """Version 2 traces itself."""
    if IS_VERSION_1:
        from opentelemetry.instrumentation.mcp import McpInstrumentor

        McpInstrumentor().instrument(tracer_provider=provider)


def result(text, **more):
    whole = {"content": [{"type": "text", "text": text}], "structuredContent": {"balance": 1}}
    return types.CallToolResult.model_validate(whole | more)


def protocol_error():
    from mcp.shared import exceptions

    if IS_VERSION_1:
        return exceptions.McpError(types.ErrorData(code=-32603, message=DOWN))
    return exceptions.MCPError(-32603, DOWN)


async def lookup(order, progress, answers=None):
    match order:
        case "answer":
            with truespan.tool("query"):
                return result(ANSWER)
        case "mention_errors":
            return result("Error rates fell: 3 failed payments were found")
        case "fail":
            return result(NOT_FOUND, isError=True)
        case "refuse":
            raise protocol_error()
        case "break_schema":
            return result(ANSWER, structuredContent={"balance": "much"})
        case "sign_in":
            page = {"message": "Please sign in.", "url": "http://127.0.0.1/sign-in", "elicitationId": "1"}
            raise UrlElicitationRequiredError([types.ElicitRequestURLParams.model_validate(page)])
        case "ask" if answers:
            return result(answers["who"].action)
        case "ask" | "ask_for_ever":
            question = {"method": "elicitation/create", "params": _QUESTION}
            return types.InputRequiredResult.model_validate({"inputRequests": {"who": question}})
        case "die":
            _servers.die()
        case "hang":
            await progress()
            await asyncio.Event().wait()


def version_1():
    from mcp.server.lowlevel import Server

    async def list_tools(_):
        return types.ServerResult(types.ListToolsResult.model_validate(_TOOLS))

    async def call_tool(request):
        def progress():
            context = server.request_context
            return context.session.send_progress_notification(context.meta.progressToken, 0)

        return types.ServerResult(await lookup(request.params.arguments["order"], progress))

    server = Server("billing")
    server.request_handlers.update({types.ListToolsRequest: list_tools, types.CallToolRequest: call_tool})
    return server


def version_2():
    from mcp.server.lowlevel import Server

    async def list_tools(context, params):
        return types.ListToolsResult.model_validate(_TOOLS)

    async def call_tool(context, params):
        return await lookup(
            params.arguments["order"], lambda: context.session.report_progress(0), params.input_responses
        )

    return Server("billing", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(server):
    from mcp.server.stdio import stdio_server

    async with stdio_server() as (read, write):
        await server.run(read, write, server.create_initialization_options())


if __name__ == "__main__":
    logging.getLogger("mcp").setLevel(logging.CRITICAL)
    open_spans = _servers.set_up(trace_alone)
    server = version_1() if IS_VERSION_1 else version_2()
    if listener := _servers.listener():
        _servers.serve(server.streamable_http_app(), listener, open_spans)
    else:
        asyncio.run(serve_stdio(server))
