"""The dialect of Microsoft Agent Framework."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...core.error_types import BUDGET_EXHAUSTED
from ...core.outcomes import AGENTS, Kind, Outcome, Verdict, failure
from .. import attributes as attr
from ..replies import unusable_reply
from ..span_record import SpanRecord
from .dialect import Dialect, Role

# What it puts in place of an answer.
LIMIT_REACHED = "Function invocation limit reached before a final answer could be produced."

# An agent with no name is called by its id, and a workflow by its id or its builder.
DEFAULT_NAMES = r"(WorkflowBuilder-)?[0-9a-f-]{36}|workflow|Sequential|Concurrent|GroupChat|Handoff|Magentic"

# Agent and chat spans start with no attributes. `workflow.run` is from older versions.
_ROLES = {
    "invoke_agent": Kind.RUN,
    "chat": Kind.MODEL,
    "executor.process": Kind.NODE,
    "workflow.run": Kind.RUN,
}


def _role(name: str, _attributes: Mapping[str, Any]) -> Role | None:
    return _ROLES.get(name.partition(" ")[0])


def _ends_at_limit(messages: str) -> bool:
    """A second copy of the sentence is a sub-agent's result, which the model may only have repeated."""
    is_last = messages.rfind('"role"') < messages.find(f'"content": "{LIMIT_REACHED}"')
    return is_last and messages.count(LIMIT_REACHED) == 1


def _evidence(span: SpanRecord, role: Role) -> Verdict | None:
    attributes = span.attributes
    if span.status == "ERROR" or not (role is Kind.MODEL or role in AGENTS):
        return None
    if role in AGENTS and _ends_at_limit(str(attributes.get(attr.OUTPUT_MESSAGES))):
        return failure(LIMIT_REACHED, BUDGET_EXHAUSTED)
    # It writes the list of finish reasons as JSON text.
    reason = str(attributes.get(attr.FINISH_REASONS)).strip('["]')
    return unusable_reply(reason, has_content=attributes.get(attr.OUTPUT_TOKENS) != 0)


DIALECT = Dialect(
    "Microsoft Agent Framework",
    names=("executor.id", "workflow.name"),
    control_flow={
        "agent_framework.exceptions.UserInputRequiredException": Outcome.INTERRUPTED,
        "agent_framework._middleware.MiddlewareTermination": Outcome.SUCCESS,
    },
    scopes=("agent_framework",),
    role=_role,
    evidence=_evidence,
    default_names=DEFAULT_NAMES,
    loops=True,
    counts_tokens=True,
)
