"""`configure()`, `instrument()` and the entry point, in real processes."""

import subprocess
import sys
from pathlib import Path

import pytest

import truespan
from truespan.runtime.registry import INTEGRATIONS

from ..support.processes import ROOT, script, spans_in_file
from ..support.receiver import attributes_of
from .apps import ENDED, OPEN, PRELUDE, outcomes, run

WORK = """
with truespan.run("lead"), truespan.tool("search") as call:
    call.fail("rate limit exceeded")
"""


def configured(arguments="", **options):
    return script(f"{PRELUDE}\ntruespan.configure({arguments})\n{WORK * 2}", **options)


def test_with_no_destination_traces_are_printed_with_one_hint():
    result = configured()

    assert result.stdout == ""
    assert result.stderr.count("OTEL_EXPORTER_OTLP_ENDPOINT") == 1
    assert result.stderr.count("execute_tool search  error") == 2


def test_a_new_file_is_private(tmp_path):
    run("os.umask(0); truespan.configure(output='out.jsonl')", tmp_path)

    assert (tmp_path / "out.jsonl").stat().st_mode & 0o777 == 0o600


def test_a_file_is_appended_to_and_a_cut_off_line_costs_nothing_more(tmp_path):
    path = tmp_path / "traces.jsonl"
    path.write_text('{"resourceSp')
    configured(f"'shop', {str(path)!r}")

    cut, *lines = path.read_text().splitlines()
    path.write_text("\n".join(lines))
    assert cut == '{"resourceSp' and len(spans_in_file(path)) == 4 and '"shop"' in lines[0]


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_the_standard_variables_choose_the_protocol(receiver, protocol):
    endpoint = receiver.serve_grpc() if protocol == "grpc" else receiver.endpoint
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    result = configured(env={**env, "OTEL_SERVICE_NAME": "shop"})

    assert result.stderr == ""
    assert sorted(span.status.code for span in receiver.spans) == [0, 0, 2, 2]
    assert attributes_of(receiver.requests[0].resource_spans[0].resource)["service.name"] == "shop"


@pytest.mark.parametrize("env", [{"OTEL_TRACES_EXPORTER": "NONE"}, {"OTEL_SDK_DISABLED": "true"}])
def test_the_environment_can_switch_tracing_off(env):
    assert configured(env=env).stderr == ""


@pytest.mark.parametrize("protocol", ["GRPC", "http/json", "udp"])
def test_no_value_of_a_variable_stops_the_application_or_its_traces(receiver, protocol):
    bad = {
        "OTEL_TRACES_EXPORTER": "Otpl, OTLP",
        "OTEL_METRICS_EXPORTER": "graphite",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "zstd",
        "OTEL_EXPORTER_OTLP_TIMEOUT": "10s",
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "many",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "-1",
        "OTEL_PROPAGATORS": "TraceContext,pigeon",
        "OTEL_BSP_MAX_QUEUE_SIZE": "0",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1e3",
        "OTEL_BSP_SCHEDULE_DELAY": "soon",
    }
    endpoint = receiver.serve_grpc() if protocol == "GRPC" else receiver.endpoint
    source = f"""
import os, truespan
truespan.configure()
with truespan.remote("worker") as call:
    assert list(call.carrier) == ["traceparent"]
assert {bad}.items() <= os.environ.items()
"""
    env = {**bad, "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    result = script(source, env=env)

    assert [span.name for span in receiver.spans] == ["invoke_agent worker"]
    assert {name: result.stderr.count(name) for name in bad} == dict.fromkeys(bad, 1)
    assert ("OTEL_EXPORTER_OTLP_PROTOCOL" in result.stderr) == (protocol != "GRPC")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"OTEL_TRACES_EXPORTER": "otpl"}, "cannot use the 'otpl' exporter"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:port"}, "'127.0.0.1:port' is not a URL"),
    ],
)
def test_with_no_usable_exporter_the_cause_is_named_and_traces_are_printed(env, message):
    said = configured(env=env).stderr

    assert said.count(message) == 1 and said.count("execute_tool search  error") == 2


def test_runs_go_on_through_a_second_configure_and_are_exported_once(tmp_path):
    source = """
        truespan.configure(output="first.jsonl", journal="j")
        work(lambda: truespan.configure(output="second.jsonl"))
    """
    run(source, tmp_path)

    assert outcomes(tmp_path / "first.jsonl") == ENDED
    assert outcomes(tmp_path / "second.jsonl") == {**dict.fromkeys(OPEN, "success"), "GET /": ""}
    assert not list((tmp_path / "j").iterdir())


def test_a_trace_that_spans_a_second_configure_is_printed_whole(tmp_path):
    said = run("truespan.configure(); work(truespan.configure)", tmp_path).stderr

    assert said.count("\ntrace ") == 1 and "parent missing" not in said and "execute_tool lookup" in said


def test_an_unknown_integration_is_refused_with_the_list_of_names(traces):
    with pytest.raises(ValueError, match=r"has 'langgraph'; the integrations are a2a, .*langchain"):
        truespan.instrument(disabled_integrations=["langgraph"])
    truespan.instrument(disabled_integrations=["openai-agents"])

    assert [INTEGRATIONS[name].is_tracing() for name in ("openai_agents", "mcp")] == [False, True]


METRICS = """
from opentelemetry import metrics
def recorded():
    with truespan.tool("search"):
        pass
    return type(metrics.get_meter_provider()).__name__
"""


@pytest.mark.parametrize(
    "ending",
    [
        "truespan.configure(); recorded()",
        "truespan.configure(); recorded(); assert truespan.flush(30); os._exit(0)",
        "import multiprocessing as mp\n"
        "child = mp.get_context('fork').Process(target=lambda: (truespan.configure(), recorded()))\n"
        "child.start(); child.join()",
    ],
    ids=["exit", "flush", "child"],
)
def test_metrics_that_the_environment_asks_for_are_flushed(tmp_path, ending):
    env = {"OTEL_METRICS_EXPORTER": "Console", "OTEL_TRACES_EXPORTER": "none"}

    assert "truespan.step.duration" in run(METRICS + ending, tmp_path, env=env).stdout


def test_metrics_go_to_the_otlp_endpoint(tmp_path, receiver):
    env = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint}
    run(METRICS + "truespan.configure(); recorded()", tmp_path, env=env)

    assert [b"truespan.step.duration" in body for body in receiver.metrics] == [True]


def test_no_meter_provider_is_built_unasked_or_over_the_applications(tmp_path, receiver):
    source = """
truespan.configure()
assert recorded() != "MeterProvider"
metrics.set_meter_provider(metrics.NoOpMeterProvider())
os.environ["OTEL_METRICS_EXPORTER"] = "otlp"
truespan.configure()
assert recorded() == "NoOpMeterProvider"
"""
    result = run(METRICS + source, tmp_path, env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint})

    assert result.stderr == "" and not receiver.metrics


def test_a_second_configure_replaces_the_first(tmp_path):
    first, second = tmp_path / "1.jsonl", tmp_path / "2.jsonl"
    script(
        f"import sys, truespan\nfor path in sys.argv[1:]:\n truespan.configure(output=path)\n exec({WORK!r})",
        first,
        second,
    )

    assert (len(spans_in_file(first)), len(spans_in_file(second))) == (2, 2)


def test_instrument_without_an_sdk_warns_once_and_says_what_to_do():
    result = script(f"import truespan\ntruespan.instrument()\ntruespan.instrument()\n{WORK}")

    assert result.stderr.count("Call truespan.configure()") == 1


THEIR_TOOL = """
attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": '{"isError": true}'}
tracer.start_span("lookup", attributes=attributes).end()
"""
ORDERS = [
    "truespan.instrument(); own_pipeline()",
    "own_pipeline(); truespan.configure()",
    "truespan.instrument(); own_pipeline(); truespan.configure(); truespan.instrument()",
    "truespan.instrument(); truespan.configure(output='out.jsonl')",
]


@pytest.mark.parametrize("set_up", ORDERS)
def test_any_order_of_set_up_gives_true_spans_in_silence(tmp_path, set_up):
    result = run(f"{set_up}\n{THEIR_TOOL}\ntracer.start_span('open')", tmp_path)

    assert outcomes(tmp_path / "out.jsonl") == {"lookup": "error", "open": "unknown/shutdown"}
    assert result.stderr == ""


def test_an_endpoint_that_the_application_already_sends_to_gets_each_span_once(tmp_path, receiver):
    source = """
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        own_pipeline()
        trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        truespan.configure(output="ours.jsonl")
        tracer.start_span("work").end()
    """
    run(source, tmp_path, env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint})

    assert [span.name for span in receiver.spans] == list(outcomes(tmp_path / "ours.jsonl")) == ["work"]


def test_a_configuration_file_is_not_ignored_in_silence():
    assert "does not read OTEL_CONFIG_FILE" in configured(env={"OTEL_CONFIG_FILE": "otel.yaml"}).stderr


@pytest.mark.parametrize(
    ("options", "reason"), [({}, "password=***"), ({"scrub": False}, "password=hunter22")]
)
def test_masking_is_on_unless_it_is_switched_off(traces, options, reason):
    truespan.instrument(**options)
    with truespan.tool("search") as call:
        call.fail("password=hunter22")

    assert traces.one("search").status.description == reason


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="unknown option 'redcat'"):
        truespan.instrument(redcat=str)


def test_the_standard_variable_switches_capture_on(traces, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
    truespan.instrument()
    truespan.tool("add")(lambda a, b: a + b)(1, b=2)

    attributes = traces.one("add").attributes
    assert attributes["gen_ai.tool.call.arguments"] == '{"a": 1, "b": 2}'
    assert attributes["gen_ai.tool.call.result"] == "3"


def test_opentelemetry_instrument_needs_no_code_change(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.endpoint)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    monkeypatch.setenv("OTEL_LOGS_EXPORTER", "none")
    # OpenInference, where it is installed too, would trace each step a second time.
    monkeypatch.setenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "langchain")
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    subprocess.run(
        [launcher, sys.executable, ROOT / "examples" / "untouched_app.py"], check=True, timeout=120
    )

    failed = [span.name for span in receiver.spans if span.status.code == 2]
    assert failed == ["execute_tool lookup"]
