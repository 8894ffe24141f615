"""What the SDK asks of a model, as attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ...conventions import attributes as attr
from ...conventions.replies import provider_name
from ...conventions.requests import instructions, parameters
from ...core.content import captured_list, captured_messages
from ...core.steps import Attributes
from ...core.values import class_names, field
from ...runtime import ambient
from . import items
from .runs import current_run

_OPENAI_MODELS = {"OpenAIResponsesModel", "OpenAIChatCompletionsModel"}
# These take a name such as `anthropic/claude-sonnet-4`.
_ROUTING_MODELS = {"LitellmModel", "AnyLLMModel"}


def model_chosen(model: object, _: object, args: Any, _kwargs: object) -> None:
    if (run := current_run()) is None:
        return
    agent, run_config = args
    names = (field(model, "model"), field(run_config, "model") or field(agent, "model"))
    name = next((name for name in names if name and isinstance(name, str)), type(model).__name__)
    attributes: Attributes = {}
    if class_names(model) & _OPENAI_MODELS:
        client = field(model, "_client")
        is_azure, url = "AsyncAzureOpenAI" in class_names(client), field(client, "base_url")
        attributes[attr.PROVIDER] = provider_name("azure" if is_azure else "openai")
        attributes[attr.SERVER_ADDRESS] = field(url, "host") or None
        attributes[attr.SERVER_PORT] = field(url, "port") or (
            443 if field(url, "scheme") == "https" else None
        )
    elif class_names(model) & _ROUTING_MODELS and "/" in name:
        attributes[attr.PROVIDER] = provider_name(name.partition("/")[0])
    run.model = name, attributes


def prompt_made(prompt: object, *_: object) -> None:
    if (run := current_run()) is not None:
        run.prompt = prompt if ambient.keeps_content() else None


def captured_prompt(prompt: Any) -> str | None:
    return None if prompt is None else captured_messages(items.for_capture(reversed(prompt.input)))


def attributes_of(attempt: Callable[[], Any], prompt: Any) -> Attributes:
    """`attempt` is the SDK's function that calls the model, and its closure has that call's arguments."""
    cells = dict(zip(attempt.__code__.co_freevars, attempt.__closure__ or (), strict=True))
    model_settings, schema, tools, handoffs = (
        cells[name].cell_contents if name in cells else None
        for name in ("model_settings", "output_schema", "all_tools", "handoffs")
    )
    extra = field(model_settings, "extra_args") or {}
    attributes = parameters(lambda name: extra.get(name, field(model_settings, name)))
    if schema is not None and not schema.is_plain_text():
        attributes[attr.OUTPUT_TYPE] = "json"
    if prompt is not None and prompt.instructions:
        attributes[attr.SYSTEM_INSTRUCTIONS] = instructions([prompt.instructions])
    if prompt is not None and (tools or handoffs):
        attributes[attr.TOOL_DEFINITIONS] = captured_list(_definitions(tools or (), handoffs or ()))
    return attributes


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
