"""Each Jaeger search in docs/alerts.md finds its trace on a real Jaeger, and no other."""

import pytest

from . import manual
from .otlp import SERVICE, death_notice, send, span, step
from .programs import wait_for
from .servers import Jaeger

pytestmark = pytest.mark.backends

TARGETS = {
    "Runs that answered although a hand-off failed": [
        unrecovered := step("run", "lead", has_failed_delegation=True, has_unrecovered_delegation=True)
    ],
    "The same, with the hand-offs that a retry made good": [
        step("run", "lead", has_failed_delegation=True),
        unrecovered,
    ],
    "Steps that are still running": [span("truespan.still_running", {"truespan.record": "still_running"})],
    "Failed hand-offs": [step("delegation", "researcher", "error")],
    "Cancelled steps": [step("delegation", "writer", "cancelled")],
    "Calls of tools that do not exist": [
        invented := step("tool", "serch", "error", error_type="unknown_tool")
    ],
    "Failed tool calls": [step("tool", "search", "error"), invented],
    "Failed runs": [step("run", "lead", "error", has_failed_delegation=True)],
    "Paused runs": [step("run", "lead", "interrupted")],
    "Steps with an unknown outcome": [step("tool", "search", "unknown")],
    "Process deaths": [death_notice()],
}
OTHERS = [
    step(kind, "other", outcome) for kind in ("tool", "delegation") for outcome in ("success", "interrupted")
] + [step("run", "lead"), step("run", "lead", failed_steps=1)]


@pytest.fixture(scope="module")
def jaeger(module_servers):
    jaeger = module_servers.start(Jaeger)
    spans = {one.span_id: one for group in (*TARGETS.values(), OTHERS) for one in group}
    send(jaeger.otlp_url, list(spans.values()))
    wait_for(lambda: len(jaeger.search(SERVICE)) == len(spans))
    return jaeger


def test_each_search_in_the_docs_is_tested_and_has_a_traceql_twin():
    searches = manual.table("alerts.md", "Searches")

    assert set(searches) == set(TARGETS)
    assert all(traceql.startswith("{ span.") for _tags, traceql in searches.values())


@pytest.mark.parametrize("title", TARGETS)
def test_a_search_in_the_docs_finds_its_traces_and_no_others(title, jaeger):
    found = jaeger.search(SERVICE, manual.jaeger_tags(title))
    assert {int(trace["traceID"], 16) for trace in found} == {
        int(one.trace_id.hex(), 16) for one in TARGETS[title]
    }
