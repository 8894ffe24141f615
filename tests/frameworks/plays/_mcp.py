"""What the plays of both versions of MCP share."""

import contextlib
import os
import sys

from mcp import StdioServerParameters

import truespan

from .. import cast
from ..expected import LEAD, LOOKUP, OK, Expected
from . import _servers


def ends(step):
    return Expected({LEAD: OK, LOOKUP: step})


def stdio_server():
    cast.span_files.append(span_file := _servers.new_file())
    arguments = _servers.arguments("_mcp_server", span_file)
    return StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))


async def call(client, order, **options):
    """The lead answers whatever the call raises."""
    with truespan.run("lead"):
        try:
            result = await client.call_tool("lookup", {"order": order}, **options)
        except Exception:
            return "raised"
    return result.content[0].text if hasattr(result, "content") else type(result).__name__


async def call_and_cancel(client):
    async def progress(*_):
        hang.started.set()

    hang = cast.Hang()
    with truespan.run("lead"), contextlib.suppress(TimeoutError):
        await hang.time_out(client.call_tool("lookup", {"order": "hang"}, progress_callback=progress))


async def call_in_tool(client):
    with truespan.run("lead"), truespan.tool("send") as tool:
        tool.set_output(await client.call_tool("lookup", {"order": "fail"}))


async def ignore(*_):
    pass
