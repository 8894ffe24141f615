"""The official OTLP exporters, made to send our encoding and to show the endpoint's replies."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from importlib.metadata import entry_points
from types import SimpleNamespace
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from ..runtime.patching import Patch, PatchSet, around
from . import replies
from .otlp_protobuf import Encoded, request_of
from .replies import Meaning, Reply
from .trimming import fitted

OnReply = Callable[[Reply], None]

# Older exporters follow redirects. After any but these they would send a GET, and take its 200 for success.
_REDIRECTS_WITH_BODY = ("HTTP 307", "HTTP 308")
CREDENTIAL_VARIABLES = (
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER",
    "OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER",
)


class _RefusedError(Exception):
    """Raised through an official exporter, to stop its own retries."""


class _Batch(list[ReadableSpan]):
    """Spans that carry their request through an official exporter."""

    def __init__(self, spans: Sequence[Encoded]) -> None:
        super().__init__(each.span for each in spans)
        self.request = request_of(spans)


def _encode(encode_spans: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    return args[0].request if args and isinstance(args[0], _Batch) else encode_spans(*args, **kwargs)


# An exporter takes no encoder. These patches change nothing for the application's own exporters.
_ENCODERS = PatchSet(
    [
        Patch(f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter", "encode_spans", around(_encode))
        for protocol in ("http", "grpc")
    ],
)


class OtlpExporter(SpanExporter):
    """Each process has an exporter of its own: a forked child could take its parent's reply for its own."""

    def __init__(self, build: Callable[[OnReply], SpanExporter]) -> None:
        _ENCODERS.apply()
        self._build = build
        self._reply: Reply | None = None
        self._exporters = {os.getpid(): build(self._on_reply)}

    def send(self, spans: Sequence[Encoded]) -> Reply:
        if (pid := os.getpid()) not in self._exporters:
            self._exporters[pid] = self._build(self._on_reply)
        self._reply, result = None, SpanExportResult.FAILURE
        with contextlib.suppress(_RefusedError, OSError):  # older exporters let a connection error through
            result = self._exporters[pid].export(_Batch(spans))
        return self._reply or (replies.ACCEPTED if result is SpanExportResult.SUCCESS else replies.NO_REPLY)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        is_accepted = self.send([fitted(span) for span in spans]).meaning is Meaning.ACCEPTED
        return SpanExportResult.SUCCESS if is_accepted else SpanExportResult.FAILURE

    def shutdown(self) -> None:
        if (exporter := self._exporters.get(os.getpid())) is not None:
            exporter.shutdown()

    def _on_reply(self, reply: Reply) -> None:
        """An exporter may retry only a reply that allows it and names no delay.

        Some versions would ignore the delay, or send again what is final.
        """
        self._reply = reply
        may_retry = reply.meaning is Meaning.LATER and reply.delay is None
        may_follow = reply.status in _REDIRECTS_WITH_BODY
        if reply.meaning is not Meaning.ACCEPTED and not may_retry and not may_follow:
            raise _RefusedError(str(reply))


def over_http(endpoint: str | None, on_reply: OnReply) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    session = _session()
    _read_proxies_once(session)
    session.hooks["response"].append(lambda response, **_: on_reply(replies.of_http(response)))
    return OTLPSpanExporter(endpoint, session=session)


def _read_proxies_once(session: Any) -> None:
    """`requests` scans the environment several times for each request, at a third of the request's cost."""
    merge, merged = session.merge_environment_settings, {}

    def merge_once(url: str, *args: Any, **kwargs: Any) -> Any:
        if url not in merged:
            merged[url] = merge(url, *args, **kwargs)
        return merged[url]

    session.merge_environment_settings = merge_once


def _session() -> Any:
    """An exporter that is given a session no longer asks the credential provider for one."""
    import requests

    name = next(filter(None, map(os.environ.get, CREDENTIAL_VARIABLES)), None)
    if name is None:
        return requests.Session()
    for entry_point in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
        return entry_point.load()()
    raise ValueError(f"no installed package has the OTLP credential provider {name!r}")


def over_grpc(endpoint: str | None, on_reply: OnReply) -> SpanExporter:
    import grpc  # type: ignore[import-untyped]
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    def wrapped(stub: Any) -> Any:
        def export(*args: Any, **kwargs: Any) -> Any:
            try:
                response = stub.Export(*args, **kwargs)
            except grpc.RpcError as error:
                on_reply(replies.of_grpc(error))
                raise
            on_reply(replies.of_response(response))
            return response

        return SimpleNamespace(Export=export)

    class Exporter(OTLPSpanExporter):
        """No public hook shows a gRPC reply, so this wraps the private stub, which each reconnection sets."""

        def __setattr__(self, name: str, value: Any) -> None:
            super().__setattr__(name, wrapped(value) if name == "_client" and value is not None else value)

    return Exporter(endpoint)
