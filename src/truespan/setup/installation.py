"""All that the set-up remembers between calls."""

from __future__ import annotations

import threading
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..core.forks import after_fork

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
        # The handler that ours replaced.
        self.previous_sigterm: Callable[[int, FrameType | None], object] | int | None = None
        self.has_exit_hook = self.follows_multiprocessing = False
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self.lock = threading.RLock()
        self.got_sigterm = False
        # `multiprocessing`'s record of our exit hook in this process.
        self.finalizer: Any = None


installation = Installation()
