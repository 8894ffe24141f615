"""An ADK agent, `researcher`, behind A2A. Its sub-agent fails, and it answers all the same."""

import logging

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.tools.agent_tool import AgentTool

import truespan.a2a

from ..cast import OVERLOADED
from . import _servers
from .adk import agent, calls, says

if __name__ == "__main__":
    open_spans = _servers.set_up(None)
    truespan.a2a.send_reports()
    writer = agent("writer", RuntimeError(OVERLOADED))
    researcher = agent(
        "researcher",
        calls("writer", request="Write it up"),
        says(),
        tools=[AgentTool(writer)],
        on_tool_error_callback=lambda error, **_: {"error": str(error)},
    )
    application = to_a2a(researcher)
    logging.disable()
    _servers.serve(application, _servers.listener(), open_spans)
