import re

import pytest

from ..support.processes import ROOT
from .support import FIXTURES, translated

START = {"truespan": 1, "event": "started", "id": 1, "kind": "run", "name": "lead"}
DONE = {"truespan": 1, "event": "finished", "id": 1, "outcome": "success"}


def test_version_1_reads_as_it_always_has():
    traces = translated(FIXTURES / "truespan-v1.jsonl")

    assert traces.tree() == [
        "run lead success",
        "  tool ask error",
        "    delegation researcher error",
        "      tool crawl error",
    ]
    researcher = traces.one("researcher")
    assert (researcher.start_time, researcher.end_time) == (1750000001100000000, 1750000002000000000)
    assert researcher.attributes["error.type"] == "RateLimit"
    assert researcher.attributes["gen_ai.conversation.id"] == "c7"
    assert traces.one("ask").attributes["truespan.delegation.target"] == "researcher"
    assert traces.one("small").attributes["gen_ai.usage.input_tokens"] == 20
    assert not any("truespan.estimated_time" in span.attributes for span in traces.steps)


def test_the_events_in_the_manual_give_the_tree_that_it_describes():
    lines = re.findall(
        r'^\{"truespan".*', (ROOT / "docs/translate.md").read_text(encoding="utf-8"), re.MULTILINE
    )

    assert translated(lines).tree() == ["run lead success", "  tool search error"]


def test_a_tool_that_returned_its_failure_is_no_success():
    events = [{**START, "kind": "tool"}, {**DONE, "output": {"ok": False, "error": "down"}}]

    assert translated(events).tree() == ["tool lead error"]


@pytest.mark.parametrize(
    ("change", "outcome", "problem"),
    [
        (
            {"outcome": None},
            "unknown",
            '"outcome" must be one of success, error, cancelled, interrupted, unknown; taken as unknown',
        ),
        (
            {"outcome": "ok"},
            "unknown",
            '"outcome" must be one of success, error, cancelled, interrupted, unknown; taken as unknown',
        ),
        (
            {"time_ns": 1750000000000},
            "success",
            '"time_ns" is not nanoseconds since 1970; the time is not used',
        ),
        ({"truespan": 2}, "unknown", "this truespan reads version 1 of its events, not 2; skipped"),
        ({"id": None}, "unknown", '"id" is missing, or is not a string; skipped'),
    ],
)
def test_a_wrong_field_is_named(change, outcome, problem):
    traces = translated([START, {**DONE, **change}], [f"the stream event 2: {problem}"])

    assert traces.tree() == [f"run lead {outcome}"]
