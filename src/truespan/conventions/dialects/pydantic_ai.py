"""The dialect of Pydantic AI."""

from __future__ import annotations

import json

from ...core.outcomes import AGENTS, INTERRUPTED, Outcome, Verdict
from ..replies import unusable_reply
from ..span_record import SpanRecord
from .dialect import Dialect, Role


def _evidence(span: SpanRecord, role: Role) -> Verdict | None:
    if "pydantic_ai.tool.deferral.name" in span.attributes:
        return INTERRUPTED
    # A realtime session has no answer. It lasts until it is closed, perhaps in the middle of a reply.
    is_closed = role in AGENTS or span.attributes.get("pydantic_ai.response.state") == "interrupted"
    if is_closed and span.attributes.get("pydantic_ai.realtime") and span.status != "ERROR":
        return INTERRUPTED
    # An agent returns the start of a reply that was then withheld as if it were the answer.
    messages = span.attributes.get("pydantic_ai.all_messages")
    if (
        role in AGENTS
        and span.status != "ERROR"
        and isinstance(messages, str)
        and "content_filter" in messages
    ):
        try:
            return unusable_reply(json.loads(messages)[-1]["finish_reason"], has_content=True)
        except (ValueError, LookupError, TypeError):  # cut off by a limit on attributes, or no reply
            pass
    return None


DIALECT = Dialect(
    "Pydantic AI",
    control_flow={
        "pydantic_ai.exceptions.ApprovalRequired": Outcome.INTERRUPTED,
        "pydantic_ai.exceptions.CallDeferred": Outcome.INTERRUPTED,
        "pydantic_ai.exceptions.SkipToolExecution": Outcome.SUCCESS,
        "pydantic_ai.exceptions.SkipModelRequest": Outcome.SUCCESS,
    },
    scopes=("pydantic-ai",),
    evidence=_evidence,
    default_names="agent",
    loops=True,
    counts_tokens=True,
)
