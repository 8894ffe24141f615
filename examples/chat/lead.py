"""The lead agent. Its researcher runs in a process of its own."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from scripted import call, scripted

import truespan

WORKER = [sys.executable, str(Path(__file__).with_name("worker.py"))]
DEADLINE_SECONDS = 120


@tool
def ask_researcher(question: str) -> str:
    """Hand a question to the researcher."""
    try:
        with truespan.remote("researcher") as researcher:
            worker = subprocess.run(
                WORKER,
                input=json.dumps(question).encode(),
                env=researcher.environ,
                stdout=subprocess.PIPE,
                timeout=DEADLINE_SECONDS,
                check=True,
            )
            reply = json.loads(worker.stdout)
            researcher.merge(reply["report"])
    except (subprocess.SubprocessError, ValueError) as error:
        raise ToolException("the researcher gave no result") from error
    if reply["findings"] is None:
        raise ToolException("the researcher gave no result")
    return reply["findings"]


ask_researcher.handle_tool_error = True


def make_lead(question, pause):
    @tool
    async def write_summary() -> str:
        """Write the findings up."""
        await asyncio.sleep(pause)
        return "One paragraph."

    # Like many a real model, this one sounds sure of itself whatever became of its researcher.
    script = [
        call("ask_researcher", question=question),
        call("write_summary"),
        "The company is doing well: sales are up, and the figures check out.",
    ]
    return create_agent(scripted(*script), [ask_researcher, write_summary], name="lead")
