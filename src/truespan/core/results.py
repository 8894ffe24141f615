"""Reads a value that a tool returned for structured signs of failure. Free text is no evidence."""

from __future__ import annotations

import json
from typing import Any

from . import guard, settings
from .hooks import call_hook, inside_hook
from .outcomes import SUCCESS, Outcome, Verdict, failure, read_outcome, verdict_for
from .values import stored_fields

# The conventions' `error.type` for a failure that was returned, not raised.
TOOL_ERROR = "tool_error"
# And for a call that a person declined.
APPROVAL_REJECTED = "approval_rejected"

# Longer text is a result and no error, and parsing it would cost many times its size.
_MAX_DECODED = 1_000_000


def is_word(value: object, word: str) -> bool:
    """`==` on an array or a DataFrame gives no answer, and can run any code."""
    return str.__eq__(word, value) is True


def is_tool_message(value: object) -> bool:
    if type(value) is str:
        return False
    read = stored_fields(value)
    return is_word(read("type"), "tool") and read("tool_call_id") is not None


def returned_failure(result: Any) -> Verdict | None:
    """The failure in an error `ToolMessage` or an MCP result with `isError`, if this is one."""
    if is_tool_message(result):
        read = stored_fields(result)
        result = read("content")
        if is_word(read("status"), "error"):
            return failure(result, TOOL_ERROR)
    if type(result) is str:
        if len(result) > _MAX_DECODED or not ('"isError"' in result or '"is_error"' in result):
            return None
        result = _decoded(result)
    read = stored_fields(result)
    flagged = read("isError") is True or read("is_error") is True
    if flagged and (content := read("content")) is not None:
        return failure(content, TOOL_ERROR)
    return failure(result, TOOL_ERROR) if read("isError") is True else None


def verdict_of_result(tool_name: str, result: object, found: Verdict | None = None) -> Verdict:
    """The verdict for a tool call that returned. The user's `classify` hook has the last word.

    `found` is a failure in a form of the framework's own.
    """
    found = found or returned_failure(result)
    classify = settings.current.classify
    if classify is not None and not inside_hook.get():
        if is_tool_message(result):
            result = stored_fields(result)("content")
        try:
            answer = call_hook(classify, tool_name, _decoded(result) if type(result) is str else result)
        except Exception as error:
            guard.foreign_error("the classify hook", error)
        else:
            if answer is not None:
                word, reason = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, None)
                outcome = read_outcome(word)
                if reason is None and outcome is Outcome.ERROR:
                    reason = result
                return verdict_for(outcome, reason, TOOL_ERROR)
    return found or SUCCESS


def _decoded(text: str) -> object:
    """Frameworks turn a returned dict into JSON for the model; this turns it back."""
    if text.startswith(("{", "[")):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    return text
