"""An MCP 1 client with no framework, and a server in another process. Alone, Traceloop traces them."""

import contextlib
from datetime import timedelta

from mcp import ClientSession
from mcp.client import stdio

from ..cast import DOWN, NOT_FOUND, scenario
from ..expected import CANCELLED, LEAD, LOOKUP, OK, PAUSED, SEND, Expected, error
from ._mcp import call, call_and_cancel, call_in_tool, ends, ignore, stdio_server
from ._mcp_server import trace_alone  # noqa: F401

ENVIRONMENT = "mcp1"
# Traceloop turns each exception of a request into an `AttributeError`, so beside it the reasons are lost.
SET_UPS = ("configure",)
LACKS = {
    "call_unparsable": "The client is given arguments that are already parsed.",
    "mcp_task_fails": "In version 1, tasks are experimental and are not started by `call_tool`.",
    "version_probe": "Version 1 agrees on a version in its handshake, with no probe.",
    "*": "MCP has only tool calls: no model, agent or workflow.",
}


@contextlib.asynccontextmanager
async def connected():
    async with stdio.stdio_client(stdio_server()) as streams, ClientSession(*streams) as session:
        await session.initialize()
        yield session


async def ask(order, **options):
    async with connected() as session:
        return await call(session, order, **options)


@scenario("stdio", expect=ends(OK))
def answers(mode):
    return ask("answer", meta={"tenant": "acme"})


@scenario("stdio", expect=ends(error(NOT_FOUND)))
def is_error(mode):
    return ask("fail")


@scenario("stdio", expect=ends(error("Invalid structured content")))
def result_breaks_schema(mode):
    return ask("break_schema")


@scenario("stdio", expect=ends(error("Timed out")))
def times_out(mode):
    return ask("hang", read_timeout_seconds=timedelta(seconds=0.2), progress_callback=ignore)


@scenario("stdio", expect=ends(CANCELLED))
async def cancelled(mode):
    async with connected() as session:
        await call_and_cancel(session)


@scenario("stdio", steps={"tool server": None, LOOKUP: error("Connection closed")})
def tool_server_down(mode):
    return ask("die")


@scenario("stdio", expect=ends(PAUSED))
def sign_in_required(mode):
    return ask("sign_in")


@scenario("stdio", expect=Expected({LEAD: OK, SEND: error(NOT_FOUND)}))
async def inside_a_tool(mode):
    async with connected() as session:
        await call_in_tool(session)


@scenario("stdio", steps={LOOKUP: error(DOWN)})
def call_refused(mode):
    return ask("refuse")


@scenario("stdio", steps={LEAD: OK})
def direct_call_fails(mode):
    return ask("refuse")
