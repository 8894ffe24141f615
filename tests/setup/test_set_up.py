"""`configure()`, `instrument()` and the entry point, in real processes."""

import subprocess
import sys
from pathlib import Path

import pytest

import truespan

from ..support.processes import ROOT, script, spans_in_file
from ..support.receiver import attributes_of
from .apps import PRELUDE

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


@pytest.mark.parametrize("env", [{"OTEL_TRACES_EXPORTER": "none"}, {"OTEL_SDK_DISABLED": "true"}])
def test_the_environment_can_switch_tracing_off(env):
    assert configured(env=env).stderr == ""


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"OTEL_TRACES_EXPORTER": "otpl"}, "OTEL_TRACES_EXPORTER names 'otpl'"),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "udp"}, "not 'udp'"),
    ],
)
def test_a_bad_variable_is_named(env, message):
    assert message in configured(env=env, check=1).stderr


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
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    subprocess.run(
        [launcher, sys.executable, ROOT / "examples" / "untouched_app.py"], check=True, timeout=120
    )

    failed = [span.name for span in receiver.spans if span.status.code == 2]
    assert failed == ["execute_tool lookup"]
