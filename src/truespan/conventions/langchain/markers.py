"""The conventions by which LangChain's libraries mark a delegation or a failure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...core.error_types import APPROVAL_REJECTED, INVALID_CALL, TOOL_ERROR, UNKNOWN_AGENT, UNKNOWN_TOOL
from ...core.outcomes import SUCCESS, UNKNOWN, Outcome, Verdict, failure
from ...core.results import verdict_of_result
from . import messages

UNNAMED_GRAPH = "LangGraph"
TASK_TOOL = "task"
LAUNCH_TOOL = "start_async_task"
# AgentExecutor runs this in place of an action that it could not parse.
PARSE_ERROR_TOOL = "_Exception"

_HAND_OFF_PREFIX = "transfer_to_"
_CONVERSATION_KEYS = ("thread_id", "session_id", "conversation_id")

# Frameworks' own fixed sentences, and each one's `error.type`. These follow an error status.
_UNKNOWN_TOOL = r"(?:Error: )?\S+ is not a valid tool, try one of \[", UNKNOWN_TOOL
_KINDS_OF_ERROR = (_UNKNOWN_TOOL, ("User rejected the tool call for `", APPROVAL_REJECTED))
_NO_SUCH_TASK = "No tracked task found for task_id: ", TOOL_ERROR
# These tools report a failure only in their text, under a status that says success.
FAIL_IN_WORDS: Mapping[str, tuple[tuple[str, str], ...]] = {
    "invalid_tool": (_UNKNOWN_TOOL,),  # AgentExecutor's stand-in for a tool that does not exist
    PARSE_ERROR_TOOL: (("", INVALID_CALL),),
    TASK_TOOL: (
        ("We cannot invoke subagent .* because it does not exist", UNKNOWN_AGENT),
        ("You are a subagent and cannot delegate", UNKNOWN_AGENT),
    ),
    LAUNCH_TOOL: (
        ("Unknown async subagent type `", UNKNOWN_AGENT),
        ("Failed to launch async subagent '", TOOL_ERROR),
    ),
    "check_async_task": (_NO_SUCH_TASK, ("Failed to get run status: ", TOOL_ERROR)),
    "update_async_task": (
        _NO_SUCH_TASK,
        ("Failed to update async subagent: |Not sent: an earlier `", TOOL_ERROR),
    ),
    "cancel_async_task": (_NO_SUCH_TASK, ("Failed to cancel run: ", TOOL_ERROR)),
    "execute": (
        (r"(?s)(?:Error: )?Command timed out.{0,500}\[Command failed with exit code 124]", "timeout"),
    ),
    "compact_conversation": (("Compaction failed: an error occurred ", TOOL_ERROR),),
    "grep_search": (("Invalid regex pattern: |Invalid include pattern$", TOOL_ERROR),),
}


def subagent(tool_name: str, arguments: object) -> str | None:
    """The agent that a deepagents `task` call runs inside itself."""
    return _subagent_type(arguments) if tool_name == TASK_TOOL else None


def background_agent(tool_name: str, arguments: object) -> str | None:
    """The agent that a deepagents call launches on a server, and does not wait for."""
    return _subagent_type(arguments) if tool_name == LAUNCH_TOOL else None


def _subagent_type(arguments: object) -> str | None:
    target = arguments.get("subagent_type") if type(arguments) is dict else None
    return target if type(target) is str else None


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
    # The status in a check of a background task is the task's. The check itself has worked.
    is_check = tool_name == "check_async_task" and messages.text(answer).startswith('{"status"')
    verdict = verdict_of_result(tool_name, answer, SUCCESS if is_check else None)
    if verdict.outcome is Outcome.ERROR:
        sentences = _KINDS_OF_ERROR + FAIL_IN_WORDS.get(tool_name, ())
    elif (verdict is SUCCESS or verdict is UNKNOWN) and tool_name in FAIL_IN_WORDS:
        sentences = FAIL_IN_WORDS[tool_name]
    else:
        return verdict
    text = messages.text(answer)
    for sentence, error_type in sentences:
        if re.match(sentence, text):
            return failure(text, error_type)
    return verdict
