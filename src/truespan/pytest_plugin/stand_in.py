"""A framework that traces itself shows its steps only as recorded spans, and a test run may have no SDK.

The global provider can be set only once, and that is the tests' to do. So while a test runs with none, a
stand-in takes the API's private place for it. Its tracers turn to the real one as soon as that is set.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from ..repair.processor import attach


class _StandIn(trace.TracerProvider):
    def __init__(self) -> None:
        self.sdk = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
        attach(self.sdk)

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        return _Tracer(args, kwargs)


class _Tracer(trace.Tracer):
    def __init__(self, args: Any, kwargs: Any) -> None:
        self._args, self._kwargs = args, kwargs

    def start_span(self, *args: Any, **kwargs: Any) -> Any:
        return self._current().start_span(*args, **kwargs)

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return self._current().start_as_current_span(*args, **kwargs)

    @property
    def span_processor(self) -> object:
        """As on the SDK's tracers, where it tells whether two of them share a provider."""
        return getattr(self._current(), "span_processor", None)

    def _current(self) -> trace.Tracer:
        provider = trace._TRACER_PROVIDER
        if provider is None or provider is _stand_in:
            provider = _stand_in.sdk
        return provider.get_tracer(*self._args, **self._kwargs)


_stand_in = _StandIn()


@contextlib.contextmanager
def recording() -> Iterator[None]:
    if trace._TRACER_PROVIDER is None:
        trace._TRACER_PROVIDER = _stand_in
    elif isinstance(provider := trace._TRACER_PROVIDER, TracerProvider):
        attach(provider)
    try:
        yield
    finally:
        if trace._TRACER_PROVIDER is _stand_in:
            trace._TRACER_PROVIDER = None
