"""What the engine gives besides a step's span: metrics, still-running records, and pauses."""

import contextlib
import contextvars

import pytest
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import truespan
from truespan import Finished, Started
from truespan.core.outcomes import INTERRUPTED, SUCCESS, Kind, failure
from truespan.runtime import metrics as our_metrics
from truespan.runtime import pauses
from truespan.runtime.tracker import live

from ..support.traces import Traces, wait_until

RECORD = "truespan.still_running"
UNRECOVERED = "truespan.has_unrecovered_delegation"


@pytest.fixture
def points(monkeypatch):
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)  # the global one is set for good

    def points(name):
        scopes = (
            scope for each in reader.get_metrics_data().resource_metrics for scope in each.scope_metrics
        )
        return [
            p
            for scope in scopes
            for each in scope.metrics
            if each.name == name
            for p in each.data.data_points
        ]

    return points


@pytest.mark.parametrize("provider", [metrics.NoOpMeterProvider(), metrics.get_meter_provider()])
def test_no_measurement_is_made_for_a_provider_that_records_none(traces, monkeypatch, provider):
    asked = []
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: provider)
    monkeypatch.setattr(provider, "get_meter", lambda *arguments: asked.append(arguments))
    with truespan.run("lead"):
        pass

    assert (asked, traces.one("lead").attributes["truespan.outcome"]) == ([], "success")


def test_metrics_lose_nothing_to_sampling(points):
    truespan.instrument(Traces(sampler=ALWAYS_OFF).provider)
    with truespan.Recorder() as recorder:
        recorder.record(Started(1, "run", "lead"))
        recorder.record(Started(2, "model", "gpt", parent_id=1))
        recorder.record(Finished(2, "success", input_tokens=20, output_tokens=7))
        recorder.record(Started(3, "tool", "search", parent_id=1))
        recorder.record(Finished(3, "error", error_type="TimeoutError"))
        recorder.record(Finished(1, "success"))

    for direction, tokens in (("input", 20), ("output", 7)):
        (counted,) = points(f"gen_ai.client.inference.usage.{direction}_tokens")
        (sized,) = points(f"gen_ai.client.inference.operation.{direction}_tokens")
        assert (counted.value, sized.sum, counted.attributes["gen_ai.token.modality"]) == (
            tokens,
            tokens,
            "unknown",
        )
    assert {tuple(p.attributes.values()) for p in points("truespan.step.duration")} == {
        ("run", "success", "lead"),
        ("model", "success", "lead"),
        ("tool", "error", "lead", "search"),
    }
    assert points("gen_ai.execute_tool.duration")[0].attributes["error.type"] == "TimeoutError"
    assert [len(points(f"gen_ai.{name}.duration")) for name in ("invoke_agent", "client.inference")] == [1, 1]


def test_embeddings_remote_agents_and_failed_calls_have_the_conventions_metrics(traces, points):
    embeds = {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 5}
    live.start(Kind.MODEL, "small", None, embeds).returned()
    live.start(Kind.MODEL, "gpt").raised(TimeoutError())
    live.start(None, "researcher", None, {"server.address": "agents.test"}).returned()

    (failed,) = points("gen_ai.client.inference.operation.input_tokens")
    assert (failed.sum, failed.attributes["error.type"]) == (0, "TimeoutError")
    assert [point.sum for point in points("gen_ai.client.embeddings.operation.input_tokens")] == [5]
    assert [len(points(f"gen_ai.{name}.duration")) for name in ("client.invoke_agent", "invoke_agent")] == [
        1,
        0,
    ]
    assert not points("gen_ai.client.inference.usage.input_tokens")


def test_endless_names_make_a_bounded_number_of_series_and_are_all_counted(traces, points, monkeypatch):
    monkeypatch.setattr(our_metrics, "MAX_SERIES", 20)
    for number in range(200):
        with truespan.tool(f"tool_{number}"):
            pass

    durations = points("truespan.step.duration")
    assert len(durations) <= 21 and sum(point.count for point in durations) == 200


def test_an_observed_step_is_measured_too(traces, points):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt"}
    with traces.tracer.start_as_current_span("chat gpt", attributes=attributes) as span:
        span.set_attribute("gen_ai.usage.input_tokens", 20)

    assert [point.sum for point in points("gen_ai.client.inference.operation.input_tokens")] == [20]


def test_the_deepest_quiet_step_gets_records_at_doubling_intervals(traces):
    truespan.instrument(traces.provider, still_running_after=0.05)
    with truespan.run("lead"), truespan.delegation("researcher"), truespan.tool("crawl"):
        wait_until(lambda: len(traces.all(RECORD)) >= 3)

    records = traces.all(RECORD)
    assert {traces.parent(record).name for record in records} == {"execute_tool crawl"}
    assert len({span.context.span_id for span in traces.spans}) == len(traces.spans)
    for number, record in enumerate(records):
        assert record.attributes[f"{RECORD}.quiet_seconds"] >= 0.05 * 2**number
        assert record.attributes[f"{RECORD}.ancestors"] == ("lead", "researcher")
        assert record.attributes[f"{RECORD}.name"] == "crawl" and record.status.is_unset
    assert len(traces.steps) == 3


def test_a_step_that_is_detached_or_waits_for_a_person_gets_no_record(traces):
    truespan.instrument(traces.provider, still_running_after=0.02)
    with contextlib.ExitStack() as stack:

        def enter(block):
            context = contextvars.copy_context()
            stack.callback(context.run, block.__exit__, None, None, None)
            return context.run(block.__enter__)

        enter(truespan.delegation("background", detached=True))
        enter(truespan.tool("approve")).interrupt()
        enter(truespan.tool("hangs"))
        wait_until(lambda: len(traces.all(RECORD)) >= 3)

    assert {record.attributes[f"{RECORD}.name"] for record in traces.all(RECORD)} == {"hangs"}


@pytest.mark.parametrize(("retried", "flagged"), [(False, True), (True, None)])
def test_the_runs_flag_agrees_with_the_notice(traces, retried, flagged):
    with truespan.watch() as turn, truespan.run("lead"):
        with truespan.tool("ask"), truespan.delegation("researcher") as researcher:
            researcher.fail("rate limit")
        with truespan.tool("ask"), truespan.delegation("researcher" if retried else "writer"):
            pass

    assert traces.one("lead").attributes["truespan.has_failed_delegation"]
    assert traces.one("lead").attributes.get(UNRECOVERED) is flagged
    assert (turn.annotate("Fine.") != "Fine.") is bool(flagged)


@pytest.mark.parametrize("retried", [False, True])
@pytest.mark.parametrize("one_turn", [False, True])
def test_a_failure_before_a_pause_reaches_the_run_that_answers(traces, retried, one_turn):
    with truespan.watch() if one_turn else contextlib.nullcontext() as outer:
        first = live.start(Kind.RUN, "lead")
        live.start(Kind.DELEGATION, "researcher", first).finish(failure("rate limit"))
        pauses.note(first, "thread", ["refund"])
        first.finish(INTERRUPTED)
        with contextlib.nullcontext(outer) if one_turn else truespan.watch() as turn:
            pause = pauses.resume("thread")
            pause.carry_into(second := live.start(Kind.RUN, "lead", links=pause.links))
            if retried:
                live.start(Kind.DELEGATION, "researcher", second).finish(SUCCESS)
            second.finish(SUCCESS)

    paused, resumed = traces.all("lead")
    assert paused.attributes["truespan.waiting_for"] == ("refund",)
    assert resumed.links[0].context == paused.context and resumed.attributes["truespan.has_failed_delegation"]
    assert resumed.attributes.get(UNRECOVERED, False) is not retried
    assert turn.annotate("Fine.").count("could not finish") == (not retried)
    assert sum(row.failed for row in turn.steps) == 1 and pauses.resume("thread") is None
