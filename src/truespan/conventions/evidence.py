"""When a span's status contradicts what the span itself holds. The exporter and `audit` share these rules.

Only structured evidence counts. Free text does not, and neither does an exception event alone.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..core import settings
from ..core.outcomes import FAILURES, Kind, Outcome, Verdict, verdict_for
from ..core.results import is_tool_message
from ..core.text import text_of
from ..spans.ending import shows_as_error
from . import attributes as attr
from . import reprs, verdicts
from .dialects import role_of
from .langchain import markers, messages
from .span_record import SpanRecord

FAILURE, PAUSE, HAND_OFF = "failure", "pause", "hand_off"

_HIDDEN = "__REDACTED__"
# Each structured sign of failure has one of these words in it.
_SIGNS = ('"error"', "status='error'", "isError", "is_error")
# How a tool message and an MCP result begin, where an instrumentation wrote `str` or `repr` of them.
_REPRS = ("content=", "ToolMessage(content=", "meta=", "CallToolResult(")


class Repair(NamedTuple):
    what: str
    verdict: Verdict


def repair_for(span: SpanRecord) -> Repair | None:
    attributes = span.attributes
    stated = attributes.get(attr.OUTCOME)
    if span.status == "ERROR":
        if stated is not None:
            return None
        outcome = verdicts.outcome_of_error(attributes, span.exceptions, span.status_message)
        if outcome in FAILURES:
            return None
        return Repair(PAUSE if outcome is Outcome.INTERRUPTED else HAND_OFF, Verdict(outcome))
    if stated is not None and stated != Outcome.ERROR:
        return None
    role = role_of(attributes, span.scope)
    if role is None:
        return None
    verdict = _stated_failure(span) if stated or attributes.get(attr.ERROR_TYPE) else None
    if role is Kind.TOOL and (verdict is None or verdict.reason == verdict.error_type):
        returned = _returned_failure(span)
        if returned is not None:  # it has the better reason
            verdict = returned if verdict is None else verdict._replace(reason=returned.reason)
    return Repair(FAILURE, verdict) if verdict is not None and shows_as_error(verdict) else None


def step_name(span: SpanRecord) -> str:
    """The name of the tool or agent, without the words that a span's name puts around it."""
    name = verdicts.first_of(span.attributes, verdicts.NAMES)
    if name is None and role_of(span.attributes, span.scope) in (Kind.RUN, Kind.DELEGATION):
        name = span.attributes.get(attr.AGENT_NAME)
    operation = span.attributes.get(attr.OPERATION)
    return str(name or (span.name.removeprefix(f"{operation} ") if operation else span.name))


def output_of(attributes: Mapping[str, Any]) -> str | None:
    output = verdicts.first_of(attributes, verdicts.OUTPUTS)
    return None if output is None or output == _HIDDEN else text_of(output)


def _stated_failure(span: SpanRecord) -> Verdict | None:
    outcome = verdicts.outcome_of_error(span.attributes, (), "")
    if outcome not in FAILURES:
        return None
    error_type = str(span.attributes.get(attr.ERROR_TYPE) or "")
    raised = (span.exceptions or [{}])[-1]
    return verdict_for(outcome, raised.get(attr.EXCEPTION_MESSAGE) or error_type, error_type)


def _returned_failure(span: SpanRecord) -> Verdict | None:
    output = output_of(span.attributes)
    if output is None:
        return None
    name = step_name(span)
    may_fail = name in markers.FAIL_IN_WORDS or any(sign in output for sign in _SIGNS)
    if not may_fail and settings.current.classify is None:
        return None  # most outputs need no parsing
    answer = _answer(_decoded(output), name, span.attributes.get(attr.FACTS["call_id"]))
    verdict = None if answer is None else markers.verdict_of_answer(name, answer)
    return verdict if verdict is not None and verdict.failed else None


def _answer(result: object, name: str, call_id: object) -> object:
    """The tool's own answer. A command can also carry the history, and the answers of its siblings."""
    items = result if isinstance(result, list) else [result]
    if not items or not all(is_tool_message(each) or _is_command(each) for each in items):
        return result
    if is_tool_message(result):
        return result
    for message in messages.tool_messages(result):
        if message.get("name") in (None, name) and call_id in (None, message.get("tool_call_id")):
            return message
    return None


def _is_command(value: object) -> bool:
    return isinstance(value, dict) and messages.is_command(value) and "update" in value


def _decoded(text: str) -> object:
    """A result, out of the wrappers that instrumentations serialise it in."""
    if text.startswith(_REPRS) and (fields := reprs.fields_of(text)) is not None:
        return {"type": "tool", **fields} if "tool_call_id" in fields else fields
    try:
        value = json.loads(text, object_hook=_plain_message) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text
    if isinstance(value, dict) and "output" in value and value.keys() <= {"output", "kwargs"}:
        return value["output"]
    return value


def _plain_message(value: dict[str, Any]) -> dict[str, Any]:
    """LangChain's two serialised forms of a message, as its plain fields."""
    if len(value) == 2 and isinstance(data := value.get("data"), dict) and "type" in value:
        return {**data, "type": value["type"]} if "content" in data else value
    if value.get("type") == "constructor" and isinstance(fields := value.get("kwargs"), dict):
        path = value.get("id")
        if isinstance(path, list) and path and str(path[-1]).endswith("Message"):
            return {**fields, "type": str(path[-1]).removesuffix("Message").lower()}
    return value
