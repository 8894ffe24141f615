"""AG-UI. A stream holds one run at a time, and a tool's result does not say whether the tool worked."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ..conventions import attributes as attr
from ..core.error_types import TOOL_ERROR
from ..core.outcomes import INTERRUPTED, SUCCESS, UNKNOWN, ForcedEnd, Kind, Verdict, failure, lost
from ..core.results import verdict_of_result
from ..core.steps import Attributes
from ..files.span_forms import time_ns_of
from ..runtime.step import TrackedStep
from .reader import Event, Reader, Recent, UnknownType, count, identifier
from .timing import StreamTracker

_TYPE = re.compile(r"[A-Z]+(?:_[A-Z]+)+|RAW|CUSTOM")
_SAYS_NOTHING = re.compile(
    r"(?:(?:THINKING_)?TEXT_MESSAGE|REASONING(?:_MESSAGE)?|THINKING)_(?:START|CONTENT|END|CHUNK)"
    r"|(?:STATE|ACTIVITY)_(?:SNAPSHOT|DELTA)|STEP_(?:STARTED|FINISHED)|RAW"
)
_SNAKE = re.compile(r"_([a-z])")
_OUTCOMES = {"success": SUCCESS, "interrupt": INTERRUPTED, "suspended": INTERRUPTED, "cancelled": INTERRUPTED}
_USAGE = {
    attr.INPUT_TOKENS: "inputTokens",
    attr.OUTPUT_TOKENS: "outputTokens",
    attr.CACHE_READ_TOKENS: "cachedInputTokens",
    attr.CACHE_WRITE_TOKENS: "cacheWriteInputTokens",
    attr.REASONING_TOKENS: "reasoningTokens",
}
# The protocol names no run, and a run's id would give each its own series in the metrics.
_RUN_NAME = "agent"
_MAX_ARGUMENT_PIECES = 100_000


@dataclass(slots=True)
class _Call:
    step: TrackedStep
    arguments: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Result:
    """A result that waits for a later event to say that it was a failure."""

    step: TrackedStep
    message_id: object
    content: object
    time_ns: int


class AgUiReader(Reader):
    def __init__(self, tracker: StreamTracker) -> None:
        super().__init__(tracker)
        self._run: TrackedStep | None = None
        self._run_id: object = None
        self._has_paused = False
        self._subagents: dict[str, TrackedStep] = {}
        self._calls: dict[str, _Call] = {}
        self._last_call_id: str | None = None
        self._results: dict[str, _Result] = {}
        # A call that was paused for approval gets its result in a later run, which does not name the tool.
        self._tool_names: Recent[str, str] = Recent()
        self._handlers: dict[str, Callable[[Event], None]] = {
            "RUN_STARTED": self._run_started,
            "RUN_FINISHED": self._run_ended,
            "RUN_ERROR": self._run_ended,
            "SUBAGENT_STARTED": self._subagent_started,
            "SUBAGENT_FINISHED": self._subagent_ended,
            "SUBAGENT_ERROR": self._subagent_ended,
            "TOOL_CALL_START": self._call_continued,
            "TOOL_CALL_CHUNK": self._call_continued,
            "TOOL_CALL_ARGS": self._call_continued,
            "TOOL_CALL_END": self._call_continued,
            "TOOL_CALL_RESULT": self._result,
            "REASONING_ENCRYPTED_VALUE": self._pydantic_ai_outcome,
            "MESSAGES_SNAPSHOT": self._snapshot,
            "CUSTOM": self._custom,
        }

    @staticmethod
    def recognises(event: Event) -> bool:
        return isinstance(kind := event.get("type"), str) and _TYPE.fullmatch(kind) is not None

    def read(self, event: Event) -> None:
        kind = event["type"]
        handler = self._handlers.get(kind)
        if handler is None and not _SAYS_NOTHING.fullmatch(kind):
            raise UnknownType(kind)
        # A recording's results can wait for a snapshot at the run's end. Live ones must be exported now.
        if (
            self._results
            and self._clock.is_live()
            and handler not in (self._pydantic_ai_outcome, self._snapshot)
        ):
            self._end_results()
        self._clock.advance(time_ns_of(event.get("timestamp")) or None)
        if handler is not None:
            handler(_camel_case(event))

    def close(self) -> None:
        self._end_run(lost(ForcedEnd.STREAM_ENDED))

    def _run_started(self, event: Event) -> None:
        if (
            self._run is not None
            and self._run_id == event.get("runId")
            and not (self._calls or self._subagents)
        ):
            return  # a repeat of the start
        self.close()
        self._owner(event)

    def _owner(self, event: Event, key: str = "subagentRunId") -> TrackedStep:
        """The sub-agent or the run that an event belongs to. The run's start may have been missed."""
        if self._run is None:
            self._run_id = event.get("runId")
            attributes = {
                attr.CONVERSATION_ID: event.get("threadId"),
                attr.INFERRED: event["type"] != "RUN_STARTED" or None,
            }
            self._run = self._tracker.start(None, self._tracker.run_name or _RUN_NAME, None, attributes)
        return self._subagents.get(str(event.get(key)), self._run)

    def _run_ended(self, event: Event) -> None:
        # Some producers follow an error with a finish, which is no second run.
        if self._run is not None or event["type"] == "RUN_ERROR":
            run = self._owner(event)
            run.describe(_usage(event.get("usage")))
            run.set_output(event.get("result"))
            verdict, outcome = _verdict(event), event.get("outcome")
            pending = _camel_case(outcome).get("pendingToolCallIds") if isinstance(outcome, dict) else None
            for call_id in map(str, pending if isinstance(pending, list) else ()):
                if call_id in self._calls and call_id not in self._results:
                    _keep_arguments(self._calls[call_id])
                    self._calls[call_id].step.finish(INTERRUPTED)
            self._end_run(INTERRUPTED if self._has_paused and verdict is SUCCESS else verdict)

    def _custom(self, event: Event) -> None:
        """ag-ui-langgraph reports a pause so, and then finishes the run with no outcome."""
        if event.get("name") == "on_interrupt" and self._run is not None:
            self._has_paused = True

    def _end_run(self, verdict: Verdict) -> None:
        self._end_results()
        for call in self._calls.values():
            _keep_arguments(call)
        if self._run is not None:
            self._tracker.finish_last(self._run, verdict)
        self._run = self._last_call_id = None
        self._has_paused = False
        self._calls.clear()
        self._subagents.clear()

    def _subagent_started(self, event: Event) -> None:
        subagent_id, name = identifier(event, "subagentRunId"), event.get("name") or "unknown"
        if subagent_id in self._subagents and self._subagents[subagent_id].verdict is None:
            return
        parent = self._owner(event, "parentSubagentRunId")
        if carrier := self._calls.get(str(event.get("parentToolCallId"))):
            parent = carrier.step
        attributes = {attr.INFERRED: event["type"] != "SUBAGENT_STARTED" or None}
        self._subagents[subagent_id] = self._tracker.start(
            Kind.DELEGATION, name, parent, attributes, event.get("description")
        )

    def _subagent_ended(self, event: Event) -> None:
        subagent_id = identifier(event, "subagentRunId")
        if subagent_id not in self._subagents:
            self._subagent_started(event)
        step = self._subagents[subagent_id]
        for inner in list(step.open_descendants()):
            if (call_id := inner.attribute(attr.CALL_ID)) in self._results:
                self._end_result(call_id)
        step.set_output(event.get("result"))
        self._tracker.finish_last(step, _verdict(event))

    def _call_continued(self, event: Event) -> None:
        is_chunk = event["type"] == "TOOL_CALL_CHUNK"
        continues = is_chunk and event.get("toolCallId") is None and self._last_call_id
        call_id = self._last_call_id = continues or identifier(event, "toolCallId")
        call = self._calls.get(call_id)
        if event["type"] == "TOOL_CALL_START" and call_id in self._results:
            self._end_result(call_id)  # some models use one id for all their calls
        if call is None or (event["type"] == "TOOL_CALL_START" and call.step.verdict is not None):
            call = self._start_call(call_id, event)
        delta = event.get("delta")
        if isinstance(delta, str) and len(call.arguments) < _MAX_ARGUMENT_PIECES:
            call.arguments.append(delta)
        if event["type"] == "TOOL_CALL_END":
            _keep_arguments(call)

    def _start_call(self, call_id: str, event: Event) -> _Call:
        name = event.get("toolCallName")
        attributes = {attr.CALL_ID: call_id, attr.INFERRED: name is None or None}
        step = self._tracker.start(
            Kind.TOOL, name or self._tool_names.get(call_id, "unknown"), self._owner(event), attributes
        )
        self._tool_names.add(call_id, step.name)
        call = self._calls[call_id] = _Call(step)
        return call

    def _result(self, event: Event) -> None:
        call_id, content = identifier(event, "toolCallId"), event.get("content")
        call = self._calls.get(call_id) or self._start_call(call_id, event)
        _keep_arguments(call)
        call.step.set_output(content)
        if self._clock.is_estimate():
            call.step.describe({attr.ESTIMATED_TIME: True})
        self._results.setdefault(
            call_id, _Result(call.step, event.get("messageId"), content, self._clock.now())
        )

    def _pydantic_ai_outcome(self, event: Event) -> None:
        """pydantic-ai puts a result's outcome here as plain JSON. Other producers' values are opaque."""
        try:
            outcome = json.loads(event["encryptedValue"])["pydantic_ai"]["outcome"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return
        for call_id, result in reversed(self._results.items()):
            if result.message_id == event.get("entityId"):
                if outcome in ("failed", "retried", "denied"):
                    self._end_result(call_id, failure(result.content, TOOL_ERROR))
                elif outcome == "interrupted":
                    self._end_result(call_id, INTERRUPTED)
                return

    def _snapshot(self, event: Event) -> None:
        messages = event.get("messages")
        for message in reversed(messages) if isinstance(messages, list) else ():
            if isinstance(message, dict) and message.get("error") and message.get("role") == "tool":
                call_id, error = str(_camel_case(message).get("toolCallId")), message["error"]
                # ag-ui-langgraph only flags the message, whose text is then the reason.
                verdict = failure(message.get("content") if error in ("error", True) else error, TOOL_ERROR)
                if call_id in self._results:
                    self._end_result(call_id, verdict)
                elif call := self._calls.get(call_id):
                    call.step.finish(verdict)

    def _end_results(self) -> None:
        for call_id in list(self._results):
            self._end_result(call_id)

    def _end_result(self, call_id: str, verdict: Verdict | None = None) -> None:
        result = self._results.pop(call_id)
        if verdict is None:
            # The constant `SUCCESS` means that nothing was found. A success from `classify` is a new object.
            verdict = verdict_of_result(result.step.name, result.content)
            verdict = UNKNOWN if verdict is SUCCESS else verdict
        result.step.finish(verdict, result.time_ns)


def _verdict(event: Event) -> Verdict:
    if event["type"].endswith("_ERROR"):
        return failure(event.get("message"), event.get("code"))
    outcome = event.get("outcome")
    if outcome is None:
        return SUCCESS
    return _OUTCOMES.get(str(outcome.get("type") if isinstance(outcome, dict) else outcome), UNKNOWN)


def _keep_arguments(call: _Call) -> None:
    """A call's arguments arrive in pieces, after its start."""
    if call.arguments and call.step.verdict is None:
        call.step.set_input("".join(call.arguments))
    call.arguments.clear()


def _usage(entries: object) -> Attributes:
    models = (
        [_camel_case(each) for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []
    )
    return {name: sum(count(each.get(key)) or 0 for each in models) or None for name, key in _USAGE.items()}


def _camel_case(event: Event) -> Event:
    """The Python SDK's events have snake-case keys unless they are dumped by alias."""
    return {_SNAKE.sub(lambda m: m[1].upper(), key) if "_" in key else key: v for key, v in event.items()}
