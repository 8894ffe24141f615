"""truespan's own event format: `Started` and `Finished` as JSON, with a version."""

from __future__ import annotations

from ..core.events import Finished, Started
from ..core.outcomes import Kind, Outcome
from ..runtime.recorder import recorder_on
from .reader import BadEvent, BadField, Event, Reader, UnknownType, count, identifier
from .timing import StreamTracker

VERSION = 1
# 1973, so that seconds, milliseconds and microseconds are all noticed.
_EARLIEST_NS = 10**17


class NativeReader(Reader):
    def __init__(self, tracker: StreamTracker) -> None:
        super().__init__(tracker)
        self._recorder = recorder_on(tracker, tracker.context)

    @staticmethod
    def recognises(event: Event) -> bool:
        return "truespan" in event and "event" in event

    def read(self, event: Event) -> None:
        if event["truespan"] not in (VERSION, str(VERSION)):
            raise BadEvent(f"this truespan reads version {VERSION} of its events, not {event['truespan']!r}")
        if event["event"] not in ("started", "finished"):
            raise UnknownType(event["event"])
        time_ns = _time(event.get("time_ns"))
        self._clock.advance(time_ns)
        build = _started if event["event"] == "started" else _finished
        self._recorder.record(build(event, self._clock.now()))
        if time_ns is None and event.get("time_ns") is not None:
            raise BadField('"time_ns" is not nanoseconds since 1970; the time is not used')
        if event["event"] == "finished" and event.get("outcome") not in list(Outcome):
            raise BadField(f'"outcome" must be one of {", ".join(Outcome)}; taken as unknown')

    def close(self) -> None:
        self._recorder.close()


def _started(event: Event, time_ns: int) -> Started:
    if event.get("kind") not in list(Kind):
        raise BadEvent(f'"kind" must be one of {", ".join(Kind)}')
    return Started(
        identifier(event, "id"),
        event["kind"],
        event.get("name") or "",
        parent_id=None if event.get("parent_id") in (None, "") else identifier(event, "parent_id"),
        time_ns=time_ns,
        input=event.get("input"),
        call_id=event.get("call_id"),
        conversation_id=event.get("conversation_id"),
        target=event.get("target"),
        detached=event.get("detached") is True,
    )


def _finished(event: Event, time_ns: int) -> Finished:
    return Finished(
        identifier(event, "id"),
        event.get("outcome") or "unknown",
        reason=event.get("reason"),
        error_type=event.get("error_type"),
        time_ns=time_ns,
        output=event.get("output"),
        input_tokens=count(event.get("input_tokens")),
        output_tokens=count(event.get("output_tokens")),
    )


def _time(value: object) -> int | None:
    """Also from a string of digits, since JavaScript's numbers cannot hold nanoseconds."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        value = int(value)
    return int(value) if isinstance(value, (int, float)) and _EARLIEST_NS < value < 2**63 else None
