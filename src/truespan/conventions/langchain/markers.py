"""The conventions by which LangChain's libraries mark a delegation or a failure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...core.outcomes import SUCCESS, Outcome, Verdict, failure
from ...core.results import verdict_of_result
from . import messages

UNNAMED_GRAPH = "LangGraph"
TASK_TOOL = "task"
# These can fail in words alone. AgentExecutor runs `invalid_tool` in place of a tool that does not exist.
FAIL_IN_WORDS = (TASK_TOOL, "invalid_tool")

_HAND_OFF_PREFIX = "transfer_to_"
_CONVERSATION_KEYS = ("thread_id", "session_id", "conversation_id")

# Frameworks' own fixed sentences. Their status says success, or does not say which failure it is.
_UNKNOWN_TOOL = re.compile(r"(?:Error: )?\S+ is not a valid tool, try one of \[")
_UNKNOWN_SUBAGENT = re.compile(
    r"We cannot invoke subagent .* because it does not exist|You are a subagent and cannot delegate"
)


def subagent(tool_name: str, arguments: object) -> str | None:
    """The agent that a deepagents `task` call runs inside itself."""
    target = (
        arguments.get("subagent_type") if tool_name == TASK_TOOL and isinstance(arguments, dict) else None
    )
    return target if isinstance(target, str) else None


def declared_hand_off(metadata: Mapping[str, Any]) -> str | None:
    """The agent that a supervisor's or a swarm's tool hands off to."""
    target = metadata.get("__handoff_destination")
    return target if isinstance(target, str) else None


def named_hand_off(tool_name: str) -> str | None:
    return tool_name.removeprefix(_HAND_OFF_PREFIX) if tool_name.startswith(_HAND_OFF_PREFIX) else None


def conversation_id(metadata: Mapping[str, Any]) -> object:
    for key in _CONVERSATION_KEYS:
        if (value := metadata.get(key)) is not None:
            return value
    return None


def verdict_of_answer(tool_name: str, answer: object) -> Verdict:
    """The verdict for what a tool call returned: a tool message, or the bare value."""
    verdict = verdict_of_result(tool_name, answer)
    if verdict.outcome is Outcome.ERROR or (verdict is SUCCESS and tool_name in FAIL_IN_WORDS):
        text = messages.text(answer)
        if _UNKNOWN_TOOL.match(text):
            return failure(text, "unknown_tool")
        if tool_name == TASK_TOOL and _UNKNOWN_SUBAGENT.match(text):
            return failure(text, "unknown_agent")
    return verdict
