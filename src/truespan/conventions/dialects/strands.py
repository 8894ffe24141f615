"""The dialect of Strands."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...core.error_types import BUDGET_EXHAUSTED, TOOL_ERROR
from ...core.outcomes import AGENTS, INTERRUPTED, UNKNOWN, Kind, Outcome, Verdict, failure, verdict_for
from .. import attributes as attr
from ..replies import unusable_reply
from ..span_record import SpanRecord
from .dialect import Dialect, Role

# The name of every agent that was given none.
UNNAMED = "Strands Agents"
_ROLES = {
    **dict.fromkeys(("invoke_agent", "invoke_swarm", "invoke_graph"), Kind.RUN),
    "execute_event_loop_cycle": Kind.PLUMBING,
    "execute_tool": Kind.TOOL,
    "chat": Kind.MODEL,
}
# In attributes and in events.
_CONTENT_KEYS = frozenset(
    {
        "content",
        "message",
        "tool.result",
        "system_prompt",
        "gen_ai.tool.call.arguments",
        "gen_ai.tool.call.result",
    }
    | {attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES, attr.SYSTEM_INSTRUCTIONS}
)
# These read the JSON of a reply. In the text of a string, every quote is escaped.
_FINISH_REASON = re.compile(r'"finish_reason": "(\w+)"}]\Z')
_CONTENT = re.compile(r'\{"text": "[^"]|"type": "text", "content": "[^"]|\{"toolUse": |"type": "tool_call"')


def verdict_of_stop(reason: str, *, has_content: bool) -> Verdict | None:
    """What an agent's or a model's stop reason proves."""
    if reason in ("interrupt", "checkpoint"):
        return INTERRUPTED
    if reason.startswith("limit_"):
        return failure(f"it reached its limit on {reason[6:].replace('_', ' ')}", BUDGET_EXHAUSTED)
    if reason == "cancelled":
        return verdict_for(Outcome.CANCELLED, "the application cancelled it", "CancelledError")
    return unusable_reply(reason, has_content=has_content)


def _role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    if attributes.get(attr.OPERATION) == "bidi_session":
        return Kind.RUN
    return _ROLES.get(name.partition(" ")[0])


def _evidence(span: SpanRecord, role: Role) -> Verdict | None:
    attributes = span.attributes
    if span.status == "ERROR":
        was_returned = attributes.get("gen_ai.tool.status") == "error" and attr.ERROR_TYPE not in attributes
        return failure(span.status_message, TOOL_ERROR) if was_returned else None
    if cancellation := attributes.get("strands.cancellation.type"):
        is_closed = cancellation == "GeneratorExit"
        return INTERRUPTED if is_closed else verdict_for(Outcome.CANCELLED, None, str(cancellation))
    if role is not Kind.MODEL and role not in AGENTS:
        return None
    reason, reply = _last_reply(span)
    if role in AGENTS and reason == "cancelled":
        return UNKNOWN  # a tool that ends the loop on purpose has this reason too
    # An agent's reply is plain text, and masked content may have been anything.
    has_content = role in AGENTS or reply == "[REDACTED]" or _CONTENT.search(reply) is not None
    return verdict_of_stop(reason, has_content=has_content)


def _last_reply(span: SpanRecord) -> tuple[str, str]:
    """Its finish reason and its JSON, which options move between two kinds of event and the span itself."""
    for holder in (*(attributes for _, attributes in span.events[-1:]), span.attributes):
        if "finish_reason" in holder:
            return str(holder["finish_reason"]), str(holder.get("message", ""))
        reply = holder.get(attr.OUTPUT_MESSAGES)
        if isinstance(reply, str) and (match := _FINISH_REASON.search(reply[-100:])):
            return match[1], reply
    return "", ""


DIALECT = Dialect(
    "Strands",
    control_flow={"strands.interrupt.InterruptException": Outcome.INTERRUPTED},
    scopes=("strands.telemetry.tracer",),
    role=_role,
    evidence=_evidence,
    is_content=_CONTENT_KEYS.__contains__,
    default_names=f"{UNNAMED}|swarm|graph",
    loops=True,
    leaks=(Kind.PLUMBING, Kind.MODEL),
)
