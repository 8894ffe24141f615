"""The dialect of Traceloop (OpenLLMetry)."""

from __future__ import annotations

import json

from ...core.outcomes import Kind
from .. import attributes as attr
from ..span_record import SpanRecord
from .dialect import CHAIN, Dialect

# Its own word for how a step ended.
STATUS = "gen_ai.task.status"
# Its spans of LangChain repeat what our integration sees. While that traces, they are no steps by themselves.
LANGCHAIN = "opentelemetry.instrumentation.langchain"
DECORATORS = "traceloop.tracer"

_INPUT_START = '{"input_str": '


def states_error(span: SpanRecord) -> bool:
    """Whether Traceloop failed this span. It then ends the span's open children, and gives them no status."""
    return span.status == "ERROR" and STATUS in span.attributes


def may_be_cut_off(span: SpanRecord) -> bool:
    says_nothing = STATUS not in span.attributes and attr.OUTCOME not in span.attributes
    return span.scope == LANGCHAIN and span.status == "UNSET" and says_nothing


def arguments(input: object) -> object:
    """A tool's input without the run's tags and metadata, which are alike for every call."""
    if not isinstance(input, str) or not input.startswith(_INPUT_START):
        return input
    try:
        return json.JSONDecoder().raw_decode(input, len(_INPUT_START))[0]
    except (ValueError, RecursionError):  # cut off by a limit on attributes
        return None


DIALECT = Dialect(
    "Traceloop",
    "traceloop.span.kind",
    {"agent": Kind.RUN, "workflow": Kind.RUN, "tool": Kind.TOOL, "task": CHAIN},
    names=("traceloop.entity.name",),
    inputs=("traceloop.entity.input",),
    outputs=("traceloop.entity.output",),
    scopes=(LANGCHAIN,),
    counts_tokens=True,
    package="opentelemetry.instrumentation",
    tracers=("tracer",),
)
