"""Real server processes for the A2A and MCP plays, and the spans that they export.

python -m SERVER_MODULE SET_UP SPAN_FILE [SOCKET]    serves HTTP on the inherited socket, or else stdio
"""

import atexit
import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import truespan
from truespan.core import guard

from .. import cast, player

_DIRECTORY = tempfile.TemporaryDirectory()
atexit.register(_DIRECTORY.cleanup)


def new_file():
    handle, path = tempfile.mkstemp(".jsonl", dir=_DIRECTORY.name)
    os.close(handle)
    return path


def arguments(module, span_file):
    return ["-m", f"{__package__}.{module}", cast.set_up, span_file]


class Server:
    def __init__(self, module, python=sys.executable, **variables):
        self._span_file, self._read = new_file(), 0
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            self._process = subprocess.Popen(
                [python, *arguments(module, self._span_file), str(listener.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                env=os.environ | variables,
            )
        atexit.register(self.kill)
        assert self._process.stdout.readline(), "the server did not start"

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def recorded(self):
        """Adds the spans of the block's requests to the scenario's."""
        try:
            yield self
        finally:
            if self._process.poll() is None:
                os.write(self._process.stdin.fileno(), b"\n")
                assert self._process.stdout.readline() == b"[]\n", (
                    "the server left a span open, or had a fault"
                )
            exported = Path(self._span_file).read_bytes()
            cast.span_files.append(path := new_file())
            Path(path).write_bytes(exported[self._read :])
            self._read = len(exported)


shared = functools.cache(Server)


class _OpenSpans(player.Starts):
    def on_end(self, span):
        self.names.pop(f"{span.context.span_id:016x}", None)


def set_up(trace_alone):
    """In a server: the same set-up as its client has."""
    cast.set_up, guard.strict = sys.argv[1], []
    provider = player.set_up(cast.set_up, sys.argv[2])
    provider.add_span_processor(open_spans := _OpenSpans())
    if cast.set_up in ("alone", "beside"):
        trace_alone(provider)
    return open_spans.names


def listener():
    return socket.socket(fileno=int(sys.argv[3])) if len(sys.argv) > 3 else None


def serve(app, listener, open_spans):
    import uvicorn

    def flush_when_asked():
        print(flush=True)
        for _ in sys.stdin:
            deadline = time.monotonic() + 60
            while open_spans and time.monotonic() < deadline:
                time.sleep(0.01)
            if cast.set_up != "alone":
                truespan.flush(60)
            print([*open_spans.values(), *guard.strict], flush=True)
        die()

    threading.Thread(target=flush_when_asked, daemon=True).start()
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


def die():
    os.kill(os.getpid(), signal.SIGKILL)
