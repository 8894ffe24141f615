"""What the scenarios' outcomes do not show of Google ADK and Strands."""

import pytest

from truespan import Turn
from truespan.analysis.audit import audit
from truespan.analysis.findings import Doubt, Finding

from .cast import ANSWER
from .harness import FRAMEWORKS, played, run_in
from .judging import faults_with_truespan

pytestmark = [pytest.mark.frameworks, pytest.mark.timeout(1800)]

ADK_CONTENT = {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
OLDER_SCHEMA = {"ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN": "1"}
INSTRUCTIONS = "Answer in few words"
OPT_IN = "OTEL_SEMCONV_STABILITY_OPT_IN"


def case(name, *values):
    return pytest.param(name, *values, marks=pytest.mark.xdist_group(name))


both = pytest.mark.parametrize("name", [case("adk"), case("strands")])


def played_with(monkeypatch, variables, name, set_up, plays=None):
    for key, value in variables.items():
        monkeypatch.setitem(FRAMEWORKS[name].switches, key, value)
    return played.__wrapped__(name, set_up, plays)


def shown_as_healthy(play):
    return set(audit(play.spans).groups[Finding.FAILURES_SHOWN_AS_HEALTHY])


@both
def test_every_step_has_the_user_and_a_tool_the_session(name):
    play = played(name, "configure")["delegation:async"]
    steps = [span for span in play.spans if "truespan.kind" in span.attributes]

    assert {span.attributes.get("user.id") for span in steps} == {"ada"}
    for title in ("agent lead", play.names.get("tool ask", "tool ask")):
        assert play.one(title).attributes["gen_ai.conversation.id"] == "chat-1"


@both
def test_a_paused_run_names_the_call_that_waits(name):
    run = played(name, "configure")["pause:async"].one("agent lead")

    assert list(run.attributes["truespan.waiting_for"]) == ["send"]


@both
def test_a_resumed_run_is_flagged_for_a_failure_before_its_pause(name):
    spans = played(name, "configure")["failure_before_pause:async"].spans
    _, resumed = (span for span in spans if span.attributes.get("truespan.kind") == "run")

    assert resumed.attributes["truespan.has_unrecovered_delegation"] is True


@both
def test_the_token_metric_counts_each_reply_once(name):
    play = played(name, "configure")["delegation:async"]

    assert play.metered_tokens == play.spent_tokens > 0


@pytest.mark.xdist_group("adk")
@pytest.mark.parametrize("set_up", ["configure", "oldest-1"])
@pytest.mark.parametrize("mode", ["gemini", "litellm"])
def test_thoughts_count_once_as_output(set_up, mode):
    span = played("adk", set_up)[f"model_thinks:{mode}"].one("model").attributes

    keys = "output_tokens", "reasoning.output_tokens", "cache_read.input_tokens"
    assert [span[f"gen_ai.usage.{key}"] for key in keys] == [12, 7, 4]


@pytest.mark.xdist_group("adk")
def test_a_stream_that_is_abandoned_as_its_loop_stops_closes_quietly():
    log = played("adk", "configure")["reader_leaves:abandoned"].log

    assert "asynchronous generator is already running" not in log


@both
def test_audit_finds_only_unknown_delegations_in_spans_that_truespan_amended(name):
    for title, play in played(name, "configure").items():
        groups = audit(play.spans).groups
        found = {finding for finding in Finding if groups[finding]}
        has_no_answer = any(
            row.kind == "delegation" and row.outcome == "unknown" for row in Turn.from_json(play.turn).steps
        )

        assert found == ({Finding.DELEGATIONS_WITH_NO_OUTCOME} if has_no_answer else set()), title


@both
def test_audit_finds_no_failure_in_a_run_that_had_none(name):
    for title, play in played(name, "alone").items():
        if not any(step.failed for steps in play.wanted.values() for step in steps):
            assert not shown_as_healthy(play), title


@pytest.mark.parametrize(
    ("name", "play", "names"),
    [
        case("adk", "model_blocked:async", {"lead", "scripted"}),
        case("adk", "sibling_fails_in_delegation:async", {"researcher", "lookup"}),
        case("adk", "sub_agent_times_out:async", {"lookup"}),
        case("strands", "model_blocked:async", {"lead", "scripted"}),
        case("strands", "reply_cut_off_with_nothing:async", {"scripted"}),
        case("strands", "budget_exhausted:async", {"lead"}),
        case("strands", "sub_agent_times_out:async", {"researcher"}),
    ],
)
def test_audit_finds_what_the_frameworks_own_spans_show(name, play, names):
    assert shown_as_healthy(played(name, "alone")[play]) == names


@both
def test_audit_doubts_a_cancellation_that_a_reader_may_have_caused(name):
    report = audit(played(name, "alone")["run_times_out_in_delegation:async"].spans)

    assert "researcher" in report.groups[Doubt.OUTCOME_UNKNOWN]
    assert not report.groups[Finding.FAILURES_SHOWN_AS_HEALTHY]


@pytest.mark.parametrize(
    ("name", "variables", "play", "names"),
    [
        case("adk", ADK_CONTENT, "tool_returns_failure:status", {"lookup"}),
        case("strands", {OPT_IN: "gen_ai_latest_experimental"}, "budget_exhausted:async", {"lead"}),
    ],
)
def test_audit_reads_the_content_that_an_option_adds(monkeypatch, name, variables, play, names):
    assert shown_as_healthy(played_with(monkeypatch, variables, name, "alone", (play,))[play]) == names


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        case("adk", ADK_CONTENT),
        case("adk", OLDER_SCHEMA),
        case("strands", {OPT_IN: "gen_ai_latest_experimental,gen_ai_unredacted_attributes="}),
    ],
)
def test_the_frameworks_tracing_options_change_no_outcome(monkeypatch, name, variables):
    plays = played_with(monkeypatch, variables, name, "configure")

    assert not {title: faults for title, play in plays.items() if (faults := faults_with_truespan(play))}


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        case("adk", {}),
        case("adk", OLDER_SCHEMA),
        case("strands", {}),
        case("strands", {OPT_IN: "gen_ai_latest_experimental"}),
        case("strands", {OPT_IN: "gen_ai_latest_experimental,gen_ai_span_attributes_only"}),
    ],
)
def test_no_content_is_exported_with_capture_off(monkeypatch, name, variables):
    titles = "answers:async", "delegation:async", "sub_agent_times_out:async", "workflow:async"
    text = "".join(
        play.exported for play in played_with(monkeypatch, variables, name, "configure", titles).values()
    )

    assert "execute_tool lookup" in text
    assert [each for each in (ANSWER, INSTRUCTIONS, "Find it", "gold") if each in text] == []


@both
@pytest.mark.parametrize(
    "check",
    [
        "redact_reaches_reasons_and_content",
        "classify_has_the_last_word",
        "no_step_outlives_its_run",
        "every_patch_finds_its_target",
    ],
)
def test_inside_the_frameworks_environment(monkeypatch, name, check):
    if name == "adk":
        monkeypatch.setitem(FRAMEWORKS[name].switches, *next(iter(ADK_CONTENT.items())))

    run_in(name, "-m", "tests.frameworks.inside.adk_and_strands", name, check)


@pytest.mark.xdist_group("adk")
def test_an_answer_written_at_adks_final_response_has_no_false_notice():
    run_in(
        "adk", "-m", "tests.frameworks.inside.adk_and_strands", "adk", "a_turn_is_whole_at_the_final_response"
    )
