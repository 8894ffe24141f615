import json
import random
import time

import pytest

import truespan
from truespan.analysis import report as reports
from truespan.analysis import store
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


def test_the_text_ranks_steps_with_their_causes_and_lists_the_answers(command):
    healthy = [span("lead", 1, 0, AGENT, trace=3), span("lookup", 2, 1, TOOL, trace=3)]
    retried = [span("small", 3, 1, MODEL, "overloaded\x1b[2J", trace=3), span("large", 4, 1, MODEL, trace=3)]
    later = failed_hand_off(2, "bob", "order 940 not found", start=START + 3600 * 10**9)
    code, output, _ = command("report", request(*failed_hand_off(), *later, *healthy, *retried))

    assert code == 0
    assert output.replace("0" * 31, "").splitlines() == [
        "3 runs, 2023-11-14 22:13 to 23:14 UTC",
        "0 failed, and 2 succeeded over a hidden failure",
        "",
        "Steps with a failure or an unknown outcome: 4",
        "  2  tool lookup  66.7% of 3 calls failed, 2 users, since 2023-11-14 22:13 UTC",
        "     2  such as: order 17 not found",
        "        2 hidden, 2 users, 2023-11-14 22:13 to 23:13 UTC, trace 2",
        "  2  sub-agent researcher  100.0% of 2 calls failed, 2 users, since 2023-11-14 22:13 UTC",
        "     2  from tool lookup: such as: order 17 not found",
        "  2  tool ask  100.0% of 2 calls failed, 2 users, since 2023-11-14 22:13 UTC",
        "     2  from tool lookup: such as: order 17 not found",
        "  1  model small  100.0% of 1 call failed, since 2023-11-14 22:13 UTC",
        "     1  overloaded\\x1b[2J",
        "        1 made good, 2023-11-14 22:13 UTC, trace 3",
        "",
        "Answers built on a failed hand-off: 2",
        "  2023-11-14 23:14 UTC  lead  conversation chat-2  user bob  trace 2",
        "    researcher: order 940 not found",
        "  2023-11-14 22:14 UTC  lead  conversation chat-1  user ann  trace 1",
        "    researcher: order 17 not found",
    ]


def test_the_json_has_every_figure(report):
    trace_id = f"{1:032x}"
    found = report(*failed_hand_off())
    key, steps = found["causes"][0].pop("key"), found.pop("steps")

    assert [(each["name"], each["failed"]) for each in steps] == [
        ("lookup", 1),
        ("researcher", 1),
        ("ask", 1),
        ("lead", 0),
    ]
    assert steps[1] | {"key": None} == {
        **{"key": None, "kind": "delegation", "name": "researcher", "calls": 1, "failed": 1, "unknown": 0},
        **{"rate": 1.0, "users": 1, "hidden": 1, "made_good": 0, "stopped": 0},
        **{"first": "2023-11-14T22:13:25Z", "last": "2023-11-14T22:13:25Z", "example_trace_ids": [trace_id]},
        "causes": [{"key": key, "count": 1}],
    }
    assert found == {
        **{"version": 1, "since": None, "first": "2023-11-14T22:13:21Z", "last": "2023-11-14T22:14:59Z"},
        **{"runs": 1, "failed_runs": 0, "hidden_failures": 1, "answers_on_failed_hand_offs": 1},
        **{"answers_on_unknown_hand_offs": 0, "input_problems": 0},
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


def calls(*reasons, name="crm"):
    """One run for each reason, a minute apart. None is a success."""
    for number, reason in enumerate(reasons):
        more = {
            "trace": int.from_bytes(name.encode(), "big") * 1000 + number,
            "start": START + number * 60 * 10**9,
        }
        yield span("lead", 1, 0, AGENT | {"user.id": f"user-{number % 3}"}, **more)
        yield span(name, 2, 1, TOOL, reason, **more)


def test_the_step_that_fails_most_comes_first_however_its_reasons_differ(report, command):
    spans = *calls("down", "locked", "busy", "denied", None), *calls(*["down"] * 3, name="search")
    steps = report(*spans)["steps"]

    assert [(each["name"], each["calls"], each["failed"], each["rate"], each["users"]) for each in steps] == [
        ("crm", 5, 4, 0.8, 3),
        ("search", 3, 3, 1.0, 3),
        ("lead", 8, 0, 0.0, 0),
    ]
    assert "1  from 1 other cause\n  3  tool search" in command("report", request(*spans))[1]


def test_a_group_has_its_own_start_its_commonest_reason_and_the_same_key_in_any_file(report):
    outage = [f"HTTP 503 for order {number}" for number in (*range(100), 900, 900)]
    first, second = report(*calls("HTTP 404 for order 1", *outage))["causes"]

    assert (first["count"], first["reason"], first["first"]) == (102, outage[-1], "2023-11-14T22:14:22Z")
    assert first["key"] == report(*calls(outage[7]))["causes"][0]["key"] != second["key"]


def test_a_call_that_only_fell_with_its_run_is_counted_but_is_given_no_cause(report):
    stopped = {
        "truespan.kind": "delegation",
        "truespan.outcome": "error",
        "truespan.forced_end": "parent_failed",
    }
    found = report(
        span("lead", 1, 0, AGENT, "out of memory"),
        span("researcher", 2, 1, stopped, "out of memory", until=99),
        span("lookup", 3, 2, TOOL, "not found"),
    )
    researcher = next(each for each in found["steps"] if each["name"] == "researcher")

    assert (researcher["failed"], researcher["stopped"], researcher["causes"]) == (1, 1, [])


def test_a_file_of_hand_offs_with_no_outcome_does_not_look_healthy(report, command):
    lost = {"truespan.kind": "delegation", "truespan.outcome": "unknown", "truespan.forced_end": "max_age"}
    spans = span("lead", 1, 0, AGENT), span("researcher", 2, 1, lost)
    found, text = report(*spans), command("report", request(*spans))[1]

    assert (found["answers_on_unknown_hand_offs"], found["answers"], found["causes"]) == (1, [], [])
    assert [found["steps"][0][key] for key in ("name", "failed", "unknown")] == ["researcher", 0, 1]
    assert "1 answered after a hand-off whose outcome is unknown" in text
    assert "1  outcome unknown (forced: max_age)" in text


@pytest.mark.parametrize(
    ("result", "failed", "unknown"),
    [("Error: no such city", 1, 0), ("Sorry, I could not", 0, 1), ("Sun", 0, 0)],
)
def test_a_returned_failure_is_read_in_a_file(report, command, result, failed, unknown):
    spans = span("lead", 1, 0, AGENT), span("weather", 2, 1, TOOL | {RESULT: result})
    weather = next(each for each in report(*spans)["steps"] if each["name"] == "weather")
    audit = json.loads(command("audit", request(*spans), "--json")[1])

    assert (weather["failed"], weather["unknown"]) == (failed, unknown)
    assert audit["findings"]["failures_shown_as_healthy"]["count"] == failed
    assert audit["not_judged"]["outcome_unknown"]["count"] == unknown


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


def test_an_empty_range_says_so(command):
    said = "No runs since 2024-01-01T00:00:00Z; the latest ended at 2023-11-14T22:14:59Z\n"

    assert command("report", request(*failed_hand_off()), "--since", "2024-01-01") == (0, said, "")
    assert said in command("report", request(*failed_hand_off()), "--since", "2024-01-01", "--json")[2]


@pytest.mark.parametrize(
    "arguments", ["report", "report --json", "report --since 1h", "audit", "audit --json"]
)
def test_a_file_with_no_known_step_says_so_and_names_its_scopes(command, arguments):
    content = lines(
        request(span("GET", 1), scope="http"), request(span("plan", 2, 1, CHAIN), scope="my-agents")
    )
    name, *options = arguments.split()
    said = command(name, content, *options)[2 if "--json" in options else 1]

    assert "none is marked as an agent" in said and "Their scopes: http, my-agents\n" in said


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
    monkeypatch.setattr(reports, "MAX_GROUPS", 4)
    monkeypatch.setattr(reports, "MAX_TOTALS", 3)
    others = (span(f"tool-{n}", n, 0, TOOL, "down") for n in range(1, 11))
    found = report(*calls(*"abcdefghij"), *calls("down", name="search"), *others)
    counts = {(each["name"], each["reason"]): each["count"] for each in found["causes"]}

    assert (counts["crm", "(other reasons)"], counts["search", "down"], counts["(other names)", "down"]) == (
        6,
        1,
        9,
    )
    assert sum(counts.values()) == 21


def test_spans_that_are_judged_once_for_many_give_the_same_report(report, command, monkeypatch):
    day = a_day(80)
    shared = report(day), command("audit", day, "--json")
    monkeypatch.setattr(store, "_MAX_SHAPES", 0)

    assert (report(day), command("audit", day, "--json")) == shared


@pytest.mark.timeout(120)
def test_a_failure_under_thousands_of_agents_is_reported_in_a_small_page(command, tmp_path):
    depth, path = 3000, tmp_path / "page.html"
    chain = [
        span("helper", n + 1, n, AGENT, "broke" if n else None, until=2 * depth - n) for n in range(depth)
    ]
    output = command("report", request(*chain), "--html", str(path))[1]

    assert "2,999  sub-agent helper" in output and len(output) < 1000 and path.stat().st_size < 100_000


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
