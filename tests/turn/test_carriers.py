"""Headers that are repeated, or hold lists."""

from email.message import Message

import pytest
from opentelemetry import baggage

import truespan

PARENT = f"00-{'a' * 32}-{'b' * 16}-01"
PAIRS = [
    *(("TraceParent", PARENT), ("tracestate", "a=1"), ("baggage", "x=1")),
    *(("TraceState", "b=2"), ("baggage", "y=2")),
]


def message():
    headers = Message()
    for name, value in PAIRS:
        headers[name] = value
    return headers


CARRIERS = {
    "pairs": PAIRS,
    "bytes": [(name.encode(), value.encode()) for name, value in PAIRS],
    "repeated": message(),
    "lists": {"traceparent": [PARENT], "tracestate": ["a=1", "b=2"], "baggage": (b"x=1", b"", b"y=2")},
}


@pytest.mark.parametrize("carrier", CARRIERS.values(), ids=CARRIERS)
def test_the_values_of_a_list_header_are_joined_in_order(traces, carrier):
    with truespan.watch(carrier=carrier), truespan.tool("search"):
        assert baggage.get_all() == {"x": "1", "y": "2"}

    span = traces.one("search")
    assert f"{span.parent.span_id:016x}" == "b" * 16 and span.context.trace_state.to_header() == "a=1,b=2"


@pytest.mark.parametrize("values", [[PARENT, PARENT.replace("a", "c")], [], None])
def test_traceparents_that_disagree_or_are_missing_begin_a_new_trace(traces, values):
    with truespan.watch(carrier={"traceparent": values}), truespan.tool("search"):
        pass

    assert traces.one("search").parent is None
