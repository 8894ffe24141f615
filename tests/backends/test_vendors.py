"""vendor.yaml, with each row of docs/pipeline.md, against a receiver on loopback."""

import re
from urllib.parse import urlsplit

import pytest

from . import manual
from .otlp import Status, ids, key_values, send, step
from .programs import wait_for
from .servers import Collector

pytestmark = pytest.mark.backends

# What each vendor's own docs ask for: the path of a request, and its headers.
WANTED = {
    "Honeycomb": ("/v1/traces", {"x-honeycomb-team": "s3cret=="}),
    "Datadog": ("/v1/traces", {"dd-api-key": "s3cret==", "dd-otlp-source": "llmobs"}),
    "New Relic": ("/v1/traces", {"api-key": "s3cret=="}),
    "Grafana Cloud": ("/otlp/v1/traces", {"authorization": "Basic s3cret=="}),
    "Langfuse": (
        "/api/public/otel/v1/traces",
        {"authorization": "Basic s3cret==", "x-langfuse-ingestion-version": "4"},
    ),
    "Phoenix": ("/v1/traces", {"authorization": "Bearer s3cret=="}),
}


def test_each_vendor_in_the_docs_is_tested():
    assert set(manual.table("pipeline.md", "Endpoints and headers")) == set(WANTED)


@pytest.mark.parametrize("name", WANTED)
def test_the_documented_values_give_the_request_that_the_vendor_asks_for(name, servers):
    endpoint, headers = manual.table("pipeline.md", "Endpoints and headers")[name][:2]
    vendor = servers.receiver()
    collector = servers.start(
        Collector,
        "vendor.yaml",
        VENDOR_ENDPOINT=vendor.url + urlsplit(endpoint).path,
        VENDOR_HEADERS=re.sub(r"<\w+>", "s3cret==", headers),
    )
    failure = step("tool", "search", "error")
    send(collector.url, [failure])

    (request,) = wait_for(lambda: vendor.requests)
    path, wanted_headers = WANTED[name]
    assert request.path == path
    assert wanted_headers.items() <= request.headers.items()
    assert request.spans == [failure]
    assert "s3cret" not in collector.log.read_text()


def test_no_request_reaches_one_megabyte(servers):
    vendor = servers.receiver()
    collector = servers.start(Collector, "vendor.yaml", VENDOR_ENDPOINT=vendor.url)
    spans = [step("tool", "search", padding="x" * 2000) for _ in range(2500)]
    send(collector.url, spans)

    wait_for(lambda: ids(vendor.spans()), ids(spans).__eq__)
    assert max(request.size for request in vendor.requests) < 1_000_000


def test_a_failure_with_a_huge_message_is_cut_to_valid_text_and_not_dropped(servers):
    vendor = servers.receiver()
    collector = servers.start(Collector, "vendor.yaml", VENDOR_ENDPOINT=vendor.url)
    huge, cut = "é" * 1_000_000, "é" * 2047
    failure = step("tool", "search", "error", padding=huge)
    failure.status.message = huge
    failure.events[0].attributes.extend(key_values({"exception.stacktrace": huge}))
    send(collector.url, [failure])

    (arrived,) = wait_for(vendor.spans)
    assert arrived.status == Status(code=Status.STATUS_CODE_ERROR, message=cut)
    assert arrived.attributes[-1].value.string_value == cut
    assert arrived.events[0].attributes[-1].value.string_value == cut


def test_the_tempo_overlay_sends_each_kept_span_to_a_second_backend_over_grpc(servers):
    """A second Collector takes Tempo's place."""
    first, second = servers.receiver(), servers.receiver()
    stand_in = servers.start(Collector, BACKEND_ENDPOINT=second.url)
    collector = servers.start(
        Collector,
        "sampling.yaml",
        "tempo.yaml",
        BACKEND_ENDPOINT=first.url,
        TEMPO_ENDPOINT=stand_in.grpc_address,
    )
    failure = step("tool", "search", "error")
    send(collector.url, [step("tool", "search"), failure])
    assert wait_for(first.spans) == wait_for(second.spans) == [failure]
