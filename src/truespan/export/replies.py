"""What an endpoint's reply means, by the OTLP specification.

| Meaning     | HTTP               | gRPC                                                                 |
|-------------|--------------------|----------------------------------------------------------------------|
| `ACCEPTED`  | 2xx                | OK. On either protocol the body may reject some of the spans         |
| `LATER`     | 429, 502, 503, 504 | the codes in `_GRPC_LATER`, and RESOURCE_EXHAUSTED with `RetryInfo`  |
| `TOO_LARGE` | 413                | RESOURCE_EXHAUSTED that speaks of the message's size                 |
| `FINAL`     | any other          | any other                                                            |
"""

from __future__ import annotations

import contextlib
import re
import time
from datetime import timezone
from enum import Enum, auto
from typing import Any, NamedTuple
from urllib.parse import urljoin

from ..core.text import escaped, redacted

_HTTP_LATER = (429, 502, 503, 504)
_GRPC_LATER = ("CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS")
_ABOUT_SIZE = re.compile(r"larger than|too large|exceeds maximum size", re.IGNORECASE)
_MAX_MESSAGE_BYTES = 300


class Meaning(Enum):
    ACCEPTED = auto()
    LATER = auto()
    TOO_LARGE = auto()
    FINAL = auto()


class Reply(NamedTuple):
    meaning: Meaning
    # Empty when no reply came, or the exporter hides it.
    status: str = ""
    message: str = ""
    # The seconds that the endpoint asks us to wait.
    delay: float | None = None
    # How many spans of an accepted request the endpoint threw away. It does not say which.
    rejected: int = 0

    def __str__(self) -> str:
        message = self.message and escaped(redacted(self.message, _MAX_MESSAGE_BYTES).strip())
        return ": ".join(filter(None, (self.status, message)))


ACCEPTED = Reply(Meaning.ACCEPTED)
NO_REPLY = Reply(Meaning.LATER)


def of_response(response: Any) -> Reply:
    """The reply in an `ExportTraceServiceResponse`."""
    part = response.partial_success
    return Reply(Meaning.ACCEPTED, "partial success", part.error_message, None, max(part.rejected_spans, 0))


def of_http(response: Any) -> Reply:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    code, body = response.status_code, response.content
    if 200 <= code < 300:
        with contextlib.suppress(DecodeError):  # some backends answer with JSON of their own
            return of_response(ExportTraceServiceResponse.FromString(body))
        return ACCEPTED
    status, message = f"HTTP {code}", body.decode("utf-8", "replace")
    if "protobuf" in response.headers.get("Content-Type", ""):
        with contextlib.suppress(DecodeError):
            message = Status.FromString(body).message
    if response.is_redirect:
        message = f"redirected to {urljoin(response.url, response.headers['Location'])}"
    if code in _HTTP_LATER:
        return Reply(Meaning.LATER, status, message, _retry_after(response.headers.get("Retry-After", "")))
    return Reply(Meaning.TOO_LARGE if code == 413 else Meaning.FINAL, status, message)


def of_grpc(error: Any) -> Reply:
    code, message = error.code().name, error.details() or ""
    status, delay = f"gRPC {code}", _retry_delay(dict(error.trailing_metadata() or ()))
    is_exhausted = code == "RESOURCE_EXHAUSTED"
    if code in _GRPC_LATER or (is_exhausted and delay is not None):
        return Reply(Meaning.LATER, status, message, delay)
    is_too_large = is_exhausted and _ABOUT_SIZE.search(message)
    return Reply(Meaning.TOO_LARGE if is_too_large else Meaning.FINAL, status, message)


def _retry_after(header: str) -> float | None:
    """The header holds seconds or a date."""
    from email.utils import parsedate_to_datetime

    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
        return float(header)
    try:
        date = parsedate_to_datetime(header)
    except ValueError:
        return None
    return date.replace(tzinfo=date.tzinfo or timezone.utc).timestamp() - time.time()


def _retry_delay(trailers: dict[str, bytes]) -> float | None:
    """`RetryInfo` comes among the status's details, as the Collector sends it, or in a trailer of its own."""
    from google.protobuf.message import DecodeError
    from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
    from google.rpc.status_pb2 import Status

    with contextlib.suppress(DecodeError):
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        found = (each.value for each in details if each.Is(RetryInfo.DESCRIPTOR))
        if (data := next(found, trailers.get("google.rpc.retryinfo-bin"))) is not None:
            return float(RetryInfo.FromString(data).retry_delay.ToNanoseconds() / 1e9)
    return None
