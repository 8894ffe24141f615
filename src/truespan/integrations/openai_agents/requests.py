"""What the SDK asks of a model, as attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai import AsyncAzureOpenAI

from ...kit import attr, context, requests
from . import items
from .calls import SDK, field

# The models of these modules take a name such as `anthropic/claude-sonnet-4`.
_ROUTING_MODELS = ("agents.extensions.models.litellm_model", "agents.extensions.models.any_llm_model")


class Request:
    """`attempt` is the SDK's function that calls the model. Its closure holds that call's arguments."""

    def __init__(self, attempt: Callable[[], Any]) -> None:
        self._cells = dict(zip(attempt.__code__.co_freevars, attempt.__closure__ or (), strict=True))

    def _read(self, name: str) -> Any:
        return self._cells[name].cell_contents if name in self._cells else None

    def model_name(self, agents_model: object) -> str:
        model = self._read("model")
        asked = field(self._read("run_config"), "model") or agents_model
        names = (field(model, "model"), field(model, "model_name"), asked)  # Temporal's model has the second
        return next((name for name in names if name and isinstance(name, str)), type(model).__name__)

    def steering(self) -> object:
        return self._read("turn_steering")

    @SDK.guard
    def attributes(self, name: str) -> dict[str, Any]:
        model_settings, schema = self._read("model_settings"), self._read("output_schema")
        extra = field(model_settings, "extra_args") or {}
        attributes = requests.parameters(lambda name: extra.get(name, field(model_settings, name)))
        if schema is not None and not schema.is_plain_text():
            attributes[attr.OUTPUT_TYPE] = "json"
        if context.keeps_content():
            if system := self._read("filtered").instructions:
                attributes[attr.SYSTEM_INSTRUCTIONS] = requests.instructions([system])
            if definitions := [*_definitions(self._read("all_tools"), self._read("handoffs"))]:
                attributes[attr.TOOL_DEFINITIONS] = requests.captured_list(definitions)
        return attributes | _provider(self._read("model"), name)

    @SDK.guard
    def messages(self) -> str | None:
        if not context.keeps_content():
            return None
        return requests.captured_messages(items.for_capture(reversed(self._read("filtered").input)))


def _provider(model: object, name: str) -> dict[str, Any]:
    if isinstance(model, (OpenAIResponsesModel, OpenAIChatCompletionsModel)):
        client = field(model, "_client")
        url = field(client, "base_url")
        return {
            attr.PROVIDER: requests.provider_name(
                "azure" if isinstance(client, AsyncAzureOpenAI) else "openai"
            ),
            attr.SERVER_ADDRESS: field(url, "host") or None,
            attr.SERVER_PORT: field(url, "port") or (443 if field(url, "scheme") == "https" else None),
        }
    if "/" in name and any(cls.__module__ in _ROUTING_MODELS for cls in type(model).__mro__):
        return {attr.PROVIDER: requests.provider_name(name.partition("/")[0])}
    return {}


def _definitions(tools: Any, handoffs: Any) -> Iterator[dict[str, Any]]:
    for tool in tools:
        schema = field(tool, "params_json_schema")
        sort = tool.name if schema is None else "function"
        yield {
            "type": sort,
            "name": tool.name,
            "description": field(tool, "description"),
            "parameters": schema,
        }
    for each in handoffs:
        named = {"type": "function", "name": each.tool_name}
        yield {**named, "description": each.tool_description, "parameters": each.input_json_schema}
