"""The dialect of LangChain and LangGraph JS, as OpenInference traces them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...core.error_types import INVALID_CALL, TOOL_ERROR, UNKNOWN_TOOL
from ...core.outcomes import INTERRUPTED, SUCCESS, Outcome, Verdict, failure, verdict_for
from ..span_record import SpanRecord
from . import openinference
from .dialect import Dialect, FailedCall, Role, decoded

# An error's description is its message, an empty line, and then its stack, which begins with its name.
_NAME = re.compile(r"\n\n([A-Za-z_]\w*)(?:: |\n    at )")
_NOT_ERRORS = {
    **dict.fromkeys(("GraphInterrupt", "NodeInterrupt"), INTERRUPTED),
    "ParentCommand": SUCCESS,
}
_REFUSALS = {"did not match expected schema": INVALID_CALL, "is not a valid tool": UNKNOWN_TOOL}


def _evidence(span: SpanRecord, role: Role) -> Verdict | None:
    text = span.status_message
    if span.status != "ERROR" or "\n    at " not in text:
        return None
    for found in _NAME.finditer(text, 0, 10_000):
        message, name = text[: found.start()], found[1]
        if text.startswith(message, found.end()):
            if name == "AbortError":
                return verdict_for(Outcome.CANCELLED, message, name)
            return _NOT_ERRORS.get(name) or failure(message or name, name)
    return None


def _failed_calls(span: SpanRecord) -> Iterator[FailedCall]:
    """A node that answers calls returns nothing but their results. Any other repeats the conversation."""
    output = span.attributes.get("output.value")
    state = decoded(output) if '"status":"error"' in str(output) else None
    messages = state.get("messages") if isinstance(state, dict) else None
    calls = []
    for message in messages if isinstance(messages, list) else ():
        match message:
            case {"id": [*_, "ToolMessage"], "kwargs": {"status": "error", "content": str(text)} as fields}:
                error_type = next((each for sign, each in _REFUSALS.items() if sign in text), TOOL_ERROR)
                reason = text.partition("\n    at ")[0]
                calls.append(FailedCall(str(fields.get("name")), reason, error_type))
            case {"id": [*_, "ToolMessage"]}:
                pass
            case _:
                return
    yield from calls


DIALECT = Dialect(
    "LangGraph JS",
    scopes=("@arizeai/openinference-instrumentation-langchain",),
    role=openinference.role,
    evidence=_evidence,
    failed_calls=_failed_calls,
    default_names="LangGraph",
    marks_success=True,
)
