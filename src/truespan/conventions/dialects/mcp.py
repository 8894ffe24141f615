"""The dialect of MCP. A server's `tools/call` span is a tool by its own attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...core.outcomes import INTERRUPTED, Kind, Outcome, Verdict
from .. import attributes as attr
from ..span_record import SpanRecord
from .dialect import Dialect, Role

# The protocol error by which a server asks a person to open a URL, usually to sign in.
SIGN_IN_REQUIRED = -32042


def _role(name: str, _attributes: Mapping[str, Any]) -> Role | None:
    """One call of a tool can be several requests, so a client's request is no step."""
    return Kind.PLUMBING if name.startswith("MCP send tools/call") else None


def _evidence(span: SpanRecord, _role: Role) -> Verdict | None:
    return INTERRUPTED if span.attributes.get(attr.ERROR_TYPE) == str(SIGN_IN_REQUIRED) else None


DIALECT = Dialect(
    "MCP",
    control_flow={"mcp.shared.exceptions.UrlElicitationRequiredError": Outcome.INTERRUPTED},
    scopes=("mcp-python-sdk", "fastmcp"),
    role=_role,
    evidence=_evidence,
)
