"""How a span says that it ended, whoever made it. `evidence` has the cases in which it is wrong."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..core.outcomes import (
    FAILURES,
    OTHER_ERROR,
    SUCCESS,
    UNKNOWN,
    Outcome,
    Verdict,
    read_outcome,
    verdict_for,
)
from . import attributes as attr
from .control_flow import cancellation_reason, outcome_of_recorded
from .dialects import DIALECTS, anthropic, gen_ai
from .span_record import SpanRecord

NAMES = tuple(key for each in DIALECTS for key in each.names)
INPUTS = tuple(key for each in DIALECTS for key in each.inputs)
OUTPUTS = tuple(key for each in DIALECTS for key in each.outputs)

# How the SDK and `repr` begin the text of an exception.
_TYPE_IN_MESSAGE = re.compile(r"[\w.]+(?=[(:])")
_is_given = functools.partial(operator.is_not, None)
_TRACEBACK = "Traceback (most recent call last)"


def first_of(attributes: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next(filter(_is_given, map(attributes.get, keys)), None)


def finish_reason_of(span: SpanRecord) -> str | None:
    """Libraries write a list, its JSON or one word, and TypeScript ones have hyphens for underscores."""
    reasons = first_of(span.attributes, (attr.FINISH_REASONS, anthropic.STOP_REASON))
    first = reasons[0] if isinstance(reasons, (list, tuple)) and reasons else reasons
    word = first.partition(",")[0].strip('[" ]').replace("-", "_") if isinstance(first, str) else ""
    return word if word and not gen_ai.is_made_up(word, span.scope) else None


def outcome_of_error(
    attributes: Mapping[str, Any], exceptions: Iterable[Mapping[str, Any]], message: str
) -> Outcome:
    """What an error stands for. It is control flow only if every exception that the span names is."""
    names = [attributes.get(attr.ERROR_TYPE), *(each.get(attr.EXCEPTION_TYPE) for each in exceptions)]
    names = [name for name in names if name and name != OTHER_ERROR]
    if not names and message == gen_ai.CLOSED_STREAM:
        return Outcome.INTERRUPTED
    if not names and (match := _TYPE_IN_MESSAGE.match(message)):
        names = [match[0]]
    return outcome_of_recorded(map(str, names))


def stated_verdict(span: SpanRecord) -> Verdict:
    """By the span's status and `truespan.outcome` alone. With neither it is `unknown`."""
    attributes = span.attributes
    outcome = read_outcome(attributes.get(attr.OUTCOME))
    if span.status != "ERROR" and outcome not in FAILURES:
        if outcome is Outcome.UNKNOWN:
            return SUCCESS if span.status == "OK" else UNKNOWN
        return Verdict(outcome)
    exceptions, message = span.exceptions, span.status_message
    if outcome is Outcome.UNKNOWN:
        outcome = outcome_of_error(attributes, exceptions, message)
    elif outcome is Outcome.SUCCESS:
        outcome = Outcome.ERROR
    if outcome not in FAILURES:
        return Verdict(outcome)
    raised = exceptions[-1] if exceptions else {}
    error_type = attributes.get(attr.ERROR_TYPE) or raised.get(attr.EXCEPTION_TYPE)
    text = raised.get(attr.EXCEPTION_MESSAGE)
    # The SDK's own description is the class's name and then the message.
    is_the_sdks = message == f"{str(raised.get(attr.EXCEPTION_TYPE)).rpartition('.')[2]}: {text}"
    if not message or (raised and (is_the_sdks or _TRACEBACK in message)):
        message = str(text or (error_type if outcome is Outcome.ERROR else None) or "")
    reason = cancellation_reason(message) if outcome is Outcome.CANCELLED else message
    return verdict_for(outcome, reason, str(error_type) if error_type else None)
