"""Counts the spans that did not reach one destination, by cause."""

from __future__ import annotations

import threading
import time

from ..core import guard
from .replies import Reply

_LOG_SECONDS = 60.0


class Losses:
    def __init__(self, destination: str) -> None:
        self.total = 0
        self._destination = destination
        self._lock = threading.RLock()
        # What is not yet reported. For each sentence and status: the count, and the latest reply.
        self._causes: dict[tuple[str, str], tuple[int, Reply | None]] = {}
        self._total_seen = 0
        self._log_at = 0.0

    def add_unsent(self, count: int, outage: Reply | None) -> None:
        self._add(count, "is slow or down{}", outage if outage and outage.status else None)

    def add_refused(self, count: int, reply: Reply, *, is_kept: bool = False) -> None:
        kept = "; the journal keeps them for `truespan recover`" if is_kept else ""
        self._add(count, "refused them{}" + kept, reply)

    def grew(self) -> bool:
        """Whether a span was lost since this was last asked."""
        with self._lock:
            seen, self._total_seen = self._total_seen, self.total
            return self.total > seen

    def take(self) -> list[tuple[int, str]]:
        """Each count that is not yet reported, and what the destination did, such as "refused them"."""
        with self._lock:
            causes, self._causes = self._causes, {}
        return [
            (count, sentence.format(f" ({reply})" if reply else ""))
            for (sentence, _), (count, reply) in causes.items()
        ]

    def log(self, *, at_once: bool) -> None:
        if self._causes and (at_once or time.monotonic() >= self._log_at):
            self._log_at = time.monotonic() + _LOG_SECONDS
            for count, cause in self.take():
                guard.logger.warning(
                    "truespan: dropped %d spans (%d in all), because %s %s",
                    count,
                    self.total,
                    self._destination,
                    cause,
                )

    def _add(self, count: int, sentence: str, reply: Reply | None) -> None:
        if count > 0:
            key = sentence, reply.status if reply else ""
            with self._lock:
                self.total += count
                self._causes[key] = self._causes.get(key, (0, None))[0] + count, reply
