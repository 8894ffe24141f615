"""The real `RemoteGraph` and its real client, against a local server that speaks the stream protocol."""

import asyncio
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.pregel.remote import RemoteException, RemoteGraph

import truespan
from truespan.cli.demo.model import call

from ..support.traces import Traces
from .support import QUESTION, fail, failure_notice, lead, notices, outcomes, unknown_notice

STATE = {"messages": [{"type": "ai", "content": "Sales are up."}]}
ERROR = ("error", {"error": "RuntimeError", "message": "rate limit exceeded"})
PAUSE = ("updates", {"__interrupt__": [{"value": "ok?", "id": "1"}]})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.headers = self.headers
        events = [("metadata", {"run_id": "1"}), *self.server.events]
        body = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body) + self.server.dies))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.events, server.dies = [("values", STATE)], False
        server.graph = RemoteGraph("researcher", url=f"http://127.0.0.1:{server.server_port}", api_key="test")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph: graph.invoke(QUESTION)
    return lambda graph: asyncio.run(graph.ainvoke(QUESTION))


def with_node(remote):
    builder = StateGraph(MessagesState).add_node("ask", remote).add_edge(START, "ask")
    return builder.compile(name="lead")


def test_a_remote_node_is_a_delegation_whose_span_the_server_is_told(traces, server, invoke):
    assert invoke(with_node(server.graph))["messages"][-1].content == "Sales are up."
    assert traces.tree() == ["run lead success", "  delegation researcher success"]
    span = traces.one("researcher")
    assert server.headers["traceparent"].startswith(
        f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}"
    )
    assert span.attributes["truespan.output.size"] == len("Sales are up.")


@pytest.mark.parametrize(
    ("events", "dies", "outcome", "expected"),
    [
        ([("values", STATE), ERROR], False, "error", [failure_notice()]),
        ([("values", STATE)], True, "error", None),
        ([PAUSE, ("values", STATE)], False, "interrupted", []),
        ([], False, "unknown", [unknown_notice()]),
    ],
    ids=["error", "cut off", "pause", "silence"],
)
def test_the_delegation_ends_as_the_stream_shows(server, invoke, events, dies, outcome, expected):
    server.events, server.dies = events, dies
    with truespan.watch() as turn, truespan.run("lead"), contextlib.suppress(Exception):
        invoke(server.graph)
    assert outcomes(turn) == ["run lead success", f"delegation researcher {outcome}"]
    assert expected is None or notices(turn) == expected


def test_a_pause_is_seen_by_a_reader_that_asked_for_other_events(traces, server):
    server.events = [PAUSE]
    assert list(server.graph.stream(QUESTION, stream_mode="custom")) == []
    assert traces.tree() == ["run researcher interrupted"]


def test_a_reader_that_leaves_is_no_failure(traces, server):
    async def leave():
        async for _ in server.graph.astream(QUESTION, stream_mode="values"):
            break

    stream = server.graph.stream(QUESTION, stream_mode="values")
    next(stream)
    stream.close()
    asyncio.run(leave())
    assert traces.tree() == ["run researcher interrupted"] * 2


def test_under_a_tool_it_is_that_tools_one_delegation(traces, server):
    def task(subagent_type: str) -> str:
        """Hand work over."""
        return server.graph.invoke(QUESTION)

    server.events = [ERROR]
    with pytest.raises(RemoteException):
        lead(call("task", subagent_type="researcher"), tools=[task]).invoke(QUESTION)
    assert traces.tree() == ["run lead error", "  tool task error", "    delegation researcher error"]


def test_a_report_in_the_remote_state_can_be_merged(server):
    with truespan.watch() as remote_turn:
        fail("checker")
    server.events = [("values", {**STATE, "report": remote_turn.report()})]
    with truespan.watch() as turn, truespan.remote("researcher") as step:
        step.merge(server.graph.invoke(QUESTION).get("report"))
    assert notices(turn) == [failure_notice("checker")]


def test_the_applications_headers_stand_and_are_not_changed(traces, server):
    headers = {"Traceparent": "mine", "x-tenant": "acme"}
    server.graph.invoke(QUESTION, headers=headers)
    assert server.headers.get_all("traceparent") == ["mine"] and server.headers["x-tenant"] == "acme"
    assert len(headers) == 2


def test_an_unwatched_call_is_left_alone(server):
    with truespan.watch():
        pass
    with Traces().tracer.start_as_current_span("request"):
        assert server.graph.invoke(QUESTION) == STATE
    assert "traceparent" not in server.headers


def test_uninstrument_undoes_a_patch_that_watch_made():
    original = RemoteGraph.stream
    with truespan.watch():
        assert RemoteGraph.stream is not original
    truespan.uninstrument()
    assert RemoteGraph.stream is original
