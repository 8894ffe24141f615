"""A chat model that follows a script, so that real agents run with no key and no server."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatResult


def call(tool: str, /, **arguments: Any) -> ToolCall:
    return ToolCall(name=tool, args=arguments, id=None)


class ScriptedModel(BaseChatModel):
    """Each line of the script is an answer, a tool call, a list of tool calls, or an exception to raise.

    The line is chosen by counting this model's own replies since the last question, so one model serves
    any number of runs at once. The last line repeats.
    """

    script: Sequence[Any]
    model: str = "scripted"

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **kwargs: Any) -> ScriptedModel:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        mark = f"{id(self):x}-"
        replies = 0
        for message in reversed(messages):
            if message.type == "human":
                break
            replies += message.type == "ai" and (message.id or "").startswith(mark)
        line = self.script[min(replies, len(self.script) - 1)]
        if isinstance(line, BaseException):
            raise line
        text = line if isinstance(line, str) else ""
        calls = [] if isinstance(line, str) else line if isinstance(line, list) else [line]
        read, written = 20 * len(messages), len(text.split()) + 10 * len(calls)
        reply = AIMessage(
            text,
            id=mark + uuid.uuid4().hex,
            tool_calls=[{**each, "id": f"call_{uuid.uuid4().hex[:12]}"} for each in calls],
            usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
        )
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return self._generate(messages)
