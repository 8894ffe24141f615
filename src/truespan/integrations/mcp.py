"""MCP clients."""

from ..runtime.patching import PatchSet

_PATCHES = PatchSet("mcp", [])
install, uninstall = _PATCHES.apply, _PATCHES.undo
