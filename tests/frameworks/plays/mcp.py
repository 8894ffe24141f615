"""An MCP 2 client with no framework, and a server in another process."""

import contextlib

from mcp import Client, types

from ..cast import DOWN, NOT_FOUND, scenario
from ..expected import CANCELLED, LEAD, OK, PAUSED, SEND, Expected, error
from . import _servers
from ._mcp import call, call_and_cancel, call_in_tool, ends, stdio_server
from ._mcp_server import trace_alone, version_2  # noqa: F401

ENVIRONMENT = "mcp"
REQUESTS = {"tool lookup": ("MCP send tools/call",)}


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


@scenario("http", expect=ends(error(DOWN)))
def protocol_error(mode):
    return ask(mode, "refuse")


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
