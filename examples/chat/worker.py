"""The researcher: reads a question on standard input, and prints its findings and its report.

A question about Initech goes well. One about Globex kills this process. In any other, the fact checker fails.
"""

import json
import logging
import os
import signal
import sys

from langchain.agents import create_agent
from langchain_core.tools import ToolException, tool
from scripted import call, scripted

import truespan


def ask(agent, question):
    return agent.invoke({"messages": [{"role": "user", "content": question}]})["messages"][-1].content


@tool
def web_search(query: str) -> str:
    """Search the web."""
    if "globex" in query.lower():
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))  # as an out-of-memory kill would
    return "Three articles say that sales are up."


@tool
def search_filings(query: str) -> str:
    """Search the official filings."""
    if "initech" not in query.lower():
        raise ConnectionError(f'the filings service sent 503 for "{query}"')
    return "The annual report agrees."


@tool
def check_facts(question: str) -> str:
    """Hand the findings to the fact checker."""
    model = scripted(call("search_filings", query=question), "Confirmed.")
    try:
        return ask(create_agent(model, [search_filings], name="fact_checker"), question)
    except ConnectionError as error:
        raise ToolException(str(error)) from error


check_facts.handle_tool_error = True


def main():
    truespan.configure(service_name="researcher")
    question, findings = json.load(sys.stdin), None
    script = [call("web_search", query=question), call("check_facts", question=question), "Sales are up."]
    researcher = create_agent(scripted(*script), [web_search, check_facts], name="researcher")
    try:
        with truespan.watch(carrier=os.environ) as turn:
            findings = ask(researcher, question)
    except Exception:
        logging.exception("the research failed")  # the report says so too
    print(json.dumps({"findings": findings, "report": turn.report()}))


if __name__ == "__main__":
    main()
