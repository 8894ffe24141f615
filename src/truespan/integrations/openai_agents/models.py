"""Model calls. Each attempt is a step, whatever the model's class."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from agents import ModelBehaviorError

from ...kit import INTERRUPTED, SUCCESS, Kind, Outcome, Reply, Verdict, attr, cancelled, failure, values
from . import items, tools
from .calls import SDK, SdkCall, current, field, verdict_of
from .requests import Request
from .runs import Run, current_run

_FAILED_EVENTS = {"response.failed", "response.incomplete", "response.error", "error"}


class ModelCall(SdkCall):
    span_types = ("generation", "response")

    def __init__(self, run: Run, attempt: Callable[[], Any]) -> None:
        self._run, self._reply = run, Reply()
        run.failed_calls.clear()  # the model has its chance to recover
        request = Request(attempt)
        name, self._steering = request.model_name(run.model_name), request.steering()
        super().__init__(run.start(Kind.MODEL, name, request.attributes(name) or {}, request.messages()))

    @SDK.guard
    def read(self, raw: object) -> None:
        """Take what there is from a response of either API or of the SDK, or from a completion's chunk."""
        reply = self._reply
        model = reply.attributes.get(attr.RESPONSE_MODEL)
        reply.read(raw)
        if model:  # the response that the SDK makes of chunks names the model that was asked for
            reply.attributes[attr.RESPONSE_MODEL] = model
        for choice in (field(raw, "choices") or ())[:1]:
            message = field(choice, "message") or field(choice, "delta")
            reply.has_other_content |= bool(field(message, "content") or field(message, "tool_calls"))
        if output := field(raw, "output"):
            reply.text, reply.tool_calls = "".join(map(items.text, output)), items.tool_calls(output)
            reply.parts = [*items.reasoning(output)]
            # The SDK makes a refusal up for a reply that was filtered.
            if not (reply.finish_reason or "").startswith("content_filter"):
                reply.refusal = items.refusal(output[-1]) or reply.refusal
            if reply.finish_reason is None and field(raw, "status") == "completed":
                reply.finish_reason = "tool_calls" if reply.tool_calls else "stop"

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        return self._reply.unusable() if error is None else self._verdict_of(error)

    def returned(self, response: Any) -> None:
        self.answered(response, SUCCESS)

    def answered(self, response: object, verdict: Verdict) -> None:
        self.read(response)
        self._tell_run(self.step.replied(self._reply, verdict))
        tools.infer_hosted_calls(self._run, field(response, "output") or ())

    def raised(self, error: BaseException) -> None:
        reply, verdict = self._reply, self._verdict_of(error)
        reply.count(field(error, "_terminal_usage"))
        self.step.describe(
            {**reply.attributes, attr.FINISH_REASONS: reply.finish_reason and [reply.finish_reason]}
        )
        self._tell_run(verdict)
        if verdict.exception is not error and verdict.outcome is Outcome.CANCELLED:
            self.step.finish_now(verdict)  # a timeout, which the run's end must not explain away
        else:
            self.step.finish(verdict)

    def _tell_run(self, verdict: Verdict) -> None:
        self._run.no_answer = verdict._replace(exception=None) if verdict.failed else None

    def _verdict_of(self, error: BaseException) -> Verdict:
        if isinstance(error, asyncio.CancelledError) or _is_skipped(error):
            # The SDK marks the task that it cancels for a model's timeout.
            if (timeout := field(asyncio.current_task(), "_openai_agents_model_timeout_error")) is not None:
                return cancelled(timeout)
            # `RunInputQueue.steer` drops the request, and sends another with the new input.
            if (signal := field(field(self._steering, "_attempt"), "signal")) is not None and signal.done():
                return INTERRUPTED
        return (self._reply.unusable() if isinstance(error, ModelBehaviorError) else None) or verdict_of(
            error
        )


def _is_skipped(error: BaseException) -> bool:
    """Whether the SDK itself dropped the attempt, for a guardrail that tripped or for new input."""
    return values.is_class(error, "agents", "_StreamAttemptSkipped", "_ModelSteered")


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

    @SDK.guard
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

    def predicted_verdict(self, span_data: Any, error: BaseException | None) -> Verdict | None:
        if self._last is None or not isinstance(error, GeneratorExit | None):
            return super().predicted_verdict(span_data, error)
        self.read(self._last[0])
        return self._reply.unusable() or self._last[1]

    def returned(self, _: object) -> None:
        last, self._last = self._last, None
        self.answered(*last or (None, failure("the stream ended before its response", "response.incomplete")))


def trace_attempts(_: object, _args: object, options: dict[str, Any]) -> None:
    """Wrap the function that the SDK's retry loop calls for each attempt."""
    if (run := current_run()) is not None:
        key, traced = ("get_stream", _stream) if "get_stream" in options else ("get_response", _response)
        options[key] = partial(traced, run, options[key])


async def _response(run: Run, attempt: Callable[[], Any]) -> Any:
    call = SDK.guard(ModelCall)(run, attempt)
    return await (attempt() if call is None else call.wait(attempt))


def _stream(run: Run, attempt: Callable[[], Any]) -> Any:
    try:
        stream = attempt()
    except Exception as error:
        if not _is_skipped(error):
            with SDK.guard:
                ModelCall(run, attempt).raised(error)
        raise
    if (call := SDK.guard(ModelStream)(run, attempt)) is None:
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
        self._chunks, self._read = chunks, call.read

    def __aiter__(self) -> _Chunks:
        self._chunks = aiter(self._chunks)
        return self

    async def __anext__(self) -> Any:
        self._read(chunk := await anext(self._chunks))
        return chunk
