"""Claude Code's stream-json, as the CLI and the Claude Agent SDK of any language read it."""

from __future__ import annotations

from datetime import datetime

from ..core.outcomes import ForcedEnd, lost
from ..integrations.claude_agent_sdk.session import RUN_NAME, Session
from ..runtime.source import Source
from .reader import MAX_OPEN_RUNS, Event, Reader
from .timing import StreamTracker

_CONTROL = ("control_request", "control_response", "control_cancel_request", "keep_alive")
_FRAMES = ("system", "assistant", "user", "result")


class ClaudeReader(Reader):
    def __init__(self, tracker: StreamTracker) -> None:
        super().__init__(tracker)
        self._source = Source(tracker, tracker.context)
        self._sessions: dict[str, Session] = {}
        self._has_times = False

    @staticmethod
    def recognises(event: Event) -> bool:
        kind = event.get("type")
        return kind in _CONTROL or ("session_id" in event and (kind in _FRAMES or "uuid" in event))

    def read(self, event: Event) -> None:
        # Older versions give the time of `user` frames alone, which is too few to go by.
        self._has_times = self._has_times or "written_at" in event
        stamp = event.get("timestamp") or event.get("written_at")
        self._clock.advance(_time_ns(stamp) if self._has_times else None)
        if event.get("type") not in _FRAMES:
            return
        key = str(event["session_id"])
        session = self._sessions.pop(key, None) or Session(self._source, self._tracker.run_name or RUN_NAME)
        self._sessions[key] = session
        if len(self._sessions) > MAX_OPEN_RUNS:
            self._sessions.pop(next(iter(self._sessions))).close(lost(ForcedEnd.MAX_AGE))
        session.read(event)

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close(lost(ForcedEnd.STREAM_ENDED))


def _time_ns(stamp: object) -> int | None:
    try:
        time_ns = round(datetime.fromisoformat(str(stamp).replace("Z", "+00:00")).timestamp() * 1e6) * 1000
    except (ValueError, OverflowError):
        return None
    return time_ns if 0 < time_ns < 2**63 else None
