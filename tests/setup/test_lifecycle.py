"""`flush()` and `deadline()`. SIGSTOP stands for a platform's freeze."""

import asyncio
import contextvars
import signal
import threading

import pytest
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import truespan

from ..support.receiver import attributes_of
from ..support.traces import Traces, outcome, wait_until
from .apps import ENDED, OPEN, cut_off_as, outcomes, started


def test_each_invocation_is_exported_before_the_freeze(tmp_path, receiver):
    source = """
        truespan.configure()
        while True:
            with truespan.deadline(60) as limit:
                work(lambda: None)
            assert limit.flushed
            ready()
            input()
    """
    with started(source, tmp_path, env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint}) as process:
        for invocation in (1, 2, 3):
            process.send_signal(signal.SIGSTOP)
            assert sorted(span.name for span in receiver.spans) == sorted([*ENDED, *OPEN] * invocation)
            process.send_signal(signal.SIGCONT)
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "ready\n"

    assert not any("truespan.forced_end" in attributes_of(span) for span in receiver.spans)


@pytest.mark.parametrize(
    "set_up", ["truespan.configure(output='out.jsonl')", "own_pipeline(); truespan.instrument()"]
)
def test_a_hung_step_is_exported_before_the_deadline(tmp_path, set_up):
    source = f"{set_up}\nwith truespan.deadline(4, margin=2):\n    work(hang)"
    with started(source, tmp_path):
        wait_until(lambda: (tmp_path / "out.jsonl").read_bytes().endswith(b"\n"))

    assert outcomes(tmp_path / "out.jsonl") == cut_off_as("cancelled/shutdown")


def test_a_deadline_ends_its_own_request_and_no_other():
    traces = Traces(truespan.DelegationSpanProcessor)
    truespan.instrument(traces.provider)
    release = threading.Event()

    def other_request():
        with truespan.run("other"):
            release.wait()

    other = threading.Thread(target=other_request)
    with traces.tracer.start_as_current_span("invocation"), truespan.deadline(2), truespan.run("lead"):
        other.start()
        with truespan.tool("crawl"):
            wait_until(lambda: traces.all("invocation"))
    release.set()
    other.join()

    assert [outcome(traces.one(name)) for name in ("crawl", "lead", "other")] == [
        *("cancelled", "cancelled", "success")
    ]
    assert traces.one("crawl").status.description == "still running at the deadline"


def test_a_deadline_that_was_met_never_fires(traces):
    async def handler():
        async with truespan.deadline(0.4, margin=0.1):
            background, context = truespan.delegation("background", detached=True), contextvars.copy_context()
            context.run(background.__enter__)
        await asyncio.sleep(0.5)
        context.run(background.__exit__, None, None, None)

    asyncio.run(handler())

    assert outcome(traces.one("background")) == "success"


def test_flush_keeps_its_time_limit_on_the_sdks_processor(traces):
    release = threading.Event()

    class Hung(InMemorySpanExporter):
        def export(self, spans):
            release.wait()
            return super().export(spans)

    traces.provider.add_span_processor(BatchSpanProcessor(Hung()))
    traces.tracer.start_span("work").end()

    assert truespan.flush(0.05) is False
    release.set()
    assert truespan.flush(30) is True


@pytest.mark.parametrize("seconds", [None, "5", float("nan"), float("inf")])
def test_a_bad_time_is_refused(seconds):
    with pytest.raises(ValueError, match="number of seconds"):
        truespan.deadline(seconds)
    with pytest.raises(ValueError, match="number of seconds"):
        truespan.flush(seconds)
