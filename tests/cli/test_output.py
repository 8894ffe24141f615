"""Where commands send their spans."""

import threading
import time

import pytest
from opentelemetry.sdk.trace import TracerProvider

from truespan.cli import output
from truespan.setup.exporters import otlp_exporter

from ..export.delivered import Endpoint, burst


@pytest.fixture(autouse=True)
def small_queue(monkeypatch):
    monkeypatch.setattr(output, "_QUEUE_SIZE", 10)


def losses_of(exporter, count, is_live=None):
    destination, provider = output.Output({"it": exporter}, is_live), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(destination)
    burst(provider.get_tracer("command"), count, every=10**6)
    provider.shutdown()
    return destination.losses()


def test_a_command_waits_for_a_slow_endpoint_and_loses_nothing():
    endpoint = Endpoint()
    endpoint.accepts = lambda spans: not time.sleep(0.01)

    assert losses_of(endpoint, 200) == [] and len(endpoint.spans) == 200


def test_a_command_sits_out_a_pause_that_the_endpoint_asks_for(receiver):
    replies = [200, (429, {"Retry-After": "1"}, b"")]
    receiver.respond = lambda body: replies.pop(0) if replies else 200

    assert losses_of(otlp_exporter(receiver.endpoint), 200) == [] and len(receiver.spans) == 200


def test_a_pause_does_not_stall_a_live_program(receiver):
    receiver.respond = lambda body: (429, {"Retry-After": "20"}, b"busy")
    destination = output.Output({"it": otlp_exporter(receiver.endpoint)}, is_live=lambda: True)
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(destination)
    burst(provider.get_tracer("command"), 200, every=10**6)

    (loss,) = destination.losses()
    assert loss.endswith("spans did not reach it, which is slow or down (HTTP 429: busy)")
    destination._queues[0].close()


def test_an_endpoint_that_is_down_is_not_waited_for_and_every_loss_is_counted():
    endpoint, tries = Endpoint(), []
    endpoint.accepts = lambda spans: tries.append(threading.get_ident()) or False

    assert losses_of(endpoint, 1000) == ["1000 spans did not reach it, which is slow or down"]
    assert len(tries) < 20 and threading.get_ident() not in tries
