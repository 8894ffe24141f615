"""An MCP 2 client with no framework, and a server in another process."""

import contextlib
import gc
import json
import logging

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

import truespan

from ..cast import ANSWER, DOWN, NOT_FOUND, scenario
from ..expected import CANCELLED, LEAD, LOOKUP, OK, PAUSED, SEND, Expected, Step, error
from . import _servers
from ._mcp import call, call_and_cancel, call_in_tool, ends, stdio_server
from ._mcp_server import trace_alone, version_2  # noqa: F401

ENVIRONMENT = "mcp"
REQUESTS = {"tool lookup": ("MCP send tools/call",)}
SWITCHES = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
LACKS = {
    "call_unparsable": "The client is given arguments that are already parsed.",
    "*": "MCP has only tool calls: no model, agent or workflow.",
}


@contextlib.asynccontextmanager
async def connected(mode, **options):
    """In the mode `session`, the calls go past `Client` to its session."""
    with contextlib.nullcontext() if mode == "stdio" else _servers.shared("_mcp_server").recorded() as server:
        async with Client(f"{server.url}/mcp" if server else stdio_server(), **options) as client:
            yield client.session if mode == "session" else client


async def ask(mode, order, client_options=None, **options):
    async with connected(mode, **(client_options or {})) as client:
        return await call(client, order, **options)


def person(action):
    async def answer(context, params):
        return types.ElicitResult(action=action, content={} if action == "accept" else None)

    return {"elicitation_callback": answer, "input_required_max_rounds": 2}


@scenario("http", "stdio", "session", expect=ends(OK))
def answers(mode):
    return ask(mode, "answer")


@scenario("http", expect=ends(OK))
def result_mentions_errors(mode):
    return ask(mode, "mention_errors")


@scenario("http", "session", expect=ends(error(NOT_FOUND, "tool_error")))
def is_error(mode):
    return ask(mode, "fail")


@scenario("memory", expect=ends(error(NOT_FOUND)))
async def server_in_the_same_process(mode):
    async with Client(version_2(), mode="legacy") as client:
        return await call(client, "fail")


@scenario("http", "session", expect=ends(error("Invalid structured content")))
def result_breaks_schema(mode):
    return ask(mode, "break_schema")


@scenario("stdio", expect=ends(error("timed out")))
def times_out(mode):
    return ask(mode, "hang", read_timeout_seconds=0.2)


@scenario("http", "stdio", expect=ends(CANCELLED))
async def cancelled(mode):
    async with connected(mode) as client:
        await call_and_cancel(client)


@scenario("stdio", expect=ends(error("Connection closed")))
def server_is_killed(mode):
    return ask(mode, "die")


@scenario("http", expect=ends(PAUSED))
def sign_in_required(mode):
    return ask(mode, "sign_in")


@scenario("session", expect=ends(PAUSED))
def input_required(mode):
    return ask(mode, "ask", person("accept"), allow_input_required=True)


@scenario("http", expect=ends(OK))
def question_is_answered(mode):
    return ask(mode, "ask", person("accept"))


@scenario("http", expect=ends(OK))
def question_is_declined(mode):
    return ask(mode, "ask", person("decline"))


@scenario("http", expect=ends(error("no one is there")))
def callback_fails(mode):
    async def refuse(context, params):
        return types.ErrorData(code=-32603, message="no one is there")

    return ask(mode, "ask", {"elicitation_callback": refuse})


@scenario("http", expect=ends(error("more than 2 rounds")))
def input_rounds_exhausted(mode):
    return ask(mode, "ask_for_ever", person("accept"))


@scenario("http", expect=Expected({LEAD: OK, SEND: error(NOT_FOUND)}))
async def inside_a_tool(mode):
    async with connected(mode) as client:
        await call_in_tool(client)


@scenario("http", steps={LOOKUP: error(DOWN)})
def call_refused(mode):
    return ask(mode, "refuse")


@scenario("http", steps={LEAD: OK})
def direct_call_fails(mode):
    return ask(mode, "refuse")


def older_server(is_up):
    """Speaks only the handshake of version 1, over a transport that needs no socket."""
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "serverInfo": {"name": "old", "version": "1"},
    }
    results = {"initialize": hello, "tools/list": {"tools": []}}
    results["tools/call"] = {"content": [{"type": "text", "text": ANSWER}]}

    def answer(request):
        asked = json.loads(request.content or "{}")
        if "id" not in asked:
            return httpx2.Response(202)
        if asked["method"] == "tools/call" and not is_up:
            return httpx2.Response(503)
        refusal = {"error": {"code": -32601, "message": "Method not found"}}
        reply = {"result": results[asked["method"]]} if asked["method"] in results else refusal
        return httpx2.Response(200, json={"jsonrpc": "2.0", "id": asked["id"], **reply})

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    return Client(streamable_http_client("http://127.0.0.1/mcp", http_client=http))


@scenario("http")
async def version_probe(mode):
    async with older_server(is_up=True) as client:
        return await call(client, "answer")


@scenario("http", steps={"tool server": None, LOOKUP: error()})
async def tool_server_down(mode):
    """With no framework, a server is only reached by a call."""
    async with older_server(is_up=False) as client:
        return await call(client, "answer")


async def through_fastmcp(mode, ending):
    """In the mode `task` the client waits for the task, and in `handle` and `dropped` its caller decides."""
    from fastmcp import Client, FastMCP
    from fastmcp_tasks import TasksExtension, call_tool_task

    logging.getLogger("fastmcp").setLevel(logging.CRITICAL)
    server = FastMCP("billing")
    server.add_extension(TasksExtension())

    @server.tool(task=mode != "call")
    async def lookup() -> str:
        if isinstance(ending, Exception):
            raise ending
        return ending

    async with Client(server) as client:
        with truespan.run("lead"), contextlib.suppress(Exception):
            if mode in ("call", "task"):
                await client.call_tool("lookup")
            elif mode == "handle":
                await (await call_tool_task(client, "lookup")).result()
            else:
                await call_tool_task(client, "lookup")
                gc.collect()


@scenario("task", "handle")
def mcp_task_fails(mode):
    return through_fastmcp(mode, ConnectionError(DOWN))


@scenario("call", "task", "handle", expect=ends(OK))
def fastmcp_answers(mode):
    return through_fastmcp(mode, ANSWER)


@scenario("call", "handle", expect=ends(error(NOT_FOUND)))
def fastmcp_returns_its_failure(mode):
    return through_fastmcp(mode, f"Error: {NOT_FOUND}")


@scenario("dropped", expect=ends(Step(("unknown",))))
def nobody_waits_for_the_task(mode):
    return through_fastmcp(mode, ANSWER)
