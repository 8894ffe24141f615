"""tinyagents' `ProgressEvent`. Its runs may interleave, and any event may have been dropped."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..conventions import attributes as attr
from ..core.error_types import TOOL_ERROR
from ..core.outcomes import SUCCESS, UNKNOWN, ForcedEnd, Kind, Verdict, failure, lost
from ..runtime.step import TrackedStep
from .reader import MAX_OPEN_RUNS, Event, Reader, Recent, UnknownType, count, identifier
from .timing import StreamTracker

_USAGE = {
    attr.INPUT_TOKENS: "input_tokens",
    attr.OUTPUT_TOKENS: "output_tokens",
    attr.CACHE_READ_TOKENS: "cache_read_tokens",
    attr.CACHE_WRITE_TOKENS: "cache_creation_tokens",
}


@dataclass(slots=True)
class _Run:
    step: TrackedStep
    calls: dict[str, TrackedStep] = field(default_factory=dict)
    # When the model last spoke, which it does only once the calls before are over.
    spoke_ns: int = 0


class ProgressReader(Reader):
    def __init__(self, tracker: StreamTracker) -> None:
        super().__init__(tracker)
        self._open: dict[str, _Run] = {}
        self._ended: Recent[str, _Run] = Recent()

    @staticmethod
    def recognises(event: Event) -> bool:
        return isinstance(event.get("kind"), str) and "run" in event

    def read(self, event: Event) -> None:
        kind = event["kind"]
        if kind not in ("started", "tool_call", "tool_call_finished", "token", "finished", "error"):
            raise UnknownType(kind)
        self._clock.advance()
        run_id = identifier(event, "run")
        run = self._open.get(run_id) or (kind != "started" and self._ended.get(run_id))
        run = run or self._start_run(run_id, event)
        if kind == "token":
            run.spoke_ns = self._clock.now()
        elif kind == "tool_call":
            call = run.calls.get(identifier(event, "call"))
            if call is None or call.verdict is not None:
                self._start_call(run, event)
        elif kind == "tool_call_finished":
            self._finish_call(run, event)
        elif kind == "error":
            self._finish_run(run_id, failure(event.get("message")))
        elif kind == "finished":
            if isinstance(usage := event.get("usage"), dict):
                run.step.describe({name: count(usage.get(key)) for name, key in _USAGE.items()})
            self._finish_run(run_id, SUCCESS)

    def close(self) -> None:
        for run_id in list(self._open):
            self._finish_run(run_id, lost(ForcedEnd.STREAM_ENDED))

    def _start_run(self, run_id: str, event: Event) -> _Run:
        if len(self._open) >= MAX_OPEN_RUNS:
            self._finish_run(next(iter(self._open)), lost(ForcedEnd.MAX_AGE))
        attributes = {
            attr.CONVERSATION_ID: event.get("thread"),
            attr.INFERRED: event["kind"] != "started" or None,
        }
        name = event.get("agent") or self._tracker.run_name or "unknown"
        run = self._open[run_id] = _Run(self._tracker.start(None, name, None, attributes))
        return run

    def _finish_run(self, run_id: str, verdict: Verdict) -> None:
        run = self._open.pop(run_id, None)
        if run is None:
            return
        for call in list(run.step.children):
            # A call that was over when the model spoke again must not inherit the run's failure.
            if call.start_ns < run.spoke_ns and not verdict.forced:
                call.finish(lost(ForcedEnd.PARENT_ENDED), run.spoke_ns)
        self._tracker.finish_last(run.step, verdict)
        run.calls = {key: call for key, call in run.calls.items() if call.awaits_result}
        self._ended.add(run_id, run)

    def _start_call(self, run: _Run, event: Event) -> TrackedStep:
        call_id = identifier(event, "call")
        attributes = {attr.CALL_ID: call_id, attr.INFERRED: event["kind"] != "tool_call" or None}
        call = run.calls[call_id] = self._tracker.start(
            Kind.TOOL, event.get("tool") or "unknown", run.step, attributes
        )
        return call

    def _finish_call(self, run: _Run, event: Event) -> None:
        call = run.calls.get(identifier(event, "call"))
        if call is None and run.step.verdict is not None:
            return
        call = call or self._start_call(run, event)
        # tinyagents sends an empty output when it has not captured one.
        output, success = event.get("output") or None, event.get("success")
        if success is True:
            call.returned(output)
        else:
            call.set_output(output)
            call.finish(failure(output, TOOL_ERROR) if success is False else UNKNOWN)
