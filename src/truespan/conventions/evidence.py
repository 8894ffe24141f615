"""When a span's status contradicts what the span itself holds. The exporter and `audit` share these rules.

A tool's output is read by `core.results`. An exception event alone is no evidence.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..core import settings
from ..core.error_types import TOOL_ERROR
from ..core.outcomes import (
    AGENTS,
    FAILURES,
    SUCCESS,
    UNKNOWN,
    Kind,
    Outcome,
    Verdict,
    failure,
    shows_as_error,
    verdict_for,
)
from ..core.results import is_tool_message, is_worth_parsing
from ..core.text import text_of
from . import attributes as attr
from . import decoding, verdicts
from .dialects import Role, dialect_of, gen_ai, role_of
from .langchain import markers, messages
from .replies import unusable_reply
from .span_record import SpanRecord

FAILURE, PAUSE, HAND_OFF, FALSE_ERROR, UNPROVEN = "failure", "pause", "hand_off", "false_error", "unproven"

_TOOL_STATUS = "gen_ai.tool.status"
_NAMES: dict[Role | None, tuple[str, ...]] = {
    **dict.fromkeys(
        AGENTS, (*verdicts.NAMES, attr.AGENT_NAME, "gen_ai.workflow.name", "ai.telemetry.functionId")
    ),
    Kind.MODEL: (*verdicts.NAMES, attr.REQUEST_MODEL),
}
_OPERATIONS = frozenset(
    {"invoke_workflow", "generate_content", *(names.operation for names in attr.BY_KIND.values())}
)
_HIDDEN = "__REDACTED__"
# A protocol's own flag of failure has one of these words in it, wherever in a long output it stands.
_FLAGS = ('"error"', "status='error'", "isError", "is_error")


class Repair(NamedTuple):
    what: str
    verdict: Verdict


def verdict_of_span(span: SpanRecord, role: Role | None) -> Verdict | None:
    """How a span's status and evidence say that it ended. None if they say nothing against it."""
    verdict = _proven(span, role)
    if verdict is None and (span.status == "ERROR" or attr.OUTCOME in span.attributes):
        verdict = verdicts.stated_verdict(span)
    return verdict


def verdict_without_evidence(span: SpanRecord, role: Role | None) -> Verdict:
    """By convention no error is a success, unless the dialect is known to drop the evidence."""
    is_unmarked = dialect_of(span.scope).marks_success and span.status != "OK"
    return UNKNOWN if is_unmarked or gen_ai.drops_status(span.scope, role) else SUCCESS


def repair_for(span: SpanRecord) -> Repair | None:
    """What is wrong with a span's status, if anything."""
    verdict = _proven(span, role_of(span.attributes, span.scope, span.name))
    if verdict is None or shows_as_error(verdict) == (span.status == "ERROR"):
        return None
    return Repair(what_is_repaired(span, verdict), verdict)


def what_is_repaired(span: SpanRecord, verdict: Verdict) -> str:
    if shows_as_error(verdict):
        return FAILURE
    if verdict.outcome is Outcome.UNKNOWN and span.status != "ERROR":
        return UNPROVEN
    if verdict.outcome is not Outcome.SUCCESS:
        return PAUSE
    raised = verdicts.outcome_of_error(span.attributes, span.exceptions, span.status_message)
    return HAND_OFF if raised is Outcome.SUCCESS else FALSE_ERROR


def step_name(span: SpanRecord, role: Role | None = None) -> str:
    """The name of the tool, agent or model, without the words that a span's name puts around it."""
    role, attributes = role or role_of(span.attributes, span.scope, span.name), span.attributes
    if role is Kind.TOOL and attr.KIND in attributes and (name := attributes.get(attr.TOOL_NAME)):
        return str(name)  # the step's own name, which an amended span's `tool.name` can differ from
    if name := verdicts.first_of(attributes, _NAMES.get(role, verdicts.NAMES)):
        return str(name)
    first, _, rest = span.name.partition(" ")
    if role in AGENTS and not rest:
        # Strands gives a swarm or a graph no name, and OpenInference adds the method to an agent's.
        return first.removeprefix("invoke_").removesuffix(".run").removesuffix(".arun")
    return rest if rest and (first in _OPERATIONS or first == attributes.get(attr.OPERATION)) else span.name


def _proven(span: SpanRecord, role: Role | None) -> Verdict | None:
    """The verdict that overrules a span's status. One that truespan has judged is not judged again."""
    attributes = span.attributes
    stated = attributes.get(attr.OUTCOME)
    if stated is not None and (span.status == "ERROR" or stated != Outcome.ERROR):
        return None
    if role is not None and (read := dialect_of(span.scope).evidence) and (verdict := read(span, role)):
        return verdict
    if span.status == "ERROR":
        outcome = verdicts.outcome_of_error(attributes, span.exceptions, span.status_message)
        return None if outcome in FAILURES else Verdict(outcome)
    if role is None:
        return None
    verdict = _stated_failure(span) if stated or attributes.get(attr.ERROR_TYPE) else None
    if role is Kind.TOOL and (verdict is None or verdict.reason == verdict.error_type):
        returned = _verdict_of_output(span)
        if returned is not None and returned.failed:  # it has the better reason
            verdict = returned if verdict is None else verdict._replace(reason=returned.reason)
        elif verdict is None:
            is_flagged = attributes.get(_TOOL_STATUS) == "error"
            verdict = failure(output_of(attributes), TOOL_ERROR) if is_flagged else returned
    elif role is Kind.MODEL and verdict is None and (reason := verdicts.finish_reason_of(span)):
        # Content may not have been captured, so only a count of zero shows that there was none.
        verdict = unusable_reply(reason, has_content=attributes.get(attr.OUTPUT_TOKENS) != 0)
    return verdict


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


def _verdict_of_output(span: SpanRecord) -> Verdict | None:
    """A failure or `unknown`, if the output of a tool's span has a sign of failure."""
    output = output_of(span.attributes) or _output_in_event(span)
    if output is None:
        return None
    name = step_name(span, Kind.TOOL)
    answer: object = output
    has_rules = name in markers.FAIL_IN_WORDS or settings.current.classify is not None
    if has_rules or is_worth_parsing(output) or any(flag in output for flag in _FLAGS):
        answer = _answer(decoding.result_of(output), name, span.attributes.get(attr.CALL_ID))
        if answer is None:
            return None
        if not is_tool_message(answer):
            answer = text_of(answer)  # a span does not show whether the tool returned a value or its JSON
    verdict = markers.verdict_of_answer(name, answer)
    return verdict if verdict.failed or verdict.outcome is Outcome.UNKNOWN else None


def _output_in_event(span: SpanRecord) -> str | None:
    """Strands keeps a tool's result in its span's last event, in the older or the newer conventions' form."""
    if not span.events:
        return None
    name, attributes = span.events[-1]
    output = attributes.get("message" if name == "gen_ai.choice" else attr.OUTPUT_MESSAGES)
    return output if isinstance(output, str) else None


def _answer(result: object, name: str, call_id: object) -> object:
    """The tool's own answer. A command can also carry the history, and the answers of its siblings."""
    match result:
        case [{"role": "tool", "parts": [{"type": "tool_call_response", "response": response}]}]:
            return response
        case {"output": message, **others} if not others and is_tool_message(message):
            return message  # as OpenInference wraps LangChain JS's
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
