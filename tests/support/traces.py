"""The real SDK, exporting to memory, and ways to ask about what it exported."""

import time

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return value


def outcome(span):
    return span.attributes.get("truespan.outcome")


def assert_truthful(span):
    """A failure has all its marks, once, and nothing else has any."""
    exceptions = [event for event in span.events if event.name == "exception"]
    if outcome(span) in ("error", "cancelled"):
        assert span.status.status_code is StatusCode.ERROR, span.name
        assert span.status.description and span.attributes["error.type"], span.name
        assert len(exceptions) == 1, span.name
    else:
        assert outcome(span) in ("success", "interrupted", "unknown"), span.name
        assert span.status.status_code is StatusCode.UNSET, span.name
        assert not exceptions and "error.type" not in span.attributes, span.name


class Traces:
    def __init__(self, wrap=lambda processor: processor, **provider_options):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False, **provider_options)
        self.provider.add_span_processor(wrap(SimpleSpanProcessor(self.exporter)))
        self.tracer = self.provider.get_tracer("application")

    @property
    def spans(self):
        return list(self.exporter.get_finished_spans())

    @property
    def steps(self):
        return [span for span in self.spans if "truespan.kind" in span.attributes]

    def all(self, name):
        """The spans with this name, with or without its operation."""
        return [span for span in self.spans if name in (span.name, span.name.partition(" ")[2])]

    def one(self, name):
        (span,) = self.all(name)
        return span

    def parent(self, span):
        (parent,) = (each for each in self.spans if each.context.span_id == span.parent.span_id)
        return parent

    def tree(self, models=False, others=False, nodes=False):
        """Each step as `kind name outcome`, indented under its parent. Siblings are in order of name."""
        spans = self.spans
        assert len({span.context.span_id for span in spans}) == len(spans), "a span was exported twice"
        children = {}
        for span in sorted(spans, key=lambda span: (span.name, span.start_time)):
            children.setdefault(span.parent and span.parent.span_id, []).append(span)
        lines = []

        def walk(parent_id, depth):
            for span in children.pop(parent_id, ()):
                kind = span.attributes.get("truespan.kind")
                shown = bool(kind) and (models or kind != "model" or outcome(span) != "success")
                shown = shown and (nodes or kind != "node")
                if kind:
                    assert_truthful(span)
                if shown:
                    lines.append(f"{'  ' * depth}{kind} {span.name.partition(' ')[2]} {outcome(span)}")
                elif others and span.instrumentation_scope.name == "application":
                    shown = True
                    lines.append(f"{'  ' * depth}span {span.name}")
                walk(span.context.span_id, depth + shown)

        walk(None, 0)
        assert not children, "a span's parent was never exported"
        return lines
