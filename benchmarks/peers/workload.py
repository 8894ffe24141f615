"""The LangGraph runs whose cost is measured."""

import asyncio
import json

from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGenerationChunk

from tests.scenarios import cast

from .mock_model import TOKENS_BEFORE_A_CALL, TOKENS_OF_THE_ANSWER, TOOL_CALLS

_PLAIN_TOOL_CALLS = 10
_SENTENCE = "Sales in the north rose by three percent over the quarter. "


def question(history=0):
    """`history` earlier messages of about 500 characters, and a question."""
    earlier = [(HumanMessage, AIMessage)[n % 2](_SENTENCE * 8, id=f"m{n}") for n in range(history)]
    return {"messages": [*earlier, HumanMessage("How is Acme doing?")]}


def _search():
    return cast.make_tool("search", lambda: _SENTENCE * 8)


def agent():
    """Makes ten tool calls, one after another, and eleven model calls."""
    return cast.agent("lead", [_search()], *[cast.call("search")] * _PLAIN_TOOL_CALLS, "Acme is fine.")


class StreamingModel(cast.ScriptedModel):
    async def _astream(self, messages, *args, **kwargs):
        reply = self._generate(messages).generations[0].message
        for _ in range(TOKENS_BEFORE_A_CALL if reply.tool_calls else TOKENS_OF_THE_ANSWER):
            yield ChatGenerationChunk(message=AIMessageChunk("word ", id=reply.id))
        last = AIMessageChunk(
            "",
            id=reply.id,
            tool_call_chunks=[{**each, "args": json.dumps(each["args"])} for each in reply.tool_calls],
            usage_metadata=reply.usage_metadata,
            response_metadata={"finish_reason": "tool_calls" if reply.tool_calls else "stop"},
            chunk_position="last",
        )
        yield ChatGenerationChunk(message=last)


def served_run(config, model=None):
    """A coroutine function that reads a run's 280 tokens, as a chat server does."""
    script = [*[cast.call("search")] * TOOL_CALLS, "Acme is fine."]
    lead = cast.agent_of(model or StreamingModel(script=script), [_search()])

    async def run():
        tokens = 0
        async for message, _ in lead.astream(question(), config, stream_mode="messages"):
            tokens += message.content == "word "
        assert tokens == TOOL_CALLS * TOKENS_BEFORE_A_CALL + TOKENS_OF_THE_ANSWER

    return run


def cancelled_run(config):
    """A coroutine function that starts a run, and cancels it in its second tool call."""
    reached = []

    async def hang():
        reached.pop().set()
        await asyncio.Event().wait()

    tools = [_search(), cast.make_tool("crawl", lambda: None, hang)]
    lead = cast.agent("lead", tools, cast.call("search"), cast.call("crawl"))

    async def run():
        reached.append(event := asyncio.Event())
        task = asyncio.ensure_future(lead.ainvoke(question(), config))
        await event.wait()
        task.cancel()
        await asyncio.wait([task])

    return run
