"""The dialect of Agno, as OpenInference traces it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...core.error_types import BUDGET_EXHAUSTED, UNKNOWN_TOOL
from ...core.outcomes import AGENTS, Kind, Verdict, failure
from ..span_record import SpanRecord
from . import openinference
from .dialect import Dialect, FailedCall, Role, decoded

_RUN = re.compile(r".+\.a?(continue_)?run")
_MODEL_CALL = re.compile(r"\w+\.a?invoke(_stream)?")
# How the model is told of a call that did not run.
_REFUSALS = {
    "Error: The requested tool does not exist": UNKNOWN_TOOL,
    "Tool call limit reached. ": BUDGET_EXHAUSTED,
}


def _role(name: str, attributes: Mapping[str, Any]) -> Role | None:
    if openinference.KIND not in attributes and _RUN.fullmatch(name):
        return Kind.RUN
    return Kind.MODEL if _MODEL_CALL.fullmatch(name) else openinference.role(name, attributes)


def _evidence(span: SpanRecord, role: Role) -> Verdict | None:
    """A run that fails returns its reason as its output."""
    if role in AGENTS and span.status_message == "run status: error":
        return failure(span.attributes.get("output.value") or span.status_message)
    return None


def _failed_calls(span: SpanRecord) -> Iterator[FailedCall]:
    request = str(span.attributes.get("input.value")) if _MODEL_CALL.fullmatch(span.name) else ""
    match decoded(request) if any(start in request for start in _REFUSALS) else None:
        case {"messages": list(messages)}:
            for message in reversed(messages):
                if not isinstance(message, dict) or message.get("role") != "tool":
                    return
                text = str(message.get("content"))
                for start, error_type in _REFUSALS.items():
                    if text.startswith(start):
                        name, call_id = message.get("tool_name"), message.get("tool_call_id")
                        yield FailedCall(str(name), text, error_type, str(call_id))


DIALECT = Dialect(
    "Agno",
    scopes=("openinference.instrumentation.agno",),
    role=_role,
    evidence=_evidence,
    failed_calls=_failed_calls,
    default_names="Agent|Team",
    marks_success=True,
)
