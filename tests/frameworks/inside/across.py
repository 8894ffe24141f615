"""A LangGraph lead asks an ADK agent over A2A, and prints its answer with the notice.

python -m tests.frameworks.inside.across ADK_PYTHON SPAN_FILE
"""

import asyncio
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

import truespan

from .. import cast
from ..plays import _servers
from ..plays.a2a import connected


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


async def answer(server):
    @tool
    async def ask(question: str) -> str:
        """Ask the researcher."""
        return await caller.ask(question)

    asks = AIMessage("", tool_calls=[{"name": "ask", "args": {"question": "Find it"}, "id": "1"}])
    lead = create_agent(Scripted(messages=iter([asks, AIMessage(cast.ANSWER)])), [ask], name="lead")
    async with connected("streamed", server) as caller:
        with truespan.watch() as turn:
            state = await lead.ainvoke({"messages": "Go"})
    return turn.annotate(state["messages"][-1].text)


if __name__ == "__main__":
    _, adk_python, span_file = sys.argv
    cast.set_up = "configure"
    truespan.configure(output=span_file)
    print(asyncio.run(answer(_servers.Server("_adk_a2a_server", adk_python, NO_GCE_CHECK="true"))))
    truespan.flush(60)
    with open(span_file, "ab") as spans:
        spans.writelines(Path(path).read_bytes() for path in cast.span_files)
