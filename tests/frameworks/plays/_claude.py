"""The Claude Code CLI in the SDK's wheel, cut off from this machine, and a mock of the Messages API."""

import atexit
import ctypes
import fcntl
import itertools
import json
import shlex
import shutil
import socket
import struct
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import claude_agent_sdk

from .. import cast

_SWITCHES = (
    *("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"),
    *("DISABLE_ERROR_REPORTING", "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK", "CLAUDE_CODE_MAX_RETRIES"),
)
_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1
_ids = itertools.count(1)

# For each agent, whose system prompt holds `<<its name>>`: its replies, by the number that it has given.
scripts = {}
counts_tokens = True
# The bodies that the CLI's own tracing posted.
posted_spans = []


def say(text, stop="end_turn"):
    return {"blocks": [{"type": "text", "text": text}] if text else [], "stop": stop}


def call(name, **arguments):
    return {"blocks": [{"type": "tool_use", "name": name, "input": arguments}], "stop": "tool_use"}


def together(*replies):
    return {"blocks": [block for reply in replies for block in reply["blocks"]], "stop": replies[-1]["stop"]}


def http_error(message, status=400):
    return {"status": status, "error": {"type": "invalid_request_error", "message": message}}


def _events(model, reply):
    input_tokens, output_tokens = cast.usage() if counts_tokens else (0, 0)
    usage = {"input_tokens": input_tokens, "output_tokens": 1}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": model}
    yield "message_start", {"message": {**message, "content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(reply["blocks"]):
        start, delta = block, None
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        elif "input" in block:
            start = {"id": f"toolu_{next(_ids)}", **block, "input": {}}
            delta = {
                "type": "input_json_delta",
                "partial_json": block.get("raw") or json.dumps(block["input"]),
            }
            start.pop("raw", None)
        yield "content_block_start", {"index": index, "content_block": start}
        if delta:
            yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    yield (
        "message_delta",
        {"delta": {"stop_reason": reply["stop"]}, "usage": {"output_tokens": output_tokens}},
    )
    yield "message_stop", {}


class _Messages(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/traces":
            posted_spans.append(body)
            return self._send(200, "application/json", "{}")
        request = json.loads(body)
        system = json.dumps(request.get("system"))
        script = next((script for name, script in scripts.items() if f"<<{name}>>" in system), None)
        reply = http_error("no such script")
        if script and self.path.partition("?")[0] == "/v1/messages":
            reply = script[
                min(sum(each["role"] == "assistant" for each in request["messages"]), len(script) - 1)
            ]
        reply = reply(request) if callable(reply) else reply
        if "error" in reply:
            return self._send(
                reply["status"], "application/json", json.dumps({"type": "error", "error": reply["error"]})
            )
        events = _events(request["model"], reply)
        text = "".join(
            f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n" for kind, data in events
        )
        self._send(200, "text/event-stream", text)

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _keep_only_loopback():
    """As `unshare -n` does, where that is allowed. It holds for threads and processes that start later."""
    if sys.platform == "linux" and ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0:
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


_keep_only_loopback()
_server = ThreadingHTTPServer(("127.0.0.1", 0), _Messages)
threading.Thread(target=_server.serve_forever, daemon=True).start()
URL = f"http://127.0.0.1:{_server.server_port}"
SCRATCH = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, SCRATCH, ignore_errors=True)


def launcher(**more):
    """A script that starts the CLI with an environment made from nothing, since the SDK passes on its own."""
    variables = dict.fromkeys(("HOME", "CLAUDE_CONFIG_DIR", "TMPDIR", "CLAUDE_CODE_TMPDIR"), SCRATCH)
    variables |= dict.fromkeys(_SWITCHES, 1) | more
    variables |= {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": "dummy", "PATH": "/usr/bin:/bin"}
    assignments = shlex.join(f"{name}={value}" for name, value in variables.items())
    # The SDK sets these for the CLI.
    from_sdk = (
        'TRACEPARENT="$TRACEPARENT" CLAUDE_CODE_SDK_READS_SESSION_STATE=1 CLAUDE_CODE_ENTRYPOINT=sdk-py'
    )
    cli = shlex.quote(str(Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"))
    path = SCRATCH / f"launch-{next(_ids)}"
    path.write_text(f'#!/bin/sh\necho $$ >{SCRATCH}/pid\nexec env -i {assignments} {from_sdk} {cli} "$@"\n')
    path.chmod(0o700)
    return path


def process_id():
    """Of the CLI that the last launcher started."""
    return int((SCRATCH / "pid").read_text())
