import json
import random
import time

import pytest

import truespan
from truespan.analysis import report as reports
from truespan.core.causes import causes
from truespan.export.otlp_json import request_line

from ..scenarios import SCENARIOS
from ..support.otlp import AGENT, ERROR_MESSAGE, MILLISECOND, RESULT, START, TOOL, Commands, lines, request
from ..support.otlp import span as plain_span
from ..support.traffic import a_day

MODEL = {"gen_ai.operation.name": "chat"}
WORKFLOW = {"gen_ai.operation.name": "invoke_workflow"}
CHAIN = {"openinference.span.kind": "CHAIN"}


def span(name, id, parent=0, attributes=(), fails=None, *, until=None, start=START, **more):
    """It starts `id` seconds in, and ends half a second later or at `until`. A root ends last."""
    end = until or (id + 0.5 if parent else 99)
    times = {
        "startTimeUnixNano": start + id * 10**9,
        "endTimeUnixNano": start + int(end * 1000) * MILLISECOND,
    }
    status = {} if fails is None else {"code": 2, "message": fails}
    return plain_span(name, id, parent, attributes, **times | status | more)


def failed_hand_off(trace=1, user="ann", reason="order 17 not found", **more):
    whose = {"user.id": user, "gen_ai.conversation.id": f"chat-{trace}"}
    return [
        span("lead", 1, 0, AGENT | whose, trace=trace, **more),
        span("ask", 2, 1, TOOL, reason, until=6, trace=trace, **more),
        span("researcher", 3, 2, AGENT, reason, until=5, trace=trace, **more),
        span("lookup", 4, 3, TOOL, reason, trace=trace, **more),
    ]


@pytest.fixture
def command(tmp_path, capsys):
    return Commands(tmp_path, capsys)


@pytest.fixture
def report(command):
    def report(*spans, options=(), scope="application"):
        content = request(*spans, scope=scope) if isinstance(spans[0], dict) else spans[0]
        code, output, _ = command("report", content, "--json", *options)
        assert code == 0
        return json.loads(output)

    return report


def ranked(report):
    return [f"{cause['count']} {cause['kind']} {cause['name']}" for cause in report["causes"]]


def test_the_text_ranks_causes_and_lists_the_answers(command):
    healthy = [span("lead", 1, 0, AGENT, trace=3), span("lookup", 2, 1, TOOL, trace=3)]
    retried = [span("small", 3, 1, MODEL, "overloaded\x1b[2J", trace=3), span("large", 4, 1, MODEL, trace=3)]
    later = failed_hand_off(2, "bob", "order 940 not found", start=START + 3600 * 10**9)
    code, output, _ = command("report", request(*failed_hand_off(), *later, *healthy, *retried))

    assert code == 0
    assert output.replace("0" * 31, "").splitlines() == [
        "3 runs, 2023-11-14 22:13 to 23:14 UTC",
        "0 failed, and 2 succeeded over a hidden failure",
        "",
        "Causes of failure: 2",
        "  2  tool lookup  such as: order 17 not found",
        "     66.7% of 3 calls, 2 hidden, 2 users",
        "     2023-11-14 22:13 to 23:13 UTC  trace 2",
        "  1  model small  overloaded\\x1b[2J",
        "     100.0% of 1 call, 1 made good",
        "     2023-11-14 22:13 UTC  trace 3",
        "",
        "Answers built on a failed hand-off: 2",
        "  2023-11-14 23:14 UTC  lead  conversation chat-2  user bob  trace 2",
        "    researcher: order 940 not found",
        "  2023-11-14 22:14 UTC  lead  conversation chat-1  user ann  trace 1",
        "    researcher: order 17 not found",
    ]


def test_the_json_has_every_figure(report):
    trace_id = f"{1:032x}"
    assert report(*failed_hand_off()) == {
        **{"version": 1, "since": None, "first": "2023-11-14T22:13:21Z", "last": "2023-11-14T22:14:59Z"},
        **{"runs": 1, "failed_runs": 0, "hidden_failures": 1, "answers_on_failed_hand_offs": 1},
        "input_problems": 0,
        "causes": [
            {"kind": "tool", "name": "lookup", "error_type": "_OTHER", "reason": "order 17 not found"}
            | {"reason_varies": False, "count": 1, "hidden": 1, "made_good": 0, "calls": 1, "rate": 1.0}
            | {"first": "2023-11-14T22:13:24Z", "last": "2023-11-14T22:13:24Z", "users": 1}
            | {"example_trace_ids": [trace_id]}
        ],
        "answers": [
            {"time": "2023-11-14T22:14:59Z", "run": "lead", "conversation": "chat-1", "user": "ann"}
            | {"trace_id": trace_id, "hand_offs": [{"name": "researcher", "reason": "order 17 not found"}]}
        ],
    }


@pytest.mark.parametrize("name", [name for name, each in SCENARIOS.items() if not each.needs])
def test_a_file_and_a_turn_agree_on_the_causes_of_a_real_run(traces, report, name):
    with truespan.watch() as turn:
        SCENARIOS[name].play(SCENARIOS[name].modes[0], traces.tracer)
    found = report(request_line(traces.spans))

    in_file = [(each["kind"], each["name"]) for each in found["causes"] for _ in range(each["count"])]
    assert sorted(in_file) == sorted((each.step.kind, each.step.name) for each in causes(turn.steps))
    assert sum(each["hidden"] for each in found["causes"]) == len(turn.hidden_failures)


def test_neither_the_order_of_spans_nor_a_repeated_export_changes_it(report):
    spans = [
        each for group in json.loads(a_day(60))["resourceSpans"][0]["scopeSpans"] for each in group["spans"]
    ]
    shuffled = spans * 2
    random.Random(1).shuffle(shuffled)
    once, twice = report(*spans), report(*shuffled)

    assert once["runs"] == twice["runs"] == 60 and once["causes"]
    assert (ranked(once), once["answers"]) == (ranked(twice), twice["answers"])


@pytest.mark.parametrize(
    ("one", "other", "groups"),
    [
        ("order A-17 not found", "order B-90210 not found", 1),
        ("took 1.5s of 1,000 ms", "took 12s of 30 ms", 1),
        ("no run 3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab.", "no run deadbeef.", 1),
        ("call_xYzAbCdEfGhIjKlM failed", "call_9fj3 failed", 1),
        ("no account for ann@example.com", "no account for bob@example.org", 1),
        ("bad rows [1, 2, 3]", "bad rows [7]", 1),
        ("request 1: " + "long text " * 40, "request 123456: " + "long text " * 40, 1),
        ("order 17 not found", "order 17 is locked", 2),
        ("no column customer_name", "no column shipping_address", 2),
    ],
)
def test_reasons_that_differ_only_in_ids_or_numbers_are_one_group(report, one, other, groups):
    assert len(report(*failed_hand_off(1, reason=one), *failed_hand_off(2, reason=other))["causes"]) == groups


def test_a_hand_off_that_a_retry_made_good_is_a_cause_but_is_not_hidden(report):
    retry = [span("ask", 7, 1, TOOL, until=9), span("researcher", 8, 7, AGENT)]
    found = report(*failed_hand_off(), *retry)

    assert (ranked(found), found["causes"][0]["made_good"]) == (["1 tool lookup"], 1)
    assert (found["hidden_failures"], found["answers"]) == (0, [])


@pytest.mark.parametrize(("second", "hidden"), [("ACME", 0), ("GLOBEX", 1)])
def test_only_a_retry_of_the_same_work_makes_a_failure_good(traces, report, second, hidden):
    with truespan.watch() as turn, truespan.run("lead"):
        with truespan.tool("price", input={"symbol": "ACME"}) as first:
            first.fail("no quote")
        with truespan.tool("price", input={"symbol": second}):
            pass

    assert report(request_line(traces.spans))["hidden_failures"] == len(turn.hidden_failures) == hidden


def test_evidence_outranks_a_status_and_control_flow_records_and_plumbing_are_no_causes(report):
    found = report(
        span("graph", 1, 0, CHAIN, code=1),
        span("tools", 2, 1, CHAIN, "a router broke", until=9),
        span("lookup", 3, 2, TOOL | {RESULT: ERROR_MESSAGE}, code=1),
        span("GET", 4, 3, {}, "HTTP 404"),
        span("send_email", 5, 2, TOOL, "", raised="GraphInterrupt"),
        span("crawl", 6, 2, TOOL | {"truespan.record": "late_result"}, "late"),
    )
    assert (found["runs"], found["hidden_failures"], ranked(found)) == (1, 1, ["1 tool lookup"])


def test_a_span_that_shows_a_call_again_is_not_counted_again(report):
    found = report(
        span("lead", 1, 0, WORKFLOW),
        span("lead", 2, 1, AGENT, until=20),
        span("large", 3, 2, MODEL, "overloaded", until=5),
        span("large", 4, 3, MODEL, "overloaded"),
        span("lookup", 6, 2, TOOL, "not found", until=8),
        span("tools/call", 7, 6, TOOL | {"mcp.method.name": "tools/call"}, "not found"),
    )
    assert (found["runs"], ranked(found)) == (1, ["1 model large", "1 tool lookup"])
    assert [cause["calls"] for cause in found["causes"]] == [1, 1]


def test_a_workflow_fails_with_its_agent_which_is_no_delegation(report, command):
    spans = span("lead", 1, 0, WORKFLOW), span("lead", 2, 1, AGENT, "broke")
    found = report(*spans)

    assert (found["failed_runs"], ranked(found), found["answers"]) == (1, ["1 run lead"], [])
    assert "Failures shown as healthy: 1" in command("audit", request(*spans))[1]
    assert "Could not be judged" not in command("audit", request(spans[0], span("lead", 2, 1, AGENT)))[1]


@pytest.mark.parametrize("recovers", [False, True])
def test_a_loop_whose_last_model_call_failed_has_not_answered(report, command, recovers):
    spans = [
        span("invoke_agent lead", 1, 0, AGENT),
        span("ask", 2, 1, TOOL, until=9),
        span("invoke_agent researcher", 3, 2, AGENT, until=8),
        span("large", 4, 3, MODEL | {"gen_ai.response.finish_reasons": "content_filter"}),
        *[span("large", 5, 3, MODEL)] * recovers,
    ]
    found = report(*spans, scope="pydantic-ai")
    shown_as_healthy = json.loads(command("audit", request(*spans, scope="pydantic-ai"), "--json")[1])[
        "findings"
    ]
    names = {each["name"] for each in shown_as_healthy["failures_shown_as_healthy"]["by_name"]}

    assert (ranked(found), len(found["answers"])) == (["1 model large"], 0 if recovers else 1)
    assert names == ({"large"} if recovers else {"large", "researcher", "ask"})


def test_steps_whose_run_is_not_in_the_file_are_causes_but_hide_nothing(report):
    found = report(span("ask", 2, 1, TOOL, until=9), span("lookup", 3, 2, TOOL, "not found"))

    assert (found["runs"], found["hidden_failures"], ranked(found)) == (0, 0, ["1 tool lookup"])


def test_a_resumed_run_says_that_its_failed_hand_off_is_elsewhere(report):
    ours = {
        "truespan.kind": "run",
        "truespan.outcome": "success",
        "truespan.has_unrecovered_delegation": True,
    }
    found = report(span("lead", 1, 0, ours))

    assert found["hidden_failures"] == 1
    assert "outside this trace" in found["answers"][0]["hand_offs"][0]["reason"]


@pytest.mark.parametrize(
    ("since", "runs"),
    [("24h", 1), ("90m", 0), ("2023-11-14", 2), ("2023-11-14T23:00Z", 1), ("2023-11-14T23:00+01:00", 2)],
)
def test_since_takes_an_age_or_a_date(report, since, runs):
    recent = failed_hand_off(2, start=time.time_ns() - 7200 * 10**9)
    found = report(*failed_hand_off(), *recent, options=["--since", since])

    assert found["runs"] == sum(cause["count"] for cause in found["causes"]) == runs


def test_an_empty_range_and_a_file_with_no_steps_say_so(command):
    said = "No runs since 2024-01-01T00:00:00Z; the latest ended at 2023-11-14T22:14:59Z\n"

    assert command("report", request(*failed_hand_off()), "--since", "2024-01-01") == (0, said, "")
    assert said in command("report", request(*failed_hand_off()), "--since", "2024-01-01", "--json")[2]
    assert "none is marked as an agent" in command("report", request(span("GET", 1)))[1]


@pytest.mark.parametrize("since", ["yesterday", "24", "01/02/2024", "9999-01-01"])
def test_a_time_that_cannot_be_read_is_refused_by_name(command, capsys, since):
    with pytest.raises(SystemExit, match="2"):
        command("report", request(span("GET", 1)), "--since", since)
    assert f"--since: {since!r} is" in capsys.readouterr().err


def test_damage_is_reported_and_only_unreadable_input_is_exit_2(command, tmp_path):
    code, output, complaint = command("report", "{oops\n" + lines(request(*failed_hand_off())), "--json")
    assert (code, json.loads(output)["input_problems"]) == (0, 1) and "line 1" in complaint

    assert command("report", {"resourceLogs": []}, "--html", str(tmp_path / "page.html"))[0] == 2
    assert not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(("name", "said"), [("no/page.html", "cannot write"), ("traces.json", "overwrite")])
def test_a_page_that_cannot_be_written_is_exit_2(command, tmp_path, name, said):
    code, _, complaint = command("report", request(*failed_hand_off()), "--html", str(tmp_path / name))

    assert code == 2 and said in complaint


def test_the_page_is_small_and_has_no_markup_in_its_data_whatever_the_input(command, tmp_path):
    def trace(number):
        yield span("lead", 1, 0, AGENT, trace=number)
        for id in range(2, 32):
            yield span(f"{number}" + "<" * 200, id, 1, AGENT, "</script>\ud800" + "<" * 300, trace=number)

    path = tmp_path / "page.html"
    command("report", lines(*(request(*trace(number)) for number in range(1, 150))), "--html", str(path))
    data = path.read_text(encoding="utf-8").split('type="application/json">')[1].partition("</script>\n")[0]

    assert 3_000_000 < path.stat().st_size < 5_000_000
    assert "<" not in data and json.loads(data)["cause_count"] == 149


def test_endless_reasons_and_names_are_bounded_and_still_counted(report, monkeypatch):
    monkeypatch.setattr(reports, "MAX_GROUPS", 2)
    found = report(*(span(f"tool-{n}", n, 0, TOOL, "down") for n in range(1, 11)))

    assert ranked(found)[0] == "6 tool (other names)" and len(found["causes"]) == 5


def test_a_graph_that_runs_inside_a_tool_is_a_sub_agent(report):
    def in_task(task):
        return CHAIN | {"metadata": json.dumps({"langgraph_checkpoint_ns": task})}

    found = report(
        span("lead", 1, 0, CHAIN, code=1),
        span("ask", 2, 1, {"openinference.span.kind": "TOOL"}, until=9, code=1),
        span("researcher", 3, 2, in_task("tools:1"), "no plan", until=8),
        span("plan", 4, 3, in_task("tools:1|plan:2"), "no plan"),
        scope="openinference.instrumentation.langchain",
    )
    assert (ranked(found), len(found["answers"])) == (["1 delegation researcher"], 1)


@pytest.mark.parametrize("goes_on", [False, True])
def test_agents_that_show_nothing_of_a_cancellation_neither_split_it_nor_hide_it(report, goes_on):
    cancelled = {"fails": "", "raised": "asyncio.exceptions.CancelledError"}
    found = report(
        span("lead", 1, 0, AGENT),
        span("ask", 2, 1, TOOL, until=6, **cancelled),
        span("researcher", 3, 2, AGENT, until=5),
        span("lookup", 4, 3, TOOL, **cancelled),
        *[span("large", 7, 1, MODEL)] * goes_on,
    )
    assert (ranked(found), found["hidden_failures"], len(found["answers"])) == (
        ["1 tool ask"],
        goes_on,
        goes_on,
    )
