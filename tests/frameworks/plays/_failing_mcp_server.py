"""An MCP server on stdio whose `lookup` returns a result with `isError`."""

import mcp.server
from mcp.types import CallToolResult

from ..cast import NOT_FOUND

server = (getattr(mcp.server, "MCPServer", None) or mcp.server.FastMCP)("billing")


@server.tool()
def lookup() -> CallToolResult:
    """Find the customer."""
    return CallToolResult.model_validate({"content": [{"type": "text", "text": NOT_FOUND}], "isError": True})


server.run()
