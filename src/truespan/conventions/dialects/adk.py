"""The dialect of Google ADK."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ...core.outcomes import SUCCESS, Kind, Outcome, Verdict, verdict_for
from .. import attributes as attr
from ..replies import unusable_reply
from ..span_record import SpanRecord
from .dialect import Dialect, Role

_ROLES = {
    "invoke_workflow": Kind.RUN,
    "invoke_agent": Kind.RUN,
    "invoke_node": Kind.NODE,
    "execute_tool": Kind.TOOL,
    "generate_content": Kind.MODEL,
}
# The span after parallel calls, which is no call itself.
_MERGED = "execute_tool (merged)"
# Tools of these classes end with a response or an exception, unless they are cancelled. Others can pause.
_ALWAYS_RESPOND = ("AgentTool", "FunctionTool", "McpTool", "MCPTool")
_CONTENT = frozenset(
    {
        f"gcp.vertex.agent.{key}"
        for key in ("llm_request", "llm_response", "tool_call_args", "tool_response", "data")
    }
)


def _is_content(key: str) -> bool:
    """The older span schema records these, unless the application has chosen with ADK's own variable."""
    return key in _CONTENT and "ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS" not in os.environ


def _role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    return Kind.PLUMBING if name == _MERGED else _ROLES.get(name.partition(" ")[0])


def _evidence(span: SpanRecord, role: Role) -> Verdict | None:
    attributes = span.attributes
    if span.status == "ERROR":
        return None
    if role is Kind.MODEL and attr.RESPONSE_MODEL in attributes:
        # The reply is whole. With no finish reason its span stays open, and ends with whatever comes next.
        reasons = attributes.get(attr.FINISH_REASONS)
        reason = reasons[0] if isinstance(reasons, (list, tuple)) and reasons else reasons
        return unusable_reply(reason, has_content=attributes.get(attr.OUTPUT_TOKENS) != 0) or SUCCESS
    if role is not Kind.TOOL:
        return None
    has_no_response = attributes.get(attr.CALL_ID) == "<not specified>"
    if has_no_response and attributes.get(attr.TOOL_TYPE) in _ALWAYS_RESPOND:
        return verdict_for(Outcome.CANCELLED, None, "CancelledError")
    return None


DIALECT = Dialect(
    "Google ADK",
    control_flow={"google.adk.workflow._errors.NodeInterruptedError": Outcome.INTERRUPTED},
    scopes=("gcp.vertex.agent",),
    role=_role,
    evidence=_evidence,
    is_content=_is_content,
    loops=True,
    counts_tokens=True,
)
