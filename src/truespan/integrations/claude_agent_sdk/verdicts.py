"""What the frames of Claude Code's stream-json say of how a tool, a model call or a turn ended."""

from __future__ import annotations

import re
from typing import Any

from ...kit import INTERRUPTED, SUCCESS, Verdict, error_types, failure, verdict_of_result

Frame = dict[str, Any]

# The CLI's own sentences for a call that it refused.
_REFUSALS = {
    error_types.UNKNOWN_TOOL: re.compile(r"(?:Error: )?No such tool available"),
    error_types.UNKNOWN_AGENT: re.compile(r"(?:Error: )?Agent type '.*' not found"),
    error_types.INVALID_CALL: re.compile(
        r"(?:Error: )?(?:InputValidationError|Input validation error|Output does not match required schema)"
    ),
}
_INTERRUPTION = re.compile(r"User rejected tool use|(?:Error: )?\[Request interrupted by user")
_TAGS = re.compile(r"</?tool_use_error>")
_STOPPED_ON_PURPOSE = ("aborted_tools", "aborted_streaming", "tool_deferred")
_LIMITS = ("error_max_turns", "error_max_budget_usd")


def text_of(content: object) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    return "\n".join(block["text"] for block in content if isinstance(block, dict) and "text" in block)


def of_tool(name: str, block: Frame, frame: Frame) -> Verdict:
    """`block` is a `tool_result` in a `user` frame, or the result of a provider's tool in a reply."""
    content = block.get("content")
    if isinstance(content, dict) and str(content.get("type")).endswith("_error"):
        return verdict_of_result(name, content, failure(content.get("error_code"), error_types.TOOL_ERROR))
    if not block.get("is_error"):
        return verdict_of_result(name, content)
    metas = frame.get("tool_result_meta") or ()
    meta: Frame = next((each for each in metas if each.get("id") == block.get("tool_use_id")), {})
    # The content has advice for the model after the error, and `tool_use_result` does not.
    reason = _TAGS.sub("", text_of(frame.get("tool_use_result")) or text_of(content))
    if (meta.get("permission_decision") or {}).get("decision") == "reject":
        return failure(reason, error_types.APPROVAL_REJECTED)
    if meta.get("call_ended") == "stopped_during_run" or _INTERRUPTION.match(reason):
        return INTERRUPTED
    error_type = next((each for each, sentence in _REFUSALS.items() if sentence.match(reason)), None)
    return verdict_of_result(name, content, failure(reason, error_type or error_types.TOOL_ERROR))


def of_failed_reply(frame: Frame) -> Verdict:
    """The CLI makes up an assistant's message for a model call that failed."""
    message = frame["message"]
    is_refusal = message.get("stop_reason") == "refusal"
    error_type = error_types.UNUSABLE_REPLY if is_refusal else frame.get("api_error_type") or frame["error"]
    return failure(text_of(message.get("content")), error_type)


def of_turn(result: Frame) -> Verdict:
    """The subtype is `success` also when the model failed, and an interruption has `is_error`."""
    why, subtype = result.get("terminal_reason"), str(result.get("subtype"))
    if why in _STOPPED_ON_PURPOSE:
        return INTERRUPTED
    if not result.get("is_error") and not subtype.startswith("error"):
        return SUCCESS
    error_type = error_types.BUDGET_EXHAUSTED if subtype in _LIMITS else why
    return failure(result.get("errors") or result.get("result") or subtype, error_type)
