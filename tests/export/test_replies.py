"""Each reply of the OTLP specification, over both protocols, through the official exporters."""

import re
import time
from email.utils import formatdate

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from truespan.cli import main
from truespan.setup.exporters import otlp_exporter

from .delivered import Endpoint, burst, delivering

PROTOBUF = {"Content-Type": "application/x-protobuf"}
SAID = "the server says why"


def http(code, retry_after=None):
    headers = PROTOBUF if retry_after is None else {**PROTOBUF, "Retry-After": retry_after}
    return "http/protobuf", lambda _: (code, headers, Status(message=SAID).SerializeToString())


def rpc(code, seconds=None, message=SAID, trailer="grpc-status-details-bin"):
    def abort(context):
        if seconds is not None:
            info, status = RetryInfo(retry_delay={"seconds": seconds}), Status()
            status.details.add().Pack(info)
            body = status if trailer == "grpc-status-details-bin" else info
            context.set_trailing_metadata([(trailer, body.SerializeToString())])
        context.abort(grpc.StatusCode[code], message)

    return "grpc", abort


def partial(protocol, rejected):
    response = ExportTraceServiceResponse(partial_success={"rejected_spans": rejected, "error_message": SAID})
    return (
        protocol,
        lambda _: response if protocol == "grpc" else (200, PROTOBUF, response.SerializeToString()),
    )


@pytest.fixture
def serve(receiver, monkeypatch):
    """Gives the reply to each request that `when` picks. Returns the endpoint, and each request's size."""

    def serve(reply, when=lambda sizes: True):
        (protocol, answer), sizes = reply, []

        def respond(request, context=None):
            sizes.append(
                sum(len(scope.spans) for each in request.resource_spans for scope in each.scope_spans)
            )
            return answer(context) if when(sizes) else None

        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        receiver.respond = lambda body: respond(ExportTraceServiceRequest.FromString(body)) or 200
        receiver.respond_grpc = respond
        return receiver.serve_grpc() if protocol == "grpc" else receiver.endpoint, sizes

    return serve


def losses(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "truespan"]


def each_of(replies):
    return pytest.mark.parametrize("name", replies)


PROTOCOLS = pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
LATER = {f"HTTP {code}": http(code) for code in (429, 502, 503, 504)} | {
    code: rpc(code)
    for code in ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
}
FINAL = {f"HTTP {code}": http(code) for code in (400, 401, 403, 404, 408, 500, 501)} | {
    f"gRPC {code}": rpc(code)
    for code in (
        *(
            "UNKNOWN",
            "INVALID_ARGUMENT",
            "NOT_FOUND",
            "ALREADY_EXISTS",
            "PERMISSION_DENIED",
            "UNAUTHENTICATED",
        ),
        *("RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "UNIMPLEMENTED", "INTERNAL"),
    )
}
LONG_PAUSES = {
    "429": http(429, "600"),
    "503": http(503, "600"),
    "a date": http(503, formatdate(time.time() + 36000, usegmt=True)),
    "UNAVAILABLE": rpc("UNAVAILABLE", 600),
    "RESOURCE_EXHAUSTED": rpc("RESOURCE_EXHAUSTED", 600),
    "its own trailer": rpc("UNAVAILABLE", 600, trailer="google.rpc.retryinfo-bin"),
}
SHORT_PAUSES = {"HTTP": http(429, "1"), "gRPC": rpc("RESOURCE_EXHAUSTED", 1)}
TOO_LARGE = {
    "HTTP 413": http(413),
    "gRPC RESOURCE_EXHAUSTED": rpc(
        "RESOURCE_EXHAUSTED", message="received message larger than max (9 vs. 4)"
    ),
}


@PROTOCOLS
def test_an_accepted_request_is_sent_once(serve, protocol, tmp_path, caplog):
    endpoint, sizes = serve((protocol, lambda _: None))
    with delivering(otlp_exporter(endpoint), journal=tmp_path) as (tracer, pipeline):
        burst(tracer, 8)
        assert pipeline.force_flush() is True

    assert sizes == [8] and not losses(caplog) and not list(tmp_path.iterdir())


@each_of(LATER)
def test_a_request_that_may_be_retried_is_sent_again_whole(serve, name, receiver, caplog):
    endpoint, sizes = serve(LATER[name], lambda sizes: len(sizes) == 1)
    with delivering(otlp_exporter(endpoint)) as (tracer, pipeline):
        burst(tracer, 8)
        assert pipeline.force_flush() or pipeline.force_flush()

    assert sizes == [8, 8] and len(receiver.spans) == 8 and not losses(caplog)


@each_of(FINAL)
def test_a_final_refusal_is_counted_and_named_and_never_sent_again(serve, name, tmp_path, caplog):
    endpoint, sizes = serve(FINAL[name])
    with delivering(otlp_exporter(endpoint), journal=tmp_path) as (tracer, pipeline):
        names, _ = burst(tracer, 8)
        assert [pipeline.force_flush(), pipeline.force_flush()] == [False, True]
    later = Endpoint()
    with delivering(later, journal=tmp_path):
        pass

    (message,) = losses(caplog)
    assert sizes == [8] and later.names == names
    assert re.search(rf"dropped 8 spans .* refused them \({name}: {SAID}\); the journal keeps", message)


@each_of(LONG_PAUSES)
def test_nothing_is_sent_during_a_pause_not_even_for_a_flush_or_an_exit(serve, name, caplog):
    endpoint, sizes = serve(LONG_PAUSES[name])
    with delivering(otlp_exporter(endpoint)) as (tracer, pipeline):
        for _ in range(3):
            burst(tracer, 8)
            assert pipeline.force_flush() is False

    (message,) = losses(caplog)
    assert sizes == [8] and "dropped 24 spans" in message and SAID in message


@each_of(SHORT_PAUSES)
def test_a_flush_sits_out_a_short_pause(serve, name):
    times = []
    endpoint, sizes = serve(
        SHORT_PAUSES[name], lambda sizes: times.append(time.monotonic()) or len(sizes) == 1
    )
    with delivering(otlp_exporter(endpoint)) as (tracer, pipeline):
        burst(tracer, 8)
        assert pipeline.force_flush() is True

    assert sizes == [8, 8] and times[1] - times[0] >= 1


@each_of(TOO_LARGE)
def test_a_request_that_is_too_large_is_halved(serve, name, receiver):
    endpoint, sizes = serve(TOO_LARGE[name], lambda sizes: sizes[-1] > 2)
    with delivering(otlp_exporter(endpoint)) as (tracer, pipeline):
        burst(tracer, 8)
        assert pipeline.force_flush() is True

    assert sizes == [8, 4, 2, 2, 4, 2, 2] and len(receiver.spans) == 8


@each_of(TOO_LARGE)
def test_an_endpoint_for_which_all_is_too_large_is_not_asked_span_by_span(serve, name, caplog):
    endpoint, sizes = serve(TOO_LARGE[name])
    with delivering(otlp_exporter(endpoint)) as (tracer, pipeline):
        burst(tracer, 500)
        assert pipeline.force_flush() is False

    (message,) = losses(caplog)
    assert len(sizes) < 35 and "dropped 500 spans" in message and name in message


@PROTOCOLS
def test_a_partial_success_is_counted_and_not_sent_again(serve, protocol, tmp_path, caplog):
    endpoint, sizes = serve(partial(protocol, 3))
    with delivering(otlp_exporter(endpoint), journal=tmp_path) as (tracer, pipeline):
        burst(tracer, 8)
        assert pipeline.force_flush() is False

    (message,) = losses(caplog)
    assert sizes == [8] and "dropped 3 spans" in message and SAID in message and not list(tmp_path.iterdir())


@PROTOCOLS
def test_a_warning_from_the_endpoint_is_passed_on_and_is_no_loss(serve, protocol, caplog):
    endpoint, sizes = serve(partial(protocol, 0))
    with delivering(otlp_exporter(endpoint)) as (tracer, pipeline):
        burst(tracer, 8)
        assert pipeline.force_flush() is True

    (message,) = losses(caplog)
    assert sizes == [8] and SAID in message and "dropped" not in message


@pytest.fixture
def unsent(tmp_path, caplog):
    """A journal that holds eight spans."""
    down = Endpoint()
    down.accepts = lambda spans: False
    with delivering(down, journal=tmp_path) as (tracer, _):
        burst(tracer, 8)
    caplog.clear()
    return tmp_path


@pytest.mark.parametrize(
    ("reply", "requests", "code", "said", "is_kept"),
    [
        (partial("http/protobuf", 3), [8], 1, f"recovered spans: 5,.*3 spans did not reach .*{SAID}", False),
        (partial("grpc", 8), [8], 1, f"8 spans did not reach .*{SAID}", True),
        (FINAL["HTTP 401"], [8], 1, "8 spans did not reach .*HTTP 401", True),
        (LONG_PAUSES["429"], [8], 1, r"failed \(HTTP 429", True),
        (SHORT_PAUSES["HTTP"], [8, 8], 0, "recovered spans: 8,", False),
    ],
)
def test_recover_reports_what_the_endpoint_did(serve, unsent, capsys, reply, requests, code, said, is_kept):
    endpoint, sizes = serve(reply, lambda sizes: len(sizes) == 1)

    assert main(["recover", str(unsent), "--endpoint", endpoint]) == code
    assert re.search(said, capsys.readouterr().err, re.DOTALL)
    assert sizes == requests and bool(list(unsent.iterdir())) == is_kept


def test_a_process_offers_a_refused_journal_only_once(serve, unsent, caplog):
    endpoint, sizes = serve(FINAL["HTTP 403"])
    with delivering(otlp_exporter(endpoint), journal=unsent) as (_, pipeline):
        pipeline.force_flush()
        assert pipeline.journal.recovery._attempt() is True  # as the next look at the directory would

    (message,) = losses(caplog)
    assert sizes == [8] and "HTTP 403" in message and len(list(unsent.iterdir())) == 1


@pytest.mark.parametrize("code", [301, 302])
def test_a_redirect_is_reported_with_its_new_address(serve, code, caplog):
    endpoint, _ = serve(("http/protobuf", lambda _: (code, {"Location": "/moved/v1/traces"}, b"")))
    with delivering(otlp_exporter(endpoint)) as (tracer, pipeline):
        burst(tracer, 8)
        assert pipeline.force_flush() is False

    (message,) = losses(caplog)
    assert f"HTTP {code}: redirected to {endpoint}/moved/v1/traces" in message


def test_a_credential_providers_session_is_the_one_that_sends(receiver, tmp_path, monkeypatch):
    (tmp_path / "vault.py").write_text(
        "import requests\nsent = []\n"
        "def session():\n"
        "    made = requests.Session()\n"
        "    made.auth = lambda request: sent.append(request.url) or request\n"
        "    return made\n"
    )
    (tmp_path / "vault-1.dist-info").mkdir()
    (tmp_path / "vault-1.dist-info" / "METADATA").write_text("Name: vault\nVersion: 1\n")
    (tmp_path / "vault-1.dist-info" / "entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\nvault = vault:session\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "vault")
    with delivering(otlp_exporter(receiver.endpoint)) as (tracer, _):
        burst(tracer, 1)

    assert __import__("vault").sent == [f"{receiver.endpoint}/v1/traces"]
