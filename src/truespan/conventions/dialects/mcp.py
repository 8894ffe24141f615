"""The dialect of MCP."""

from __future__ import annotations

from .dialect import Dialect

DIALECT = Dialect("MCP", scopes=("mcp-python-sdk", "fastmcp"))
