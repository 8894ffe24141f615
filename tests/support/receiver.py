"""A loopback OTLP receiver, for HTTP and gRPC."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service


def attributes_of(message):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes}


class Receiver:
    """`respond(body)` gives the HTTP status for a request; only those that get 200 are kept.

    It may give a status, headers and a body. `respond_grpc(request, context)` may abort, or give a response.
    """

    def __init__(self, port=0):
        self.requests = []
        self.metrics = []
        self.respond = lambda body: 200
        self.respond_grpc = lambda request, context: None
        self._grpc = None
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.respond(body) if self.path == "/v1/traces" else 404
                if self.path == "/v1/metrics":
                    receiver.metrics.append(body)
                    status = 202
                status, headers, answer = status if isinstance(status, tuple) else (status, {}, b"")
                if status == 200:
                    body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                    receiver.requests.append(service.ExportTraceServiceRequest.FromString(body))
                self.send_response(status)
                for header in {**headers, "Content-Length": str(len(answer))}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(answer)

            def log_message(self, *args):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.endpoint = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
        if self._grpc:
            self._grpc.stop(0).wait()

    def serve_grpc(self):
        """Listen for gRPC too, and return that endpoint."""
        import grpc
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as stubs

        receiver = self

        class Service(stubs.TraceServiceServicer):
            def Export(self, request, context):
                response = receiver.respond_grpc(request, context)
                receiver.requests.append(request)
                return response or service.ExportTraceServiceResponse()

        self._grpc = grpc.server(ThreadPoolExecutor(2))
        stubs.add_TraceServiceServicer_to_server(Service(), self._grpc)
        port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        return f"http://127.0.0.1:{port}"

    @property
    def spans(self):
        return [
            span
            for request in list(self.requests)
            for resource in request.resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]
