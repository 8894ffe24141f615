"""The dialect of Google ADK."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ...core.outcomes import SUCCESS, Kind, Outcome, Verdict, failure, verdict_for
from ...core.results import TOOL_ERROR
from ...core.values import is_a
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
_RESULTS = ("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response")
_REASONS = ("error_message", "error_details", "error", "message")
# Tools of these classes end with a response or an exception, unless they are cancelled. Others can pause.
_ALWAYS_RESPOND = ("AgentTool", "FunctionTool", "McpTool", "MCPTool")


def status_failure(result: Any) -> Verdict | None:
    """The failure in `{"status": "error", "error_message": ...}`. A record with no message is data."""
    status = dict.get(result, "status") if is_a(result, dict) else None
    if type(status) is not str or status.lower() != "error":
        return None
    reason = next((each for key in _REASONS if (each := dict.get(result, key)) is not None), None)
    return failure(reason, TOOL_ERROR) if reason is not None or dict.__len__(result) == 1 else None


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
    for result in map(attributes.get, _RESULTS):
        if isinstance(result, str) and '"status"' in result:
            try:
                return status_failure(json.loads(result))
            except (ValueError, RecursionError):
                pass
    return None


DIALECT = Dialect(
    "Google ADK",
    control_flow={"NodeInterruptedError": Outcome.INTERRUPTED},
    scopes=("gcp.vertex.agent",),
    role=_role,
    evidence=_evidence,
    loops=True,
    counts_tokens=True,
)
