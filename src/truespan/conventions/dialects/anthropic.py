"""The dialect of the Anthropic SDK, which traces its requests and its tool runner."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...core.error_types import BUDGET_EXHAUSTED, UNKNOWN_TOOL
from ...core.outcomes import UNKNOWN, Outcome, Verdict
from .. import attributes as attr
from ..span_record import SpanRecord
from . import gen_ai
from .dialect import Dialect, FailedCall

STOP_REASON = "anthropic.message.stop_reason"
_NOT_FOUND = re.compile(r"Error: Tool '(.+)' not found")


def _failed_calls(span: SpanRecord) -> Iterator[FailedCall]:
    for _, call_id, response in gen_ai.last_results(span.attributes.get(attr.INPUT_MESSAGES)):
        match response:
            case [{"text": str(text)}] if found := _NOT_FOUND.fullmatch(text):
                yield FailedCall(found[1], text, UNKNOWN_TOOL, str(call_id))


DIALECT = Dialect(
    "Anthropic SDK",
    scopes=("com.anthropic.sdk.python",),
    default_names=r"anthropic\.messages\.tool_runner",
    loops=True,
    failed_calls=_failed_calls,
    # The runner goes on while the model asks for tools, and makes a span for each tool that it has.
    after_tools=Verdict(Outcome.ERROR, "it reached its limit on iterations", BUDGET_EXHAUSTED),
    # The application may have answered the call itself.
    lost_call=UNKNOWN,
    marks_success=True,
)
