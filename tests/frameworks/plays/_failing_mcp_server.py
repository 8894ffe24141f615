"""An MCP server on stdio whose `lookup` returns a result with `isError`."""

from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent

from ..cast import NOT_FOUND

server = MCPServer("billing")


@server.tool()
def lookup() -> CallToolResult:
    """Find the customer."""
    return CallToolResult(content=[TextContent(type="text", text=NOT_FOUND)], is_error=True)


server.run()
