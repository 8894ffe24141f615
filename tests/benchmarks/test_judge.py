import pytest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from benchmarks.peers import judge
from tests.scenarios import SCENARIOS

CAUGHT = ["run lead success", "  tool ask error", "    delegation researcher error"]


def spans(*described, attributes=None):
    """Each is `name`, or `name!` for an ERROR, and is the child of the one before.

    `attributes` has those of some spans, by name.
    """
    return judge.spans_of(
        Span(
            trace_id=b"t",
            span_id=b"%d" % number,
            parent_span_id=b"%d" % (number - 1) if number else b"",
            name=name.rstrip("!"),
            attributes=[
                KeyValue(key=key, value=AnyValue(string_value=value))
                for key, value in (attributes or {}).get(name.rstrip("!"), {}).items()
            ],
            status=Status(code=Status.STATUS_CODE_ERROR if name.endswith("!") else Status.STATUS_CODE_OK),
        )
        for number, name in enumerate(described)
    )


@pytest.mark.parametrize(
    "names",
    [
        ("invoke_agent lead", "execute_tool ask!", "invoke_agent researcher!"),
        ("lead", "tools", "ask!", "researcher!"),
        ("lead.workflow", "ask.tool!"),
    ],
)
def test_any_naming_and_any_plumbing_can_be_right(names):
    assert judge.faults("failures", CAUGHT, spans(*names)) == []
    assert judge.faults("structure", CAUGHT, spans(*names)) == []


@pytest.mark.parametrize(
    ("group", "names", "fault"),
    [
        ("failures", (), "no span arrived"),
        ("failures", ("lead",), "ask failed, and has no span"),
        ("failures", ("lead", "ask!", "researcher"), "researcher failed, and is not ERROR"),
        ("non_failures", ("lead!", "ask"), "lead is ERROR, and did not fail"),
        ("structure", ("lead", "researcher", "ask"), "researcher is not under ask"),
    ],
)
def test_a_wrong_trace_is_caught(group, names, fault):
    assert judge.faults(group, CAUGHT, spans(*names)) == [fault]


def test_plumbing_that_shows_a_pause_as_an_error_is_wrong():
    faults = judge.faults("non_failures", ["run lead interrupted"], spans("lead", "tools!"))

    assert faults == ["tools is ERROR, and nothing failed"]


def faults_in(name, *described, **options):
    scenario = SCENARIOS[name]
    return judge.faults(scenario.group, judge.tree_of(scenario), spans(*described, **options))


def test_a_failed_node_must_show_where_nothing_else_fails():
    assert faults_in("node_error_is_handled", "lead", "node charge!") == []
    assert faults_in("node_error_is_handled", "lead") == ["charge failed, and has no span"]
    assert faults_in("node_error_is_handled", "lead!", "charge!") == ["lead is ERROR, and did not fail"]


def test_a_failed_node_needs_no_span_where_its_run_fails():
    assert faults_in("failing_sibling", "team!", "researcher!", "crawl!") == []


@pytest.mark.parametrize("key", ["gen_ai.request.model", "llm.model_name", "langfuse.observation.model.name"])
def test_a_model_call_is_known_by_any_attribute_that_names_its_model(key):
    scenario, attributes = "middlewares_own_model_fails_after_the_answer", {"chat": {key: "judge"}}

    assert faults_in(scenario, "lead", "chat!", attributes=attributes) == []
    assert faults_in(scenario, "lead", "chat", attributes=attributes) == ["judge failed, and is not ERROR"]


def test_a_model_call_that_names_no_model_may_be_any():
    assert faults_in("middlewares_own_model_fails_after_the_answer", "lead", "ScriptedModel.chat!") == []


def test_an_agents_span_does_not_stand_for_its_model_call():
    attributes = {"lead": {"gen_ai.operation.name": "invoke_agent", "gen_ai.request.model": "scripted"}}

    assert faults_in("reply_is_filtered", "lead!", attributes=attributes) == [
        "scripted failed, and has no span"
    ]


def test_a_healthy_model_call_must_not_be_an_error_beside_a_real_failure():
    faults = faults_in("model_call_limit", "lead!", "ScriptedModel.chat!")

    assert faults == ["a model call is ERROR, and did not fail"]


def test_a_name_with_capitals_finds_its_span():
    assert faults_in("executor_runs_out_of_iterations", "AgentExecutor.workflow!") == []


def test_an_ending_is_healthy_unless_an_agent_failed():
    assert judge.group_of(SCENARIOS["model_retries_run_out"]) == "giving_up"
    assert judge.group_of(SCENARIOS["fallback_model_answers"]) == "healthy_endings"
