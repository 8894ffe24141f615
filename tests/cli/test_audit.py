import json
import random
from pathlib import Path

import pytest

from truespan.analysis import findings
from truespan.export.otlp_json import request_line

from ..scenarios import SCENARIOS
from ..support.otlp import AGENT, ERROR_MESSAGE, RESULT, TOOL, Commands, lines, request, span

NO_OUTCOME = "delegations_with_no_outcome"
DELEGATION = {"truespan.kind": "delegation"}
WRONG = [
    span("lead", 1, 0, AGENT),
    span("lookup", 2, 1, {**TOOL, RESULT: ERROR_MESSAGE}, code=1),
    span("lookup", 3, 1, {**TOOL, RESULT: ERROR_MESSAGE}),
    span("lookup", 2, 0, {**TOOL, RESULT: ERROR_MESSAGE}, trace=2),
    span("charge", 4, 1, {**TOOL, "error.type": "TimeoutError"}),
    span("send_email", 5, 1, TOOL, code=2, raised="GraphInterrupt"),
    span("triage", 6, 1, AGENT, code=2, raised="ParentCommand"),
    span("researcher", 7, 1, {**DELEGATION, "truespan.outcome": "unknown", "truespan.forced_end": "max_age"}),
    span("GET /report", 8, 99),
    span("search", 9, 1, TOOL),
]


@pytest.fixture
def command(tmp_path, capsys):
    return Commands(tmp_path, capsys)


@pytest.fixture
def found(command):
    """The names under each finding and each doubt. The exit code must agree with the findings."""

    def found(*spans, scope="application"):
        code, output, _ = command("audit", request(*spans, scope=scope), "--json")
        report = json.loads(output)
        assert code == any(each["count"] for each in report["findings"].values())
        sections = {**report["findings"], **report["not_judged"]}
        return {
            kind: {row["name"]: row["count"] for row in each["by_name"]}
            for kind, each in sections.items()
            if each["count"]
        }

    return found


def test_the_text_lists_each_kind_by_name_with_an_example_trace(command):
    code, output, _ = command("audit", request(*WRONG))

    assert code == 1
    assert output.replace("0" * 31, "").splitlines() == [
        "10 spans in 2 traces",
        "",
        "Failures shown as healthy: 4",
        "  3  lookup  trace 1  not found",
        "  1  charge  trace 1  TimeoutError",
        "Pauses shown as errors: 1",
        "  1  send_email  trace 1",
        "Hand-offs shown as errors: 1",
        "  1  triage  trace 1",
        "Delegations with no outcome: 1",
        "  1  researcher  trace 1  forced: max_age",
        "Spans whose parent never arrived: 1",
        "  1  GET /report  trace 1",
        "",
        "Could not be judged",
        "  Tool calls with no captured output: 1",
        "    1  search  trace 1",
    ]


def test_the_json_keeps_its_first_version(command):
    expected = json.loads((Path(__file__).parent / "fixtures/audit-v1.json").read_text())
    assert json.loads(command("audit", request(*WRONG), "--json")[1]) == expected


def test_neither_the_order_of_spans_nor_a_repeated_export_changes_the_counts(found):
    shuffled = WRONG * 2
    random.Random(1).shuffle(shuffled)
    assert found(*shuffled) == found(*WRONG)


@pytest.mark.parametrize("name", ["agent_recovers", "interrupt_inside_a_delegation", "failing_sibling"])
def test_our_own_traces_have_nothing_wrong_and_nothing_in_doubt(traces, command, name):
    SCENARIOS[name].play("ainvoke", traces.tracer)
    code, output, _ = command("audit", request_line(traces.spans))

    assert code == 0 and "Could not be judged" not in output


@pytest.mark.parametrize(
    ("run", "delegation", "expected"),
    [
        ({}, {"attributes": DELEGATION}, NO_OUTCOME),
        ({}, {"attributes": AGENT, "end": 0}, NO_OUTCOME),
        ({}, {"attributes": {"openinference.span.kind": "AGENT"}}, NO_OUTCOME),
        ({"code": 2}, {"attributes": AGENT, "end": 20}, NO_OUTCOME),
        ({"code": 2}, {"attributes": AGENT, "end": 5}, "silent_delegation"),
        ({"code": 2, "raised": "GraphInterrupt"}, {"attributes": AGENT, "end": 20}, "silent_delegation"),
        ({}, {"attributes": AGENT, "end": 20}, "silent_delegation"),
        ({"code": 2}, {"attributes": AGENT, "end": 20, "code": 1}, None),
        ({"code": 2}, {"attributes": AGENT, "end": 20, "code": 2}, None),
        ({}, {"attributes": {**AGENT, "gen_ai.output.messages": "[]"}}, None),
        ({}, {"attributes": {**DELEGATION, "truespan.outcome": "interrupted"}}, None),
    ],
)
def test_no_status_is_no_outcome_only_with_evidence(found, run, delegation, expected):
    result = found(
        span("lead", 1, 0, AGENT, **run), span("node", 2, 1), span("researcher", 3, 2, **delegation)
    )
    assert [kind for kind, names in result.items() if "researcher" in names] == (
        [expected] if expected else []
    )


def test_a_delegation_is_counted_once_with_the_tool_that_carries_it(found):
    arguments = {"gen_ai.tool.call.arguments": '{"subagent_type": "researcher"}'}
    run, task = span("lead", 1, 0, AGENT, code=2), span("task", 2, 1, TOOL | arguments, end=20)

    assert found(run, task) == {NO_OUTCOME: {"task": 1}}
    assert found(run, task, span("researcher", 3, 2, AGENT, end=20)) == {NO_OUTCOME: {"researcher": 1}}


@pytest.mark.parametrize("name", ["task", "transfer_to_savings"])
def test_a_name_alone_does_not_make_a_tool_a_delegation(found, name):
    assert found(span("lead", 1, 0, AGENT, code=2), span(name, 2, 1, TOOL, end=20))["no_output"] == {name: 1}


def test_a_delegating_tool_that_traceloop_cut_off_has_no_outcome(found):
    assert found(
        span("tools", 1, 0, {"traceloop.span.kind": "task", "gen_ai.task.status": "failure"}, code=2),
        span("ask", 2, 1, {"traceloop.span.kind": "tool"}, end=9),
        span("researcher", 3, 2, {"traceloop.span.kind": "agent", "gen_ai.task.status": "success"}),
        scope="opentelemetry.instrumentation.langchain",
    ) == {NO_OUTCOME: {"ask": 1}}


@pytest.mark.parametrize(
    ("options", "doubt"),
    [
        ({"attributes": TOOL, "code": 1}, "no_output"),
        ({"attributes": {"openinference.span.kind": "TOOL", "output.value": "__REDACTED__"}}, "no_output"),
        ({"attributes": {**TOOL, RESULT: ERROR_MESSAGE[:-9]}}, "output_cut_off"),
        ({"attributes": {**TOOL, RESULT: "fine"}, "code": 1, "raised": "ValueError"}, "exception_only"),
        ({"attributes": {**TOOL, "truespan.outcome": "unknown"}}, "outcome_unknown"),
        ({"parent": 7, "flags": 0x301}, "remote_parent"),
    ],
)
def test_what_cannot_be_judged_is_said_and_is_no_finding(found, options, doubt):
    assert found(span("lookup", 1, **options)) == {doubt: {"lookup": 1}}


def test_an_instrumentation_that_drops_the_evidence_is_named_as_a_doubt(found):
    tool = span("lookup", 1, 0, {**TOOL, RESULT: "order 17"})

    assert found(tool) == {}
    assert found(tool, scope="opentelemetry.instrumentation.genai.langchain") == {
        "status_dropped": {"lookup": 1}
    }


def test_a_clean_result_says_what_it_rests_on(command):
    code, output, complaint = command("audit", lines(request(span("GET", 1), span("GET", 1))) + "{oops\n")

    assert code == 0 and "line 2" in complaint
    assert output.splitlines()[1].startswith("No step was judged: of 2 spans, none is marked as an agent")
    assert output.splitlines()[-2:] == [
        "  Spans that repeat an id (each id is counted once): 1",
        "  Problems in the input (see standard error): 1",
    ]


def test_a_parent_in_another_trace_or_with_an_odd_id_is_told_apart(found):
    odd = [
        span("a", 1, spanId="step-one"),
        span("b", 2, parentSpanId="step-one"),
        span("c", 3, parentSpanId="other"),
    ]
    assert found(*odd, span("d", 4, 2, trace=2)) == {"parent_never_arrived": {"c": 1, "d": 1}}


@pytest.mark.parametrize("closes_a_cycle", [False, True])
def test_a_deep_chain_and_a_cycle_are_judged_like_any_trace(found, closes_a_cycle):
    depth = 3000
    chain = [span("agent", n + 1, n or depth * closes_a_cycle, AGENT) for n in range(depth)]

    assert found(*reversed(chain)) == {"silent_delegation": {"agent": depth - 1}}


def test_endless_names_are_bounded_and_still_counted(command, found, monkeypatch):
    monkeypatch.setattr(findings, "MAX_NAMES", 12)
    spans = [span(f"GET /{n}", n, 99) for n in range(1, 21)]

    assert found(*spans)["parent_never_arrived"]["(other names)"] == 8
    assert "and 3 more names; --json lists them all" in command("audit", request(*spans))[1]
