"""Known traffic through a real Collector into a real Prometheus, read with the docs' own queries."""

import subprocess

import pytest

from ..peers.support import peer_python
from ..support.processes import ROOT
from . import manual
from .otlp import death_notice, send, span, step
from .programs import get_json, wait_for
from .servers import Collector, Prometheus

pytestmark = pytest.mark.backends

# Latency is read from buckets: 2 s lies in (1, 2.5], 20 s in (10, 30].
EXPECTED = {
    "Runs that answered although a hand-off failed": {"lead shop": 7},
    "Failure rate by tool": {"search shop": 10 / 40, "(unknown tool) shop": 1},
    "Failure rate by delegation": {"researcher shop": 8 / 20, "(unknown agent) shop": 1},
    "Runs by outcome": {"shop success": 27, "shop error": 2, "shop interrupted": 30},
    "Share of steps with an unknown outcome": {"shop": 6 / 417},
    "Calls of tools that do not exist": {"lead shop": 300},
    "Hand-offs to agents that do not exist": {"shop": 13},
    "Steps that were ended for their owner": {"shop parent_failed": 5, "shop max_age": 6},
    "Process deaths": {"shop": 2},
    "95th percentile of tool latency, in seconds": {
        "search shop": 1 + 1.5 * 0.95,
        "crawl shop": 10 + 20 * 0.95,
    },
}


def many(count, *args, **options):
    return [step(*args, **options) for _ in range(count)]


def traffic():
    return [
        *many(18, "run", "lead"),
        *many(2, "run", "lead", failed_steps=1, has_failed_delegation=True),
        *many(7, "run", "lead", failed_steps=1, has_failed_delegation=True, has_unrecovered_delegation=True),
        *many(1, "run", "lead", "error", failed_steps=1, has_failed_delegation=True),
        *many(1, "run", "lead", "error"),
        *many(30, "run", "lead", "interrupted"),
        *many(12, "delegation", "researcher"),
        *many(5, "delegation", "researcher", "error"),
        *many(3, "delegation", "researcher", "error", inferred=True),
        *many(30, "delegation", "researcher", "interrupted"),
        *[
            step("delegation", f"invented_{n}", "error", error_type=sort, inferred=True, seconds=0)
            for n, sort in enumerate(["unknown_agent"] * 7 + ["unknown_tool"] * 6)
        ],
        *many(30, "tool", "search", seconds=2),
        *many(8, "tool", "search", "error", seconds=2),
        *many(2, "tool", "search", "cancelled", seconds=2),
        *many(30, "tool", "approve", "interrupted"),
        *many(4, "tool", "crawl", seconds=20),
        *many(5, "tool", "search", "error", forced_end="parent_failed", seconds=800),
        *many(6, "tool", "search", "unknown", forced_end="max_age", seconds=800),
        *[
            step("tool", f"invented_{n}", "error", error_type="unknown_tool", inferred=True, seconds=0)
            for n in range(300)
        ],
        death_notice(),
        death_notice(),
        span("late result", {"truespan.record": "late_result", "truespan.outcome": "success"}),
        span("GET /health", {}),
    ]


@pytest.fixture(scope="module")
def backend(module_servers):
    return module_servers.receiver()


@pytest.fixture(scope="module")
def prometheus(module_servers, backend):
    collector = module_servers.start(Collector, "span-metrics.yaml", BACKEND_ENDPOINT=backend.url)
    prometheus = module_servers.start(Prometheus, [collector])
    # A histogram does not start at 0, so rate() sees only what comes after its first scrape.
    send(collector.url, [step("tool", "search", seconds=2), step("tool", "crawl", seconds=20)])
    wait_for(lambda: prometheus.query("truespan_steps_duration_seconds_count"))
    spans = traffic()
    for name in ("execute_tool search", "execute_tool crawl"):
        spans.remove(next(one for one in spans if one.name == name))
    for process in range(5):
        send(collector.url, spans[process::5], process=str(process))
    counted = "sum(truespan_steps_calls_total) + sum(truespan_records_calls_total)"
    wait_for(lambda: prometheus.query(counted), {"": len(traffic()) - 1}.__eq__)  # all but GET /health
    return prometheus


def test_each_query_in_the_docs_has_a_figure_to_meet():
    assert set(manual.promql()) == set(EXPECTED)


@pytest.mark.parametrize("title", EXPECTED)
def test_a_query_in_the_docs_returns_the_right_figure(title, prometheus):
    # Between scrapes, increase() extrapolates.
    last_scrape = prometheus.query("max(timestamp(truespan_steps_calls_total))")[""]
    assert prometheus.query(manual.promql()[title], time=last_scrape) == pytest.approx(EXPECTED[title])


def test_invented_names_and_new_processes_start_no_series(prometheus):
    tools = prometheus.query('count by (gen_ai_tool_name) (truespan_steps_calls_total{truespan_kind="tool"})')
    assert tools == {"search": 5, "crawl": 1, "approve": 1, "(unknown tool)": 1}


def test_the_backend_still_gets_an_invented_name(prometheus, backend):
    (invented,) = wait_for(
        lambda: [one for one in backend.spans() if one.name == "execute_tool invented_299"]
    )
    assert {pair.key: pair.value.string_value for pair in invented.attributes}[
        "gen_ai.tool.name"
    ] == "invented_299"


def test_a_forced_or_inferred_step_has_no_latency(prometheus):
    timed = 'sum by (gen_ai_tool_name) (truespan_steps_duration_seconds_count{truespan_kind="tool"})'
    assert prometheus.query(timed) == {"search": 40, "crawl": 4, "approve": 30}


def active_alerts(prometheus):
    alerts = get_json(f"{prometheus.url}/api/v1/alerts")["data"]["alerts"]
    subjects = ("alertname", "gen_ai_tool_name", "gen_ai_agent_name", "exporter", "exported_job")
    return {" ".join(alert["labels"][key] for key in subjects if key in alert["labels"]) for alert in alerts}


def test_the_alerts_read_the_metrics_that_the_collector_really_makes(prometheus):
    expected = {
        "ToolFailureRateHigh search",
        "DelegationFailureRateHigh researcher",
        "AgentProcessDied",
    }
    wait_for(lambda: active_alerts(prometheus), expected.__eq__)


_ONLY_OPENINFERENCE = """
import sys
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from tests.scenarios import SCENARIOS
import truespan

provider = TracerProvider(resource=Resource({"service.name": "shop"}))
provider.add_span_processor(truespan.DelegationSpanProcessor(BatchSpanProcessor(OTLPSpanExporter(sys.argv[1]))))
LangChainInstrumentor().instrument(tracer_provider=provider)
for name in ("failed_delegation_is_caught", "agent_as_a_tool"):
    SCENARIOS[name].play("invoke", None)
"""


def test_the_query_finds_a_failed_hand_off_that_only_openinference_traced_and_no_refusal_pages(servers):
    backend = servers.receiver()
    collector = servers.start(Collector, "span-metrics.yaml", BACKEND_ENDPOINT=backend.url)
    prometheus = servers.start(Prometheus, [collector])
    command = [peer_python("openinference"), "-c", _ONLY_OPENINFERENCE, f"{collector.url}/v1/traces"]
    subprocess.run(command, cwd=ROOT, check=True)
    send(collector.url, many(9, "tool", "refund", "error", error_type="approval_rejected"))

    wait_for(lambda: prometheus.query('sum(truespan_steps_calls_total{truespan_kind="run"})'), {"": 2}.__eq__)
    query = manual.promql()["Runs that answered although a hand-off failed"]
    last_scrape = prometheus.query("max(timestamp(truespan_steps_calls_total))")[""]
    assert prometheus.query(query, time=last_scrape) == pytest.approx({"lead shop": 1})
    wait_for(
        lambda: prometheus.query('sum(truespan_steps_calls_total{truespan_declined="true"})'), {"": 9}.__eq__
    )


def test_past_the_series_limit_steps_are_pooled_and_the_pipeline_alerts_say_what_is_lost(servers):
    backend = servers.receiver()
    backend.status = 401
    collector = servers.start(
        Collector, "span-metrics.yaml", BACKEND_ENDPOINT=backend.url, METRICS_SERIES_LIMIT="50"
    )
    prometheus = servers.start(Prometheus, [collector])
    send(collector.url, [*(step("tool", f"tool_{n}") for n in range(1000)), death_notice()])

    wait_for(lambda: prometheus.query("sum(truespan_steps_calls_total)"), {"": 1000}.__eq__)
    assert prometheus.query("count(truespan_steps_calls_total)") == {"": 51}
    assert prometheus.query("count(truespan_steps_duration_seconds_count)") == {"": 50}
    assert prometheus.query("sum(otelcol_exporter_queue_size / otelcol_exporter_queue_capacity)") == {"": 0}
    assert prometheus.query('count(up{job="collector"})') == {"": 1}
    expected = {
        "SpanMetricsOverflowing shop",
        "BackendRejectsSpans otlp_http/backend",
        "AgentProcessDied",
    }
    wait_for(lambda: active_alerts(prometheus), expected.__eq__)
