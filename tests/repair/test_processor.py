"""The processor alone, on plain OpenTelemetry spans."""

import gc
import threading
import weakref

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ConcurrentMultiSpanProcessor, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from truespan import DelegationSpanProcessor, instrument
from truespan.core.outcomes import Kind, Outcome, verdict_for
from truespan.runtime.context import own_step
from truespan.runtime.scopes import StepScope
from truespan.runtime.tracker import live
from truespan.spans.step import Writes

from ..support.traces import assert_truthful, outcome, wait_until

RUN = {"gen_ai.operation.name": "invoke_agent"}
DELEGATION = {"truespan.kind": "delegation"}
TOOL = {"gen_ai.operation.name": "execute_tool"}
MODEL = {"gen_ai.operation.name": "chat"}


class Pipeline:
    def __init__(self, form, export=SimpleSpanProcessor, multi=None, **options):
        self.exporter = InMemorySpanExporter()
        exporting = export(self.exporter)
        self.processor = DelegationSpanProcessor(exporting if form == "wrapping" else None, **options)
        self.provider = TracerProvider(shutdown_on_exit=False, active_span_processor=multi)
        order = {"wrapping": [], "before": [], "after": [exporting]}[form] + [self.processor]
        for processor in order + [exporting] * (form == "before"):
            self.provider.add_span_processor(processor)

    def start(self, name, attributes=None, parent=trace.INVALID_SPAN):
        context = trace.set_span_in_context(parent)
        return self.provider.get_tracer("application").start_span(name, context, attributes=attributes)

    @property
    def spans(self):
        return {span.name: span for span in self.exporter.get_finished_spans()}

    @property
    def outlet(self):
        return self.processor._repairer._outlet

    @property
    def names(self):
        return [span.name for span in self.exporter.get_finished_spans()]


def fail(span, reason="provider unavailable"):
    span.set_status(StatusCode.ERROR, reason)
    span.end()


@pytest.fixture(params=["wrapping", "before", "after"])
def form(request):
    return request.param


@pytest.fixture
def pipeline(form):
    return Pipeline(form)


def test_a_failed_run_ends_its_open_steps_children_first(pipeline):
    run = pipeline.start("run", RUN)
    node = pipeline.start("node", None, run)
    delegation = pipeline.start("delegation", DELEGATION, node)
    tool = pipeline.start("tool", None, delegation)
    tool.set_attributes(TOOL)
    tool.set_status(StatusCode.OK)
    pipeline.start("http", None, pipeline.start("model", MODEL, tool))
    pipeline.start("other run's tool", TOOL, pipeline.start("other run", RUN))
    node.end()

    closer = threading.Thread(target=fail, args=(run,))
    closer.start()
    closer.join()

    assert pipeline.names == ["node", "model", "tool", "delegation", "run"]
    for name in ("model", "tool", "delegation"):
        span = pipeline.spans[name]
        assert_truthful(span)
        assert span.status.description == "provider unavailable"
        assert span.attributes["truespan.forced_end"] == "parent_failed"
        assert "exception.stacktrace" not in span.events[0].attributes


def test_any_failing_ancestor_ends_a_delegation_but_no_lone_tool(pipeline):
    request = pipeline.start("request")
    pipeline.start("inner tool", TOOL, pipeline.start("delegation", DELEGATION, request))
    pipeline.start("lone tool", TOOL, request)
    fail(request)

    assert pipeline.names == ["inner tool", "delegation", "request"]


def test_a_step_that_starts_under_an_ended_span_still_belongs_to_the_run(pipeline):
    run = pipeline.start("run", RUN)
    node = pipeline.start("node", None, run)
    node.end()
    pipeline.start("tool", TOOL, node)
    fail(run)

    assert outcome(pipeline.spans["tool"]) == "error"


def test_a_detached_delegation_and_its_work_outlive_the_run(pipeline):
    run = pipeline.start("run", RUN)
    pipeline.start("tool", TOOL, pipeline.start("delegation", {**DELEGATION, "truespan.detached": True}, run))
    fail(run)

    assert pipeline.names == ["run"]


def test_a_pause_is_passed_down_as_no_failure(pipeline):
    run = pipeline.start("run", {**RUN, "truespan.outcome": "interrupted"})
    pipeline.start("tool", TOOL, run)
    run.end()

    assert_truthful(pipeline.spans["tool"])
    assert outcome(pipeline.spans["tool"]) == "interrupted"


def test_what_outlives_a_success_is_unknown_at_shutdown(form):
    pipeline = Pipeline(form, BatchSpanProcessor)
    run = pipeline.start("run", RUN)
    pipeline.start("http", None, pipeline.start("delegation", DELEGATION, run))
    run.end()
    pipeline.provider.shutdown()

    assert pipeline.names == ["run", "delegation"]
    assert outcome(pipeline.spans["delegation"]) == "unknown"
    assert pipeline.spans["delegation"].attributes["truespan.forced_end"] == "shutdown"


def test_an_old_step_ends_as_unknown_in_an_idle_process(form):
    pipeline = Pipeline(form, max_age_seconds=0.05)
    pipeline.start("delegation", DELEGATION, pipeline.start("leaked"))

    span = wait_until(lambda: pipeline.spans.get("delegation"))
    assert (outcome(span), span.attributes["truespan.forced_end"]) == ("unknown", "max_age")
    wait_until(lambda: not pipeline.outlet.open)


def test_leaked_spans_are_bounded_and_do_not_cost_a_run_its_outcome(form):
    pipeline = Pipeline(form, max_open_spans=20)
    run = pipeline.start("run", RUN)
    pipeline.start("tool", TOOL, run)
    for _ in range(200):
        pipeline.start("leaked")
    assert len(pipeline.outlet.open) <= 20
    fail(run)
    assert outcome(pipeline.spans["tool"]) == "error"

    for _ in range(200):
        pipeline.start("leaked tool", TOOL)
    assert len(pipeline.outlet.open) <= 20
    assert outcome(pipeline.spans["leaked tool"]) == "unknown"


def test_the_owners_end_of_a_closed_span_is_a_linked_record_and_no_warning(pipeline, caplog):
    run = pipeline.start("run", RUN)
    tool = pipeline.start("tool", TOOL, run)
    pipeline.start("never ended", TOOL, run)
    fail(run)
    tool.set_attribute("rows", 3)
    tool.set_status(StatusCode.OK)
    tool.end()
    gc.collect()

    assert pipeline.names.count("tool") == 1 and not caplog.records
    late = pipeline.spans["truespan.late_result"]
    assert late.context.span_id != tool.context.span_id and late.links[0].context == tool.context
    assert (
        late.attributes["truespan.late.outcome"] == "success" and late.attributes["truespan.late.rows"] == 3
    )
    assert "gen_ai.operation.name" not in late.attributes
    assert not pipeline.outlet.open and not pipeline.outlet._forced


@pytest.mark.parametrize("workers", [1, 2])
def test_a_pool_of_processors_does_not_deadlock(form, workers):
    pipeline = Pipeline(form, multi=ConcurrentMultiSpanProcessor(workers))
    runs = [pipeline.start("run", RUN) for _ in range(4)]
    for run in runs:
        pipeline.start("tool", TOOL, run)
    threads = [threading.Thread(target=fail, args=(run,), daemon=True) for run in runs]
    for thread in threads:
        thread.start()

    wait_until(lambda: sorted(pipeline.names) == ["run"] * 4 + ["tool"] * 4)


def test_a_downstream_that_raises_is_logged_once(caplog):
    class Broken(SpanProcessor):
        on_start = on_end = shutdown = force_flush = lambda *_: 1 / 0

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(DelegationSpanProcessor(Broken()))
    provider.get_tracer("application").start_span("work").end()

    assert provider.force_flush() is False
    provider.shutdown()
    assert len(caplog.records) == 1


def test_an_exporter_in_place_of_a_processor_is_refused():
    with pytest.raises(TypeError, match="wrap an exporter in BatchSpanProcessor"):
        DelegationSpanProcessor(InMemorySpanExporter())


def test_spans_that_say_what_they_are_only_after_all_have_started_still_end_together(pipeline):
    run = pipeline.start("run")
    tool = pipeline.start("tool", None, pipeline.start("node", None, run))
    run.set_attributes(RUN)
    tool.set_attributes(TOOL)
    fail(run)

    assert pipeline.names == ["tool", "run"] and outcome(pipeline.spans["tool"]) == "error"


@pytest.mark.parametrize("depth", [1, 3, 100])
def test_a_failed_request_ends_a_delegation_behind_plain_spans_that_have_ended(pipeline, depth):
    request = pipeline.start("request")
    span = pipeline.start("work", None, request)
    for _ in range(depth):
        span, parent = pipeline.start("work", None, span), span
        parent.end()
    pipeline.start("researcher", DELEGATION, span)
    fail(request)

    assert outcome(pipeline.spans["researcher"]) == "error"


def test_a_failure_with_no_error_status_ends_the_steps_that_said_what_they_are_late(pipeline):
    run = pipeline.start("run")
    pipeline.start("researcher", None, run).set_attributes(DELEGATION)
    run.set_attributes(RUN | {"error.type": "Timeout"})
    run.end()

    assert outcome(pipeline.spans["researcher"]) == "error"
    assert pipeline.spans["run"].attributes["truespan.failed_delegations"] == 1


def test_our_tool_ends_with_a_run_that_says_what_it_is_after_the_tool_started(pipeline):
    instrument(pipeline.provider)
    run = pipeline.start("run")
    with trace.use_span(run):
        live.start(Kind.TOOL, "search")
    run.set_attributes(RUN)
    fail(run)

    assert outcome(pipeline.spans["execute_tool search"]) == "error"


@pytest.mark.parametrize("has_ended", [False, True])
def test_our_tool_behind_a_plain_span_counts_for_a_run_that_started_bare(pipeline, has_ended):
    instrument(pipeline.provider)
    run = pipeline.start("run")
    run.set_attributes(RUN)
    plain = pipeline.start("plain", None, run)
    if has_ended:
        plain.end()
    with trace.use_span(plain):
        live.start(Kind.TOOL, "search").raised(OSError("down"))
    run.end()

    assert pipeline.spans["run"].attributes["truespan.failed_steps"] == 1


def test_a_job_that_starts_its_own_next_run_does_not_keep_every_run(pipeline):
    span, runs = pipeline.start("earlier"), weakref.WeakSet()
    span.end()
    span = pipeline.start("job")
    for _ in range(500):
        span, parent = pipeline.start("job", None, span), span
        parent.end()
        runs.add(span)
    gc.collect()

    assert len(runs) < 100


def test_a_failed_request_ends_its_delegation_however_many_other_spans_are_open(pipeline):
    request = pipeline.start("request")
    pipeline.start("researcher", None, request).set_attributes(DELEGATION)
    for _ in range(500):
        pipeline.start("other request")
    fail(request)

    assert outcome(pipeline.spans["researcher"]) == "error"


def test_a_deep_chain_of_spans_that_say_what_they_are_late_needs_no_recursion():
    pipeline = Pipeline("wrapping")
    spans = [pipeline.start("run")]
    for _ in range(500):
        spans.append(pipeline.start("tool", None, spans[-1]))
    for span in spans:
        span.set_attributes(TOOL)
    fail(spans[-1])

    assert outcome(pipeline.spans["tool"]) == "error" and len(live.ledger) == 500


@pytest.mark.parametrize("has_parent", [False, True])
def test_a_span_with_a_late_role_belongs_to_the_spanless_step_around_it(pipeline, has_parent):
    with trace.use_span(pipeline.start("request") if has_parent else trace.INVALID_SPAN):
        run = live.start(Kind.RUN, "lead", writes=Writes.IF_FAILED)
        tool = StepScope(run).call(pipeline.provider.get_tracer("application").start_span, ("search",), {})
    tool.set_attributes(TOOL)
    fail(tool)

    assert run.failed_steps == 1


@pytest.mark.parametrize("flushes", [False, True])
def test_a_cancelled_span_that_its_owner_leaves_open_goes_out_once(pipeline, monkeypatch, flushes):
    monkeypatch.setattr("truespan.repair.observed._HOLD_SECONDS", 60 if flushes else 0.01)
    run = pipeline.start("run", RUN)

    own_step(run).finish_now(verdict_for(Outcome.CANCELLED, "timed out"))
    if flushes:
        assert not pipeline.names
        pipeline.provider.force_flush()
    wait_until(lambda: pipeline.names)
    run.end()

    assert pipeline.names == ["run"] and outcome(pipeline.spans["run"]) == "cancelled"
    assert not pipeline.outlet.held and not pipeline.outlet.open


def test_a_downstream_hears_that_a_span_is_ending():
    class Marking(SimpleSpanProcessor):
        def _on_ending(self, span):
            heard.append(span.name)

    heard = []
    Pipeline("wrapping", Marking).start("work").end()

    assert heard == (["work"] if hasattr(SpanProcessor, "_on_ending") else [])


def test_a_limit_above_a_day_holds_for_another_librarys_steps(form, monkeypatch):
    pipeline, day = Pipeline(form, max_age_seconds=3 * 86400), 86400 * 10**9
    pipeline.start("run", RUN)
    now = live.now()
    monkeypatch.setattr(live, "now", lambda: now + 2 * day)
    live._sweep()
    assert pipeline.names == []

    monkeypatch.setattr(live, "now", lambda: now + 4 * day)
    live._sweep()
    assert outcome(pipeline.spans["run"]) == "unknown"


@pytest.mark.parametrize("has_second", [False, True])
def test_an_exporter_that_is_added_later_gets_the_repairs_too(pipeline, has_second):
    theirs = InMemorySpanExporter()
    tool = pipeline.start("failed", {**TOOL, "gen_ai.tool.status": "error"})
    pipeline.provider.add_span_processor(SimpleSpanProcessor(theirs))
    if has_second:
        pipeline.provider.add_span_processor(DelegationSpanProcessor())
    tool.end()

    assert [outcome(span) for span in theirs.get_finished_spans()] == ["error"]


@pytest.mark.parametrize("has_ended", [False, True])
def test_another_librarys_agent_under_our_tools_span_is_its_delegation(pipeline, has_ended):
    instrument(pipeline.provider)
    run = live.start(Kind.RUN, "lead")
    tool = live.start(Kind.TOOL, "ask", run)
    span = tool.span
    if has_ended:
        tool.returned()
    pipeline.start("helper", None, span).set_attributes(RUN)
    run.raised(RuntimeError("provider unavailable"))
    pipeline.provider.shutdown()

    helper = pipeline.spans["helper"]
    assert (helper.attributes["truespan.kind"], outcome(helper)) == ("delegation", "error")
    assert sorted(pipeline.names) == ["execute_tool ask", "helper", "invoke_agent lead"]
