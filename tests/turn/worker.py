"""A worker, for a pool, as a subprocess and over HTTP. It imports no framework, so it starts fast."""

import contextlib
import os
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import truespan
from truespan.export.file_exporter import FileExporter


def work(task, carrier, output):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(FileExporter(output)))
    trace.set_tracer_provider(provider)
    with (
        contextlib.suppress(RuntimeError),
        truespan.watch(carrier=carrier) as turn,
        truespan.run("researcher"),
    ):
        if task == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        elif task == "hang":
            time.sleep(120)
        elif task == "raise":
            raise RuntimeError("out of budget")
        with truespan.delegation("checker") as checker:
            if task == "sub-agent fails":
                checker.fail("no sources")
    return turn.report()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        task = self.rfile.read(int(self.headers["Content-Length"])).decode()
        body = work(task, self.headers, sys.argv[2]).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        server = HTTPServer(("127.0.0.1", 0), Handler)
        print(server.server_port, flush=True)
        server.handle_request()
    else:
        print(work(sys.argv[1], os.environ, sys.argv[2]))
