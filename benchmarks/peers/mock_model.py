"""OpenAI's Chat Completions on loopback. It streams the same run as `workload.StreamingModel`."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL_CALLS = 4
TOKENS_BEFORE_A_CALL = 20
TOKENS_OF_THE_ANSWER = 200


def _chunks(answered_calls):
    calls = answered_calls < TOOL_CALLS
    deltas = [{"role": "assistant", "content": "word "}] * (
        TOKENS_BEFORE_A_CALL if calls else TOKENS_OF_THE_ANSWER
    )
    if calls:
        function = {"name": "search", "arguments": "{}"}
        deltas.append({"tool_calls": [{"index": 0, "id": f"call_{answered_calls}", "function": function}]})
    for delta in deltas:
        yield {"choices": [{"index": 0, "delta": delta}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}]}
    yield {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        answered = sum(message["role"] == "tool" for message in messages)
        head = {
            "id": f"chatcmpl-{answered}",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "mock",
        }
        events = [*(json.dumps(head | chunk) for chunk in _chunks(answered)), "[DONE]"]
        body = "".join(f"data: {event}\n\n" for event in events).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving():
    """Gives the base URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
