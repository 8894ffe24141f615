"""Model calls. Each attempt is a step, whatever the model's class."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import chain
from typing import Any

from opentelemetry import context as otel_context

from ...conventions import attributes as attr
from ...core import settings
from ...core.content import Message, captured_messages
from ...core.outcomes import SUCCESS, Kind, Outcome, Verdict, failure, verdict_for
from ...core.values import field
from ...runtime import ambient
from ...runtime.tracker import live
from . import items, tools
from .runs import Run
from .scopes import Scope, current, finish_now, guarded, verdict_of, within

_OPENAI_CLASSES = {"OpenAIResponsesModel", "OpenAIChatCompletionsModel"}
_FAILED_EVENTS = {"response.failed", "response.incomplete", "response.error", "error"}


def model_chosen(model: object, agent: object, run_config: object) -> None:
    if isinstance(run := current.get(), Run):
        names = (field(model, "model"), field(run_config, "model") or field(agent, "model"))
        name = next((name for name in names if name and isinstance(name, str)), type(model).__name__)
        is_openai = any(cls.__name__ in _OPENAI_CLASSES for cls in type(model).__mro__)
        run.model = (name, "openai" if is_openai else None)


def prompt_made(prompt: Any, **_: object) -> None:
    if isinstance(run := current.get(), Run):
        run.prompt = None
        if settings.current.capture_content:
            system = [Message("system", prompt.instructions)] if prompt.instructions else []
            run.prompt = captured_messages(chain(items.for_capture(reversed(prompt.input)), system))


class ModelCall(Scope):
    def __init__(self, run: Run) -> None:
        run.failed_outputs.clear()  # the model has its chance to recover
        name, provider = run.model
        self.step = live.start(
            Kind.MODEL, name or "unknown", run.agent, {attr.PROVIDER: provider}, run.prompt
        )

    def returned(self, response: Any) -> None:
        self.answered(response, SUCCESS)

    def answered(self, response: object, verdict: Verdict) -> None:
        attributes, usage = self.step.end_attributes, field(response, "usage")
        attributes[attr.RESPONSE_MODEL] = field(response, "model") or None
        # The SDK counts zero where a model reports nothing.
        if field(usage, "input_tokens") or field(usage, "output_tokens"):
            details = field(usage, "input_tokens_details")
            attributes[attr.INPUT_TOKENS] = field(usage, "input_tokens")
            attributes[attr.OUTPUT_TOKENS] = field(usage, "output_tokens")
            attributes[attr.CACHE_READ_TOKENS] = field(details, "cached_tokens") or None
            attributes[attr.CACHE_WRITE_TOKENS] = field(details, "cache_write_tokens") or None
        if output := field(response, "output"):
            text = "".join(map(items.text, output))
            self.step.output_size = len(text)
            if settings.current.capture_content:
                calls = [call for message in items.for_capture(output) for call in message.tool_calls]
                self.step.output = captured_messages([Message("assistant", text, calls)])
        self.finish(verdict)
        tools.infer_hosted_failures(output or ())

    def raised(self, error: BaseException) -> None:
        # The SDK marks the task that it cancels for a model's timeout.
        task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
        if (timeout := field(task, "_openai_agents_model_timeout_error")) is not None:
            finish_now(self.step, verdict_for(Outcome.CANCELLED, timeout))
        else:
            self.finish(verdict_of(error))


class ModelStream(ModelCall):
    """A model's stream, with its span current while the model runs and never while its reader does."""

    def __init__(self, run: Run, stream: AsyncIterator[Any]) -> None:
        super().__init__(run)
        self._stream = stream
        self._context = ambient.context_inside(self.step)
        # The response in the stream's last event, and what that event said of it.
        self._last: tuple[object, Verdict] | None = None

    def __aiter__(self) -> ModelStream:
        return self

    async def __anext__(self) -> Any:
        try:
            event = await self._inside(self._stream.__anext__)
        except StopAsyncIteration:
            self.end(None, None)
            raise
        except BaseException as error:
            self.end(None, error)
            raise
        guarded(self._hear, event)
        return event

    async def aclose(self) -> None:
        try:
            if callable(
                close := getattr(self._stream, "aclose", None) or getattr(self._stream, "close", None)
            ):
                await self._inside(close)
        finally:
            if self.step.verdict is None:
                self.end(None, None if self._last else asyncio.CancelledError())

    async def _inside(self, function: Callable[[], Any]) -> Any:
        token = otel_context.attach(self._context)
        try:
            result = function()
            return await result if inspect.isawaitable(result) else result
        finally:
            self._context = otel_context.get_current()
            ambient.restore(token)

    def _hear(self, event: object) -> None:
        kind = field(event, "type")
        if kind == "response.completed":
            self._last = field(event, "response"), SUCCESS
        elif kind in _FAILED_EVENTS:
            response = field(event, "response")
            cause = field(response, "error") or field(field(response, "incomplete_details"), "reason")
            cause = cause or field(event, "message") or field(event, "error") or kind
            self._last = response, failure(cause, kind)

    def returned(self, _: object) -> None:
        last, self._last = self._last, None
        self.answered(*last or (None, failure("the stream ended before its response", "response.incomplete")))


def trace_attempts(options: dict[str, Any]) -> None:
    """Wrap the function that the SDK's retry loop calls for each attempt."""
    run = current.get()
    if not isinstance(run, Run):
        return
    if "get_stream" in options:
        get_stream = options["get_stream"]
        options["get_stream"] = lambda: _traced_stream(run, get_stream)
    else:
        get_response = options["get_response"]
        options["get_response"] = lambda: _traced_response(run, get_response)


async def _traced_response(run: Run, get_response: Callable[[], Awaitable[Any]]) -> Any:
    return await within(guarded(ModelCall, run), get_response)


def _traced_stream(run: Run, get_stream: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
    try:
        stream = get_stream()
    except Exception as error:
        # The SDK skips the attempt itself once a guardrail has tripped.
        if type(error).__name__ != "_StreamAttemptSkipped" and (call := guarded(ModelCall, run)):
            call.end(None, error)
        raise
    return guarded(ModelStream, run, stream) or stream
