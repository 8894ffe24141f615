"""The dialect of MCP. A server's `tools/call` span is a tool by its own attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...core.outcomes import INTERRUPTED, SUCCESS, Kind, Outcome, Verdict
from .. import attributes as attr
from ..span_record import SpanRecord
from .dialect import Dialect, Role

# The protocol error by which a server asks a person to open a URL, usually to sign in.
SIGN_IN_REQUIRED = -32042
# The code that the client gives to a request whose connection has closed.
CONNECTION_CLOSED = "-32000"
_PROBE = "server/discover"


def _role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    """One call of a tool can be several requests, so a client's request is no step."""
    only_starts_task = name == "tools/call" and attr.TOOL_NAME in attributes  # FastMCP's `call_tool_task`
    is_request = name.startswith("MCP send tools/call") or attributes.get("mcp.method.name") == _PROBE
    return Kind.PLUMBING if is_request or only_starts_task else None


def _evidence(span: SpanRecord, _role: Role) -> Verdict | None:
    code = span.attributes.get("rpc.response.status_code")
    # A server that refuses the probe is only older, and the client goes on with the older handshake.
    if span.attributes.get("mcp.method.name") == _PROBE and code not in (None, CONNECTION_CLOSED):
        return SUCCESS
    return INTERRUPTED if span.attributes.get(attr.ERROR_TYPE) == str(SIGN_IN_REQUIRED) else None


DIALECT = Dialect(
    "MCP",
    control_flow={"mcp.shared.exceptions.UrlElicitationRequiredError": Outcome.INTERRUPTED},
    scopes=("mcp-python-sdk", "fastmcp"),
    role=_role,
    evidence=_evidence,
)
