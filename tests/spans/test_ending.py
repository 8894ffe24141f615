"""Status, exception events, hooks and limits."""

import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor
from opentelemetry.trace import StatusCode

import truespan

from ..support.processes import script
from ..support.traces import Traces, assert_truthful, outcome


def fail_with(error):
    with pytest.raises(type(error)), truespan.tool("search"):
        raise error


def test_success_is_ok_only_by_opt_in(traces):
    truespan.instrument(success_is_ok=True)
    with truespan.run("lead") as run, truespan.tool("search"):
        run.interrupt()

    assert [span.status.status_code for span in traces.spans] == [StatusCode.OK, StatusCode.UNSET]


def test_a_switch_makes_cancellation_no_error(traces):
    truespan.instrument(cancelled_is_error=False)
    fail_with(asyncio.CancelledError())

    span = traces.one("search")
    assert (outcome(span), span.status.status_code, span.events) == ("cancelled", StatusCode.UNSET, ())


def test_an_ok_set_earlier_does_not_hide_a_failure(traces):
    with truespan.tool("search") as call:
        trace.get_current_span().set_status(StatusCode.OK)
        call.fail("no")

    assert traces.tree() == ["tool search error"]


def test_an_error_that_the_application_set_is_evidence(traces):
    with truespan.tool("search"):
        trace.get_current_span().set_status(StatusCode.ERROR, "no")

    assert traces.tree() == ["tool search error"]


@pytest.mark.parametrize(
    "message", ["x" * 10_000_000, "\udcff", "🙂" * 5000], ids=["huge", "surrogate", "wide"]
)
def test_no_message_costs_its_batch(traces, message):
    truespan.instrument(capture_content=True)
    with truespan.run(message, input=message, conversation_id=message) as run:
        fail_with(ValueError(message))
        run.set_output(message)

    assert len(encode_spans(traces.spans).SerializeToString()) < 32_000
    assert "fail_with" in traces.one("search").events[0].attributes["exception.stacktrace"]


def test_redact_covers_reasons_messages_and_stacks(traces):
    secret = "sk-" + "123"
    truespan.instrument(redact=lambda text: text.replace(secret, "***"))
    truespan.instrument()  # a later call must not drop the hook
    error = ValueError(f"bad key {secret}")
    error.__cause__ = KeyError(secret)
    fail_with(error)

    assert secret not in traces.one("search").to_json()
    assert traces.one("search").status.description == "bad key ***"


@pytest.mark.parametrize("redact", [lambda text: int(text), lambda text: None])
def test_a_broken_redact_withholds_the_text_and_is_logged_once(traces, caplog, redact):
    truespan.instrument(redact=redact)
    fail_with(ValueError("sk-" + "123"))

    assert "sk-123" not in traces.one("search").to_json() + caplog.text
    assert traces.tree() == ["tool search error"]
    assert caplog.text.count("redact hook failed") == 1


def test_a_broken_classify_is_logged_once_and_the_usual_reading_stands(traces, caplog):
    truespan.instrument(classify=lambda name, result: 1 / 0)
    for result in ("fine", {"isError": True}):
        truespan.tool("search")(lambda value: value)(result)

    assert traces.tree() == ["tool search success", "tool search error"]
    assert len([record for record in caplog.records if "classify" in record.message]) == 1


def test_the_outcome_survives_the_sdks_limits():
    traces = Traces(span_limits=SpanLimits(max_span_attributes=5, max_events=2))
    truespan.instrument(traces.provider)
    with truespan.tool("search") as call:
        for number in range(20):
            trace.get_current_span().set_attribute(f"key{number}", number)
            trace.get_current_span().add_event("progress")
        call.fail("no")

    assert_truthful(traces.one("search"))
    assert traces.one("search").attributes["truespan.kind"] == "tool"


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_processor_that_raises_does_not_reach_the_application(hook):
    traces = Traces()
    traces.provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    truespan.instrument(traces.provider)

    assert truespan.run("lead")(lambda: 42)() == 42


@pytest.mark.parametrize(("signal", "events"), [("logs", 0), ("logs/dup", 1)])
def test_exceptions_go_to_logs_when_the_environment_asks(signal, events):
    result = script(
        """
        import truespan
        from opentelemetry import _logs
        from opentelemetry.sdk._logs import LoggerProvider, export
        from tests.support.traces import Traces

        logs, provider, traces = export.InMemoryLogRecordExporter(), LoggerProvider(), Traces()
        provider.add_log_record_processor(export.SimpleLogRecordProcessor(logs))
        _logs.set_logger_provider(provider)
        truespan.instrument(traces.provider)
        with truespan.tool("search") as call:
            call.fail("no")
        (log,), (span,) = logs.get_finished_logs(), traces.spans
        assert log.log_record.span_id == span.context.span_id
        print(log.log_record.attributes["exception.message"], len(span.events), span.status.status_code.name)
        """,
        env={"OTEL_SEMCONV_EXCEPTION_SIGNAL_OPT_IN": signal},
    )

    assert result.stdout == f"no {events} ERROR\n"


def test_the_sdks_limit_on_a_values_length_holds_for_results_too():
    traces = Traces(span_limits=SpanLimits(max_attribute_length=120))
    truespan.instrument(traces.provider, capture_content=True)

    with truespan.tool("search") as call:
        call.set_output("x" * 500)

    assert traces.one("search").attributes["gen_ai.tool.call.result"] == "x" * 120
