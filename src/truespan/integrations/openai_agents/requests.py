"""What the SDK asks of a model, as attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai import AsyncAzureOpenAI

from ...conventions import attributes as attr
from ...conventions.replies import provider_name
from ...conventions.requests import instructions, parameters
from ...core.content import captured_list, captured_messages
from ...core.guard import Guard
from ...core.steps import Attributes
from ...core.values import field
from ...runtime import ambient
from . import items

# The models of these modules take a name such as `anthropic/claude-sonnet-4`.
_ROUTING_MODELS = ("agents.extensions.models.litellm_model", "agents.extensions.models.any_llm_model")

_reading = Guard("reading a model's request")


class Request:
    """`attempt` is the SDK's function that calls the model. Its closure holds that call's arguments."""

    def __init__(self, attempt: Callable[[], Any]) -> None:
        self._cells = dict(zip(attempt.__code__.co_freevars, attempt.__closure__ or (), strict=True))

    def _read(self, name: str) -> Any:
        return self._cells[name].cell_contents if name in self._cells else None

    def model_name(self, agents_model: object) -> str:
        model = self._read("model")
        names = (field(model, "model"), field(self._read("run_config"), "model") or agents_model)
        return next((name for name in names if name and isinstance(name, str)), type(model).__name__)

    @_reading
    def attributes(self, name: str) -> Attributes:
        model_settings, schema = self._read("model_settings"), self._read("output_schema")
        extra = field(model_settings, "extra_args") or {}
        attributes = parameters(lambda name: extra.get(name, field(model_settings, name)))
        if schema is not None and not schema.is_plain_text():
            attributes[attr.OUTPUT_TYPE] = "json"
        if ambient.keeps_content():
            if system := self._read("filtered").instructions:
                attributes[attr.SYSTEM_INSTRUCTIONS] = instructions([system])
            if definitions := [*_definitions(self._read("all_tools"), self._read("handoffs"))]:
                attributes[attr.TOOL_DEFINITIONS] = captured_list(definitions)
        return attributes | _provider(self._read("model"), name)

    @_reading
    def messages(self) -> str | None:
        if not ambient.keeps_content():
            return None
        return captured_messages(items.for_capture(reversed(self._read("filtered").input)))


def _provider(model: object, name: str) -> Attributes:
    if isinstance(model, (OpenAIResponsesModel, OpenAIChatCompletionsModel)):
        client = field(model, "_client")
        url = field(client, "base_url")
        return {
            attr.PROVIDER: provider_name("azure" if isinstance(client, AsyncAzureOpenAI) else "openai"),
            attr.SERVER_ADDRESS: field(url, "host") or None,
            attr.SERVER_PORT: field(url, "port") or (443 if field(url, "scheme") == "https" else None),
        }
    if "/" in name and any(cls.__module__ in _ROUTING_MODELS for cls in type(model).__mro__):
        return {attr.PROVIDER: provider_name(name.partition("/")[0])}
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
