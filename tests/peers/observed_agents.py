"""Runs in the `observed` environment: agents that truespan has no integration for, with their usual tracing.

python -m tests.peers.observed_agents alone|instrument DIRECTORY
"""

import contextlib
import itertools
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from opentelemetry import trace

import truespan
from truespan.core import guard
from truespan.export.otlp_json import request_line

from ..support.traces import Traces

os.environ.update(AGNO_TELEMETRY="false", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")

ANSWER, OVERLOADED = "Here is the answer.", 503
LOOKUP, ASK = ("lookup", {"q": "Acme"}), ("researcher", {"task": "Find it."})
# The scripts of the lead and of its sub-agent. A line is an answer, a call, or the status of a failure.
# An agent may call three tools.
SCENARIOS = {
    "healthy": ([ASK, ANSWER], [LOOKUP, "Found it."]),
    "tool_raises": ([("broken", {"q": "Acme"}), ANSWER], []),
    "unknown_tool": ([("nothing", {"q": "Acme"}), LOOKUP, ANSWER], []),
    # Only the application of the Anthropic SDK answers this call itself.
    "answered_by_hand": ([("by_hand", {"q": "Acme"}), ANSWER], []),
    "bad_arguments": ([("lookup", {"wrong": 1}), ANSWER], []),
    "sub_agent_dies": ([ASK, ANSWER], [LOOKUP, OVERLOADED]),
    "sub_agent_at_limit": ([ASK, ANSWER], [*[LOOKUP] * 4, "I ran out of steps."]),
}
scripts, ids = {}, itertools.count()


class Models(BaseHTTPRequestHandler):
    """OpenAI's and Anthropic's APIs. A model's name is the name of its script."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script = scripts[request["model"]]
        is_forced = "tools" not in request and "/chat" in self.path
        line = script.pop(-1 if is_forced else 0)
        if isinstance(line, str) and "final_answer" in json.dumps(request.get("tools")):
            line = ("final_answer", {"answer": line})
        if line == OVERLOADED:
            reply = {"type": "error", "error": {"message": "model is overloaded"}}
        else:
            reply = _from_anthropic(line) if "/messages" in self.path else _from_openai(line)
        body = json.dumps({"id": f"reply-{next(ids)}", "model": request["model"], **reply}).encode()
        self.send_response(line if line == OVERLOADED else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def _from_openai(line):
    if isinstance(line, str):
        message, reason = {"content": line}, "stop"
    else:
        call = {"id": f"call_{next(ids)}", "function": {"name": line[0], "arguments": json.dumps(line[1])}}
        message, reason = {"tool_calls": [{"type": "function", **call}]}, "tool_calls"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}}


def _from_anthropic(line):
    if isinstance(line, str):
        block, reason = {"type": "text", "text": line}, "end_turn"
    else:
        block = {"type": "tool_use", "id": f"call_{next(ids)}", "name": line[0], "input": line[1]}
        reason = "tool_use"
    usage = {"input_tokens": 9, "output_tokens": 3}
    return {"type": "message", "role": "assistant", "content": [block], "stop_reason": reason, "usage": usage}


def lookup(q: str) -> str:
    """Looks a company up.

    Args:
        q: Its name.
    """
    return "42"


def broken(q: str) -> str:
    """Fails.

    Args:
        q: A name.
    """
    raise OSError("database is down")


def agno(url):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    def agent(name, *tools):
        model = OpenAIChat(id=name, base_url=url, api_key="none", max_retries=0)
        return Agent(
            name=name, model=model, tools=[lookup, broken, *tools], tool_call_limit=3, telemetry=False
        )

    def researcher(task: str) -> str:
        return agent("researcher").run(task).content

    agent("lead", researcher).run("How is Acme doing?")


def smolagents(url):
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    def agent(name, **options):
        model = OpenAIModel(name, url, "none", client_kwargs={"max_retries": 0})
        options |= {"name": name, "description": name, "max_steps": 3, "verbosity_level": -1}
        return ToolCallingAgent([tool(lookup), tool(broken)], model, **options)

    agent("lead", managed_agents=[agent("researcher")]).run("How is Acme doing?")


def anthropic(url, content_mode=None):
    from anthropic import Anthropic, beta_tool

    options = {"traces": {"content_mode": content_mode}} if content_mode else {}

    def run(name, question, *tools):
        client = Anthropic(base_url=url, api_key="none", max_retries=0, open_telemetry=options)
        runner = client.beta.messages.tool_runner(
            model=name,
            max_tokens=100,
            max_iterations=3,
            tools=[beta_tool(each) for each in (lookup, broken, *tools)],
            messages=[{"role": "user", "content": question}],
        )
        for reply in runner:
            if getattr(call := reply.content[0], "name", None) == "by_hand":
                result = {"type": "tool_result", "tool_use_id": call.id, "content": "42"}
                runner.append_messages(reply, {"role": "user", "content": [result]})
        return "".join(getattr(block, "text", "") for block in runner.until_done().content)

    def researcher(task: str) -> str:
        """Asks the researcher."""
        return run("researcher", task)

    run("lead", "How is Acme doing?", researcher)


def anthropic_with_content(url):
    anthropic(url, "content")


def main(set_up, directory):
    from openinference.instrumentation.agno import AgnoInstrumentor
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor

    guard.strict = errors = []
    server = ThreadingHTTPServer(("127.0.0.1", 0), Models)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    traces = Traces()
    trace.set_tracer_provider(traces.provider)
    AgnoInstrumentor().instrument()
    SmolagentsInstrumentor().instrument()
    if set_up == "instrument":
        truespan.instrument()
    for library, (name, (lead, researcher)) in itertools.product(
        (agno, smolagents, anthropic, anthropic_with_content), SCENARIOS.items()
    ):
        scripts.update(lead=[*lead], researcher=[*researcher])
        with truespan.watch() if set_up == "instrument" else contextlib.nullcontext() as turn:
            library(f"http://127.0.0.1:{server.server_port}")
        path = Path(directory, f"{library.__name__}.{name}")
        path.write_bytes(request_line(traces.spans))
        if turn is not None:
            Path(f"{path}.turn").write_text(turn.to_json())
        traces.exporter.clear()
    if errors:
        raise errors[0]


if __name__ == "__main__":
    main(*sys.argv[1:])
