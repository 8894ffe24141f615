"""Overload and outages."""

import re

import pytest

from truespan.export import queue, sender
from truespan.export.journal import log

from ..support.traces import wait_until
from .delivered import Endpoint, burst, delivering


@pytest.fixture(autouse=True)
def small_queue(monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "50")


def dropped(caplog):
    return sum(map(int, re.findall(r"dropped (\d+) spans", caplog.text)))


def test_a_flood_into_a_hung_endpoint_blocks_nobody_keeps_every_failure_and_is_counted(caplog):
    endpoint = Endpoint()
    endpoint.open.clear()
    with delivering(endpoint) as (tracer, pipeline):
        names, failures = burst(tracer, 2000, every=10)
        assert pipeline.force_flush(10) is False
        endpoint.open.set()
        wait_until(pipeline.force_flush)

    assert failures < set(endpoint.names) and len(set(endpoint.names)) == len(endpoint.names)
    assert dropped(caplog) == len(names) - len(endpoint.names) > 1000


def test_a_flush_reports_a_loss_once():
    endpoint = Endpoint()
    endpoint.open.clear()
    with delivering(endpoint) as (tracer, pipeline):
        burst(tracer, 500)
        endpoint.open.set()
        assert [pipeline.force_flush(), pipeline.force_flush()] == [False, True]


def test_a_failure_shown_as_a_success_is_repaired_and_outlives_a_flood():
    endpoint = Endpoint()
    endpoint.open.clear()
    with delivering(endpoint) as (tracer, _):
        burst(tracer, 500)
        output = '{"type": "tool", "data": {"content": "no", "tool_call_id": "1", "status": "error"}}'
        tracer.start_span(
            "search", attributes={"openinference.span.kind": "TOOL", "output.value": output}
        ).end()
        endpoint.open.set()

    assert [span.status.is_ok for span in endpoint.spans if span.name == "search"] == [False]


def test_the_reserve_for_failures_has_a_bound(monkeypatch, caplog):
    monkeypatch.setattr(queue, "RESERVE", 100)
    endpoint = Endpoint()
    endpoint.open.clear()
    with delivering(endpoint) as (tracer, _):
        burst(tracer, 1000, every=1)
        endpoint.open.set()

    assert 1000 - dropped(caplog) == len(endpoint.spans) <= 400


def test_with_the_journal_an_outage_loses_nothing_and_needs_no_flush(tmp_path, caplog):
    endpoint = Endpoint()
    endpoint.accepts = lambda spans: False
    with delivering(endpoint, journal=tmp_path) as (tracer, pipeline):
        names, _ = burst(tracer, 2000)
        assert pipeline.force_flush() is False
        endpoint.accepts = lambda spans: True
        wait_until(lambda: len(endpoint.spans) >= len(names))

    assert endpoint.names == names and not caplog.text and not list(tmp_path.iterdir())


def test_without_the_journal_a_short_outage_loses_nothing():
    endpoint = Endpoint()
    endpoint.accepts = lambda spans: False
    with delivering(endpoint) as (tracer, pipeline):
        names, _ = burst(tracer, 40)
        assert pipeline.force_flush() is False
        endpoint.accepts = lambda spans: True
        assert pipeline.force_flush() is True

    assert endpoint.names == names


def test_a_span_is_kept_for_the_destination_that_lacks_it_and_the_other_gets_it_once(tmp_path, monkeypatch):
    up, down = Endpoint(), Endpoint()
    down.accepts = lambda spans: False
    with delivering(up, down, journal=tmp_path) as (tracer, pipeline):
        names, _ = burst(tracer, 10)
        pipeline.force_flush()
        monkeypatch.setattr(log.Log, "_is_worth_rewriting", lambda _: True)
        pipeline.journal._heartbeat()
    for is_back in (False, True):
        down.accepts = lambda spans, is_back=is_back: is_back
        with delivering(up, down, journal=tmp_path):
            pass

    assert up.names == down.names == names and not list(tmp_path.iterdir())


def test_a_recovery_that_reaches_one_destination_of_two_does_not_repeat_itself(tmp_path):
    up, down = Endpoint(), Endpoint()
    down.accepts = lambda spans: False
    with delivering(down, journal=tmp_path) as (tracer, _):
        names, _ = burst(tracer, 10)
    for _ in range(2):
        with delivering(up, down, journal=tmp_path):
            pass

    assert up.names == names


def test_an_exporter_that_hides_its_reply_is_offered_the_same_batch_again():
    endpoint, sizes = Endpoint(), []
    endpoint.accepts = lambda spans: sizes.append(len(spans)) or len(sizes) > 2
    with delivering(endpoint) as (tracer, pipeline):
        names, _ = burst(tracer, 40)
        assert pipeline.force_flush() is False
        wait_until(lambda: endpoint.spans)

    assert endpoint.names == names and sizes == [40, 40, 40]


def test_a_batch_that_always_fails_does_not_hold_up_the_rest(tmp_path, caplog):
    endpoint = Endpoint()
    endpoint.accepts = lambda spans: all(span.name != "poison" for span in spans)
    with delivering(endpoint, journal=tmp_path) as (tracer, pipeline):
        tracer.start_span("poison").end()
        assert pipeline.force_flush() is False
        for _ in range(12):
            burst(tracer, 10)
            complete = pipeline.force_flush()

    assert complete and len(endpoint.spans) == 120 and dropped(caplog) == 1
    assert b"poison" in next(tmp_path.iterdir()).read_bytes()


def test_the_batch_size_bounds_every_request_also_from_the_backlog_and_a_recovery(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "7")
    down, endpoint, sizes = Endpoint(), Endpoint(), []
    down.accepts = lambda spans: sizes.append(len(spans)) or False
    endpoint.accepts = lambda spans: sizes.append(len(spans)) or True
    with delivering(down, journal=tmp_path) as (tracer, _):
        burst(tracer, 100)
    endpoint.open.clear()
    with delivering(endpoint, journal=tmp_path) as (tracer, pipeline):
        burst(tracer, 300, every=3)
        endpoint.open.set()
        assert pipeline.force_flush() is True

    assert max(sizes) == 7 and len(endpoint.spans) == 400


def test_an_exporter_that_raises_has_refused(caplog):
    endpoint = Endpoint()
    endpoint.accepts = lambda spans: 1 / 0
    with delivering(endpoint) as (tracer, pipeline):
        burst(tracer, 5)
        assert pipeline.force_flush() is False

    assert dropped(caplog) == 5


def test_shutdown_gives_up_on_a_hung_endpoint_and_counts_the_loss(monkeypatch, caplog):
    monkeypatch.setattr(sender, "PATIENCE_SECONDS", 0.1)
    endpoint = Endpoint()
    endpoint.open.clear()
    with delivering(endpoint) as (tracer, _):
        burst(tracer, 30)

    assert dropped(caplog) == 30
    endpoint.open.set()
