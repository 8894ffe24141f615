"""What a model is asked, as attributes. Frameworks pass on the providers' own forms, so all share these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

from ..core.content import Message, captured_list, captured_messages
from ..core.steps import Attributes
from ..core.values import field, fields
from . import attributes as attr
from .replies import provider_name

__all__ = [
    "PARAMETERS",
    "Message",
    "captured_list",
    "captured_messages",
    "instructions",
    "parameters",
    "prompt",
    "provider_name",
    "tool_definitions",
]

_NAMES = ("temperature", "top_p", "top_k", "max_tokens", "frequency_penalty", "presence_penalty", "seed")
# The conventions' attribute for each of the providers' parameters.
PARAMETERS = {name: attr.REQUEST_PREFIX + name for name in _NAMES}


def parameters(read: Callable[[str], object]) -> Attributes:
    return {key: value for name, key in PARAMETERS.items() if isinstance(value := read(name), (int, float))}


def prompt(history: Sequence[Any], as_message: Callable[[Any], Message]) -> tuple[str, str | None]:
    """The messages, and the system prompt that leads them. Each has the whole cap to itself."""
    system = [each.text for each in takewhile(lambda each: each.role == "system", map(as_message, history))]
    rest = islice(reversed(history), len(history) - len(system))
    return captured_messages(map(as_message, rest)), instructions(system) if system else None


def instructions(texts: Iterable[object]) -> str:
    return captured_list({"type": "text", "content": text} for text in texts)


def tool_definitions(tools: Iterable[object]) -> str:
    return captured_list(definition for tool in tools for definition in _definitions(tool))


def _definitions(tool: object) -> Iterator[dict[str, Any]]:
    """In OpenAI's two forms, and in Anthropic's, Gemini's and Bedrock's."""
    read = fields(tool)
    for each in read("function_declarations") or [read("function") or read("toolSpec") or tool]:
        own = fields(each)
        schema = own("parameters") or own("input_schema") or field(own("inputSchema"), "json")
        kind = read("type") if type(read("type")) is str else "function"
        yield {
            "type": kind,
            "name": own("name") or kind,
            "description": own("description"),
            "parameters": schema if type(schema) is dict else None,
        }
