"""Model calls. Each attempt is a step, whatever the model's class."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from agents import ModelBehaviorError

from ...conventions import attributes as attr
from ...conventions.replies import unusable_reply
from ...core.content import Message
from ...core.guard import Guard
from ...core.outcomes import SUCCESS, Kind, Outcome, Verdict, failure, verdict_for
from ...core.values import field
from . import items, tools
from .calls import SdkCall, current, verdict_of
from .requests import Request
from .runs import Run, current_run

_FAILED_EVENTS = {"response.failed", "response.incomplete", "response.error", "error"}
# What the SDK puts where Chat Completions has no id.
_FAKE_ID = "__fake_id__"

_starting = Guard("starting a model call")
_reading = Guard("reading a model's reply")


class ModelCall(SdkCall):
    span_types = ("generation", "response")
    # What the provider said of its reply, before the SDK dropped that or raised for it.
    finish_reason: str | None = None
    _has_content = False
    _refusal = ""

    def __init__(self, run: Run, attempt: Callable[[], Any]) -> None:
        self._run = run
        run.failed_calls.clear()  # the model has its chance to recover
        request = Request(attempt)
        name = request.model_name(run.model_name)
        super().__init__(run.start(Kind.MODEL, name, request.attributes(name) or {}, request.messages()))

    def read(self, reply: object) -> None:
        """Take what there is from a response of either API or of the SDK, or from a completion's chunk."""
        found = {
            attr.RESPONSE_ID: field(reply, "id") or field(reply, "response_id"),
            attr.RESPONSE_MODEL: field(reply, "model"),
        }
        for key, value in found.items():
            if isinstance(value, str) and value not in ("", _FAKE_ID) and self.step.attribute(key) is None:
                self.step.describe({key: value})
        for choice in (field(reply, "choices") or ())[:1]:
            message = field(choice, "message") or field(choice, "delta")
            self._has_content |= bool(field(message, "content") or field(message, "tool_calls"))
            self._refusal += field(message, "refusal") or ""
            self.finish_reason = field(choice, "finish_reason") or self.finish_reason
        output = field(reply, "output") or ()
        if output:
            asks = any(field(item, "call_id") for item in output)
            self._has_content = asks or any(items.text(item) and not items.refusal(item) for item in output)
            # The SDK makes a refusal up for a reply that was filtered.
            if not asks and not (self.finish_reason or "").startswith("content_filter"):
                self._refusal = items.refusal(output[-1]) or self._refusal
            if self.finish_reason is None and field(reply, "status") == "completed":
                self.finish_reason = "tool_calls" if asks else "stop"
        self.finish_reason = field(field(reply, "incomplete_details"), "reason") or self.finish_reason

    def _unusable(self) -> Verdict | None:
        reason = self.finish_reason and self.finish_reason.partition(":")[0]
        refusal = None if reason == "tool_calls" else self._refusal
        return unusable_reply(reason, has_content=self._has_content, refusal=refusal)

    def foreseen(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        return self._unusable() if error is None else self._verdict_of(error)

    def returned(self, response: Any) -> None:
        self.answered(response, SUCCESS)

    def answered(self, response: object, verdict: Verdict) -> None:
        self.read(response)
        self._count(field(response, "usage"))
        if output := field(response, "output"):
            text = "".join(map(items.text, output))
            self.step.output_size = len(text)
            if self.step.keeps_content():
                calls = [call for message in items.for_capture(output) for call in message.tool_calls]
                reply = Message("assistant", text, calls, parts=[*items.reasoning(output)])
                self.step.set_reply(reply, self.finish_reason or ("tool_calls" if calls else None))
        self.finish(self._unusable() or verdict)
        tools.infer_hosted_calls(self._run, output or ())

    def raised(self, error: BaseException) -> None:
        self._count(field(error, "_terminal_usage"))
        verdict = self._verdict_of(error)
        self.finish(verdict)
        if verdict.exception is not error and verdict.outcome is Outcome.CANCELLED:
            self.step.finish_now(verdict)  # a timeout, which the run's end must not explain away

    def _verdict_of(self, error: BaseException) -> Verdict:
        # The SDK marks the task that it cancels for a model's timeout.
        task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
        if (timeout := field(task, "_openai_agents_model_timeout_error")) is not None:
            return verdict_for(Outcome.CANCELLED, timeout)
        return (self._unusable() if isinstance(error, ModelBehaviorError) else None) or verdict_of(error)

    def finish(self, verdict: Verdict) -> None:
        self.step.describe({attr.FINISH_REASONS: [self.finish_reason] if self.finish_reason else None})
        self._run.no_answer = verdict._replace(exception=None) if verdict.failed else None
        super().finish(verdict)

    def _count(self, usage: object) -> None:
        # The SDK counts zero where a model reports nothing.
        if field(usage, "input_tokens") or field(usage, "output_tokens"):
            read, written = field(usage, "input_tokens_details"), field(usage, "output_tokens_details")
            self.step.describe(
                {
                    attr.INPUT_TOKENS: field(usage, "input_tokens"),
                    attr.OUTPUT_TOKENS: field(usage, "output_tokens"),
                    attr.CACHE_READ_TOKENS: field(read, "cached_tokens") or None,
                    attr.CACHE_WRITE_TOKENS: field(read, "cache_write_tokens") or None,
                    attr.REASONING_TOKENS: field(written, "reasoning_tokens") or None,
                }
            )


class ModelStream(ModelCall):
    """A model may return any async iterator, and the SDK closes it itself, so this is no generator."""

    stream: AsyncIterator[Any]
    _is_reading = False
    # The response in the stream's last event, and what that event said of it.
    _last: tuple[object, Verdict] | None = None

    def __init__(self, run: Run, attempt: Callable[[], Any]) -> None:
        super().__init__(run, attempt)
        self.step.describe({f"{attr.REQUEST_PREFIX}stream": True})

    def __aiter__(self) -> ModelStream:
        return self

    async def __anext__(self) -> Any:
        self.resume()
        self._is_reading = True
        try:
            event = await self.stream.__anext__()
        except BaseException as error:
            self.end(None, None if isinstance(error, StopAsyncIteration) else error)
            raise
        finally:
            self._is_reading = False
            self.suspend()
        self.yielded(event)
        return event

    async def aclose(self) -> None:
        if self._is_reading:  # in another task, which will end the step
            return await self._close()
        self.resume()
        try:
            await self._close()
        finally:
            self.end(None, None if self._last else asyncio.CancelledError())
            self.suspend()

    async def _close(self) -> None:
        close = getattr(self.stream, "aclose", None) or getattr(self.stream, "close", None)
        if callable(close) and inspect.isawaitable(closing := close()):
            await closing

    @_reading
    def yielded(self, item: Any) -> None:
        self.step.chunk_arrived()
        kind, response = field(item, "type"), field(item, "response")
        if kind == "response.completed":
            self._last = response, SUCCESS
        elif kind in _FAILED_EVENTS:
            cause = field(response, "error") or field(field(response, "incomplete_details"), "reason")
            self._last = (
                response,
                failure(cause or field(item, "message") or field(item, "error") or kind, kind),
            )

    def foreseen(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        if self._last is None or not isinstance(error, GeneratorExit | None):
            return super().foreseen(span_data, error)
        self.read(self._last[0])
        return self._unusable() or self._last[1]

    def returned(self, _: object) -> None:
        last, self._last = self._last, None
        self.answered(*last or (None, failure("the stream ended before its response", "response.incomplete")))


def trace_attempts(_: object, _args: object, options: dict[str, Any]) -> None:
    """Wrap the function that the SDK's retry loop calls for each attempt."""
    if (run := current_run()) is not None:
        key, traced = ("get_stream", _stream) if "get_stream" in options else ("get_response", _response)
        options[key] = partial(traced, run, options[key])


async def _response(run: Run, attempt: Callable[[], Any]) -> Any:
    call = _starting(ModelCall)(run, attempt)
    return await (attempt() if call is None else call.wait(attempt))


def _stream(run: Run, attempt: Callable[[], Any]) -> Any:
    try:
        stream = attempt()
    except Exception as error:
        # The SDK skips the attempt itself once a guardrail has tripped.
        if type(error).__name__ != "_StreamAttemptSkipped":
            with _starting:
                ModelCall(run, attempt).raised(error)
        raise
    if (call := _starting(ModelStream)(run, attempt)) is None:
        return stream
    call.stream = stream
    return call


def reply_fetched(reply: object, *_: object) -> None:
    if isinstance(call := current.get(), ModelCall):
        call.read(reply)


def reply_refused(_: object, args: Any, _kwargs: object) -> None:
    reply_fetched(args[1])


def reading_chunks(function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """The SDK only iterates over the chunks here. Its caller closes them."""
    if isinstance(call := current.get(), ModelCall) and len(args) > 1:
        args = (args[0], _Chunks(args[1], call), *args[2:])
    return function(*args, **kwargs)


class _Chunks:
    def __init__(self, chunks: Any, call: ModelCall) -> None:
        self._chunks, self._read = chunks, _reading(call.read)

    def __aiter__(self) -> _Chunks:
        self._chunks = aiter(self._chunks)
        return self

    async def __anext__(self) -> Any:
        self._read(chunk := await anext(self._chunks))
        return chunk
