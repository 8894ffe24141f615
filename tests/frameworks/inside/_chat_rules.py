"""Rules that hold alike for CrewAI and LlamaIndex, through their real OpenAI clients on a loopback mock.

A test module imports them all, and defines the fixture `ask(function)`: it runs an agent `lead`, whose
system prompt has INSTRUCTIONS and whose tool `lookup` calls that function, on QUESTION.
"""

import gc
import json
import threading
import weakref
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import context as otel_context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import truespan
from truespan.core import guard
from truespan.core.hooks import SUPPRESSED
from truespan.runtime.tracker import live

from ..cast import ANSWER, DOWN

QUESTION, INSTRUCTIONS, SECRET = "Who is customer 7?", "Answer in few words", "hunter2"
_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
_USAGE["prompt_tokens_details"] = {"cached_tokens": 4}


class _Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if any(message["role"] == "tool" for message in request["messages"]):
            message, reason = {"role": "assistant", "content": ANSWER}, "stop"
        else:
            function = {"name": "lookup", "arguments": '{"customer": "7"}'}
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            message, reason = {"role": "assistant", "tool_calls": [call]}, "tool_calls"
        head = {"id": "reply_1", "model": "gpt-4o-2024", "created": 1, "object": "chat.completion"}
        body = json.dumps(
            head | {"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": _USAGE}
        )
        if request.get("stream"):
            chunks = (
                {"choices": [{"index": 0, "delta": message}]},
                {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
                {"choices": [], "usage": _USAGE},
            )
            body = "".join(f"data: {json.dumps(head | each)}\n\n" for each in chunks) + "data: [DONE]\n\n"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if request.get("stream") else "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Completions) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


class Traced:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(), InMemorySpanExporter()
        self.provider.add_span_processor(
            truespan.DelegationSpanProcessor(SimpleSpanProcessor(self._exporter))
        )
        self.tracer = self.provider.get_tracer("application")

    def __call__(self, **options):
        truespan.instrument(self.provider, **options)

    def spans(self, kind=None):
        spans = sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)
        return [span for span in spans if kind in (None, span.attributes.get("truespan.kind"))]

    def parent_of(self, span):
        return next(each for each in self.spans() if each.context.span_id == span.parent.span_id)

    def text(self):
        return "".join(span.to_json() for span in self.spans())


@pytest.fixture
def traced():
    guard.strict = []
    yield Traced()
    truespan.uninstrument()
    assert guard.strict == []
    assert len(live.ledger) == 0


def down():
    raise ConnectionError(f"{DOWN} {SECRET}")


def test_model_and_tool_spans_have_the_conventions_attributes_and_no_content(traced, ask):
    traced()

    assert ask(lambda: "Ada") == ANSWER

    first, last = (span.attributes for span in traced.spans("model"))
    assert dict(last).items() >= {
        ("gen_ai.request.model", "gpt-4o"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.temperature", 0.5),
        ("gen_ai.response.id", "reply_1"),
        ("gen_ai.response.finish_reasons", ("stop",)),
        ("gen_ai.usage.input_tokens", 10),
        ("gen_ai.usage.output_tokens", 5),
        ("gen_ai.usage.cache_read.input_tokens", 4),
        ("gen_ai.agent.name", "lead"),
    }
    assert (first["gen_ai.response.finish_reasons"], first["gen_ai.usage.input_tokens"]) == (
        ("tool_calls",),
        10,
    )
    (tool,) = traced.spans("tool")
    assert tool.attributes["gen_ai.tool.call.id"] == "call_1"
    assert "Finds a customer" in tool.attributes["gen_ai.tool.description"]
    assert not [text for text in (QUESTION, INSTRUCTIONS, ANSWER, "Ada") if text in traced.text()]


def test_content_is_captured_by_opt_in(traced, ask):
    traced(capture_content=True)

    ask(lambda: "Ada")

    (run,), (tool,), model = traced.spans("run"), traced.spans("tool"), traced.spans("model")[-1].attributes
    assert (run.attributes["input.value"], run.attributes["output.value"]) == (QUESTION, ANSWER)
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"customer": "7"}
    assert tool.attributes["gen_ai.tool.call.result"] == "Ada"
    assert INSTRUCTIONS in model["gen_ai.system_instructions"]
    assert json.loads(model["gen_ai.tool.definitions"])[0]["name"] == "lookup"
    parts = [part for message in json.loads(model["gen_ai.input.messages"]) for part in message["parts"]]
    assert {"type": "tool_call", "id": "call_1", "name": "lookup", "arguments": {"customer": "7"}} in parts
    assert {"type": "tool_call_response", "id": "call_1", "response": "Ada"} in parts
    assert json.loads(model["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}], "finish_reason": "stop"}
    ]


def test_reasons_and_content_are_redacted(traced, ask):
    traced(capture_content=True, redact=lambda text: text.replace(SECRET, "***"))

    ask(down)

    assert traced.spans("tool")[0].status.description == f"{DOWN} ***"
    assert SECRET not in traced.text()


def test_classify_sees_what_the_tool_returned(traced, ask):
    traced(classify=lambda _, result: ("error", "no rows") if result == {"rows": ()} else None)

    ask(lambda: {"rows": ()})

    assert traced.spans("tool")[0].status.description == "no rows"


def test_the_applications_spans_nest_with_the_steps(traced, ask):
    traced()

    with traced.tracer.start_as_current_span("request"):
        context = otel_context.get_current()
        ask(lambda: traced.tracer.start_span("query").end() or "Ada")
        assert otel_context.get_current() == context

    (query,) = (span for span in traced.spans() if span.name == "query")
    assert traced.parent_of(query).name == "execute_tool lookup"
    assert traced.parent_of(traced.spans("run")[0]).name == "request"


def test_a_model_step_is_current_while_its_request_is_sent(traced, ask, monkeypatch):
    from openai._base_client import BaseClient

    build = BaseClient._build_request
    monkeypatch.setattr(
        BaseClient, "_build_request", lambda *a, **k: traced.tracer.start_span("POST").end() or build(*a, **k)
    )
    traced()

    ask(lambda: "Ada")

    assert [traced.parent_of(s).name for s in traced.spans() if s.name == "POST"] == ["chat gpt-4o"] * 2


def test_watch_alone_gives_the_steps(traced, ask):
    with truespan.watch() as turn:
        ask(down)

    assert [(row.name, row.outcome) for row in turn.steps if row.kind != "model"] == [
        ("lead", "success"),
        ("lookup", "error"),
    ]


def test_nothing_is_traced_when_suppressed_or_uninstrumented(traced, ask):
    traced()
    token = otel_context.attach(otel_context.set_value(SUPPRESSED, True))
    ask(lambda: "Ada")
    otel_context.detach(token)
    truespan.uninstrument()

    assert ask(lambda: "Ada") == ANSWER
    assert traced.spans() == []


def test_no_step_outlives_its_run(traced, ask):
    from truespan.runtime import ambient

    traced()
    steps = []

    ask(lambda: steps.append(weakref.ref(ambient.current_step().parent)) or "Ada")
    ask(lambda: "Ada")  # a framework's idle threads hold their last context

    gc.collect()
    assert [step() for step in steps] == [None]
