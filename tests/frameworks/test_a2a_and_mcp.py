"""What the scenarios' outcomes do not show of A2A and MCP: traces, servers' spans, reports and set-up."""

import pytest

from truespan.conventions.evidence import step_name
from truespan.files.reader import read_spans

from .cast import ANSWER, OVERLOADED
from .harness import FRAMEWORKS, played, run_in

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800)]
a2a, mcp, mcp1 = (pytest.mark.xdist_group(name) for name in ("a2a", "mcp", "mcp1"))


def outcomes(play, name):
    return [
        (span.attributes.get("truespan.kind"), span.attributes.get("truespan.outcome"))
        for span in play.spans
        if span.name == name
    ]


@a2a
@pytest.mark.parametrize("set_up", FRAMEWORKS["a2a"].set_ups)
def test_an_a2a_client_and_its_server_are_one_trace(set_up):
    for title, play in played("a2a", set_up).items():
        assert len({span.trace_id for span in play.spans}) == 1, title


@a2a
@pytest.mark.parametrize(
    ("play", "outcome"),
    [
        ("completed:rest", "success"),
        ("failed:sent", "error"),
        ("failed:polled", "error"),
        ("executor_raises:streamed", "error"),
        ("remote_refused_by_server:late_message", "error"),
        ("remote_refused_by_server:early_status", "error"),
        ("one_poll_fails:polled", "success"),
        ("canceled_by_caller:polled", "cancelled"),
        ("input_required:streamed", "interrupted"),
        ("no_final_state:streamed", "unknown"),
    ],
)
def test_a_task_is_one_span_on_each_side_with_no_older_tracing(play, outcome):
    result = played("a2a", "configure")[play]

    assert outcomes(result, "invoke_agent researcher") == [("delegation", outcome), ("run", outcome)]
    assert len(result.spans) == 3


@a2a
def test_only_a_task_that_nobody_awaits_is_detached():
    plays = played("a2a", "configure")
    first = {title: play.spans[1 + title.startswith("nobody")] for title, play in plays.items()}

    detached = {title for title, span in first.items() if span.attributes.get("truespan.detached")}

    assert "nobody_awaits:polled" in detached
    assert not detached & {
        "completed:polled",
        "failed:polled",
        "caller_gives_up_polling:polled",
        "failed:sent",
    }


@a2a
def test_a_delegation_names_its_server_and_its_task():
    _, asked, served = played("a2a", "configure")["completed:polled"].spans

    assert asked.attributes["server.address"] == "127.0.0.1"
    assert asked.attributes["gen_ai.agent.description"] == "Finds things out."
    assert asked.attributes["a2a.task.id"] == served.attributes["a2a.task.id"]


@a2a
def test_a2a_rules_that_need_a_set_up_of_their_own():
    assert (
        "passed"
        in run_in("a2a", "-m", "pytest", "-q", "--noconftest", "tests/frameworks/inside/a2a.py").stdout
    )


@pytest.mark.xdist_group("adk")
def test_adks_remote_agent_and_its_task_are_one_delegation():
    run_in("adk", "-m", "tests.frameworks.inside.adk_over_a2a")


@mcp
@pytest.mark.parametrize("play", ["answers:stdio", "times_out:stdio", "cancelled:stdio"])
def test_an_mcp_call_is_one_trace_also_when_it_is_cancelled(play):
    spans = [span for span in played("mcp", "configure")[play].spans if "discover" not in span.name]

    assert {"tools/call lookup", "notifications/cancelled", "execute_tool query"} & {s.name for s in spans}
    assert len({span.trace_id for span in spans}) == 1


@mcp
@pytest.mark.parametrize("set_up", FRAMEWORKS["mcp"].set_ups)
@pytest.mark.parametrize("play", ["sign_in_required:http", "input_required:session"])
def test_a_pause_is_no_error_on_mcps_own_spans(set_up, play):
    result = played("mcp", set_up)[play]

    assert outcomes(result, "tools/call lookup") == [("tool", "interrupted")]
    assert not [span.name for span in result.spans if span.status == "ERROR"]


@mcp
@pytest.mark.parametrize("set_up", FRAMEWORKS["mcp"].set_ups)
def test_a_request_that_got_no_response_is_an_error_on_mcps_own_span(set_up):
    spans = played("mcp", set_up)["server_is_killed:stdio"].spans
    (request,) = (span for span in spans if span.name == "MCP send tools/call lookup")

    assert (request.status, request.status_message) == ("ERROR", "Connection closed")


@mcp
def test_an_mcp_servers_span_has_the_reason_of_its_failure():
    spans = played("mcp", "configure")["is_error:http"].spans

    assert [span.status_message for span in spans if span.name == "tools/call lookup"] == [
        "customer not found"
    ]


@pytest.mark.parametrize(
    ("name", "play"),
    [
        pytest.param("mcp", "inside_a_tool:http", marks=mcp),
        pytest.param("mcp1", "inside_a_tool:stdio", marks=mcp1),
    ],
)
def test_an_mcp_call_inside_a_tool_adds_no_span(name, play):
    spans = played(name, "configure")[play].spans

    assert [span.name for span in spans if span.scope == "truespan"] == [
        "invoke_agent lead",
        "execute_tool send",
    ]


@mcp
def test_a_calls_output_is_the_text_of_its_result():
    spans = played("mcp", "configure")["answers:http"].spans
    (call,) = (span for span in spans if span.name == "execute_tool lookup")

    assert call.attributes["truespan.output.size"] == len(ANSWER)


@mcp1
def test_the_steps_of_a_version_1_server_are_under_the_call():
    play = played("mcp1", "configure")["answers:stdio"]

    assert play.one("tool query").parent_id == play.one("tool lookup").span_id


@mcp1
def test_beside_traceloop_an_mcp_call_has_one_span():
    (play,) = played("mcp1", "beside", ("result_breaks_schema:stdio",)).values()

    assert [span.name for span in play.spans if "lookup" in span.name] == ["lookup.tool"]
    assert play.one("tool lookup").status == "ERROR"


@pytest.mark.parametrize(
    ("name", "module", "imports"),
    [
        pytest.param("a2a", "a2a", "a2a.client, a2a.server.request_handlers", marks=a2a),
        pytest.param("mcp", "mcp", "mcp.client.client, mcp.server.lowlevel", marks=mcp),
        pytest.param("mcp1", "mcp", "mcp.server.lowlevel", marks=mcp1),
    ],
)
def test_every_patch_finds_its_target_and_is_undone(name, module, imports):
    source = f"""
import truespan
truespan.instrument()
import {imports}
from truespan.integrations.{module} import PATCHES
print(sum(each.module.startswith("{module}.") and each not in PATCHES._applied for each in PATCHES.patches))
truespan.uninstrument()
print(len(PATCHES._applied))
"""
    assert run_in(name, "-c", source).stdout.split() == ["0", "0"]


def test_a_langgraph_lead_learns_over_a2a_that_an_adk_sub_agent_failed(tmp_path):
    adk_python = run_in("adk", "-c", "import sys; print(sys.executable)").stdout.strip()

    answer = run_in(
        "a2a", "-m", "tests.frameworks.inside.across", adk_python, tmp_path / "spans.jsonl"
    ).stdout

    assert answer.startswith(f"{ANSWER}\n\nNote: writer could not finish ({OVERLOADED})")
    assert answer.count("Note:") == 1
    spans = sorted(read_spans(str(tmp_path / "spans.jsonl"), pytest.fail), key=lambda span: span.start_ns)
    assert len({span.trace_id for span in spans}) == 1
    assert {span.parent_id for span in spans[1:]} <= {span.span_id for span in spans}
    agents = [span for span in spans if span.attributes.get("truespan.kind") in ("run", "delegation")]
    assert [(step_name(span), span.attributes["truespan.outcome"]) for span in agents] == [
        ("lead", "success"),
        ("researcher", "success"),
        ("researcher", "success"),
        ("writer", "error"),
    ]
    assert agents[0].attributes["truespan.failed_delegations"] == 1
