"""Model calls. Each attempt is a step, whatever the model's class."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...conventions import attributes as attr
from ...conventions import requests
from ...conventions.replies import provider_name, unusable_reply
from ...core import settings
from ...core.content import Message, captured_messages
from ...core.guard import Guard
from ...core.outcomes import SUCCESS, Kind
from ...core.steps import Attributes
from ...core.values import field, fields, is_a, text_up_to
from ...runtime import ambient
from ...runtime.scopes import StepScope
from ...runtime.tracker import live
from .agents import AgentCall
from .calls import Call, argument, is_new


class ModelCall(Call):
    _finish_reason: str | None = None

    def __init__(self, model: Any, args: Any, kwargs: Any) -> None:
        attributes = requests.parameters(fields(model))
        attributes[attr.PROVIDER] = provider_name(field(model, "provider"))
        if kwargs.get("response_model"):
            attributes[attr.OUTPUT_TYPE] = "json"
        prompt = _captured_prompt(args, kwargs, attributes) if ambient.keeps_content() else None
        super().__init__(live.start(Kind.MODEL, field(model, "model"), None, attributes, prompt), model)
        # Memory and output converters call models too, and name no agent.
        is_the_loops = isinstance(self.outer, AgentCall) and self.outer.subject is kwargs.get("from_agent")
        self.step.is_side_call = isinstance(self.outer, AgentCall) and not is_the_loops

    def hear(self, event: Any) -> None:
        from crewai.types.usage_metrics import UsageMetrics

        step = self.step
        if event.type == "llm_stream_chunk":
            step.chunk_arrived()
        if event.type != "llm_call_completed":
            return
        if reason := event.finish_reason:
            self._finish_reason = reason
        found = {attr.RESPONSE_ID: event.response_id, attr.FINISH_REASONS: reason and [reason]}
        if usage := UsageMetrics.from_provider_dict(event.usage):
            step.describe(
                {attr.INPUT_TOKENS: usage.prompt_tokens, attr.OUTPUT_TOKENS: usage.completion_tokens}
            )
            found[attr.CACHE_READ_TOKENS] = usage.cached_prompt_tokens
            found[attr.CACHE_WRITE_TOKENS] = usage.cache_creation_tokens
            found[attr.REASONING_TOKENS] = usage.reasoning_tokens
        step.describe({key: value for key, value in found.items() if value})

    def returned(self, reply: Any) -> None:
        calls = _tool_calls(reply) if type(reply) is list else []
        if is_a(reply, str):
            self.step.output_size = len(reply)
        if self.step.keeps_content():
            text = "" if calls or reply is None else text_up_to(reply, settings.current.max_content_bytes * 2)
            self.step.set_reply(Message("assistant", text, calls), self._finish_reason)
        is_empty = reply is None or (type(reply) is str and not reply.strip())
        unusable = unusable_reply(self._finish_reason, has_content=not is_empty)
        self.step.finish(unusable or SUCCESS)


def _tool_calls(calls: Any) -> list[tuple[object, object, object]]:
    from crewai.utilities.agent_utils import extract_tool_call_info

    return [info for call in calls or () if (info := extract_tool_call_info(call))]


def _message(message: Any) -> Message:
    content = message.get("content") or ""
    if isinstance(content, list):  # files and images are left out
        content = "".join(field(part, "text") or "" for part in content)
    return Message(
        message.get("role"), content, _tool_calls(message.get("tool_calls")), message.get("tool_call_id")
    )


@Guard("reading a prompt")
def _captured_prompt(args: Any, kwargs: Any, attributes: Attributes) -> str:
    if tools := argument(args, kwargs, "tools", 1):
        attributes[attr.TOOL_DEFINITIONS] = requests.tool_definitions(tools)
    messages = argument(args, kwargs, "messages")
    if isinstance(messages, str):
        return captured_messages([Message("user", messages)])
    prompt, attributes[attr.SYSTEM_INSTRUCTIONS] = requests.prompt(messages, _message)
    return prompt


@Guard("starting a model call")
def _begin(attempt: Callable[[], Any]) -> StepScope | None:
    """`attempt` is CrewAI's function that calls the model, and its closure has that call's arguments."""
    cells = dict(zip(attempt.__code__.co_freevars, attempt.__closure__ or (), strict=True))
    model, args, kwargs = (cells[name].cell_contents for name in ("instance", "args", "kwargs"))
    return ModelCall(model, args, kwargs) if is_new(model) else None


def attempts(retry: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    def attempt() -> Any:
        scope = _begin(args[0])
        return args[0]() if scope is None else scope.call(args[0], (), {})

    return retry(attempt, *args[1:], **kwargs)


def async_attempts(retry: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    async def attempt() -> Any:
        scope = _begin(args[0])
        return await (args[0]() if scope is None else scope.wait(args[0]))

    return retry(attempt, *args[1:], **kwargs)
