"""The pipeline that `configure()` builds, in this process and on a provider of its own."""

import contextlib
import threading

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import StatusCode

from truespan.export.journal.directory import Directory
from truespan.repair.processor import attach
from truespan.setup.delivery import Delivery


class Endpoint(SpanExporter):
    """Hangs while `open` is clear, and keeps the requests that `accepts` likes."""

    def __init__(self):
        self.spans = []
        self.accepts = lambda spans: True
        self.open = threading.Event()
        self.open.set()

    def export(self, spans):
        self.open.wait()
        if not self.accepts(spans):
            return SpanExportResult.FAILURE
        self.spans += spans
        return SpanExportResult.SUCCESS

    @property
    def names(self):
        return sorted(span.name for span in self.spans)


@contextlib.contextmanager
def delivering(*exporters, journal=None, **options):
    """Yields a tracer and the pipeline."""
    delivery = Delivery()
    named = {f"endpoint {number}": each for number, each in enumerate(exporters, 1)}
    delivery.send_to(named, None, journal and Directory(str(journal)))
    provider = TracerProvider(shutdown_on_exit=False, **options)
    provider.add_span_processor(delivery)
    attach(provider)
    try:
        yield provider.get_tracer("application"), delivery
    finally:
        provider.shutdown()


def burst(tracer, count, every=100):
    """Returns the names of all the spans, and of the failures."""
    names = [f"{'healthy' if number % every else 'failed'} {number}" for number in range(1, count + 1)]
    for name in names:
        span = tracer.start_span(name)
        if name.startswith("failed"):
            span.set_status(StatusCode.ERROR, "no")
        span.end()
    return sorted(names), {name for name in names if name.startswith("failed")}
