"""All that the set-up remembers between calls."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from ..core.forks import after_fork
from ..runtime.tracker import live

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.trace import TracerProvider

    from ..export.journal.journal import Journal


class Installation:
    def __init__(self) -> None:
        # The options given since the last `uninstrument()`.
        self.options: dict[str, Any] = {}
        # The journal that sits beside someone else's pipeline, and that pipeline's provider.
        self.side_journal: tuple[Journal, TracerProvider] | None = None
        # The one that `configure()` built.
        self.meter_provider: MeterProvider | None = None
        # Whether `instrument()` has been called, and no SDK provider is set yet.
        self.awaits_provider = False
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self.lock = threading.RLock()


installation = Installation()


def current_provider() -> trace.TracerProvider:
    return live.writer.provider or trace.get_tracer_provider()
