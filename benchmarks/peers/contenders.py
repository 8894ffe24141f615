"""How each instrumentation is set up. A function returns the callbacks that a run must be given, if any."""

import importlib
import os

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

TITLES = {
    "truespan": "truespan",
    "openinference": "OpenInference",
    "traceloop": "Traceloop",
    "otel-genai": "OTel GenAI",
    "langfuse": "Langfuse",
}
# What each imports, for a process that loads it once and then forks.
_MODULES = {
    "truespan": ("truespan.setup.instrumentation", "truespan.integrations.langchain"),
    "openinference": ("openinference.instrumentation.langchain._tracer",),
    "traceloop": ("opentelemetry.instrumentation.langchain", "langchain_openai"),
    "otel-genai": ("opentelemetry.instrumentation.genai.langchain",),
    "langfuse": ("langfuse.langchain",),
}
PEERS = [name for name in TITLES if name != "truespan"]
# After a peer's name, for that peer with truespan added.
WITH_TRUESPAN = "+truespan"


def load(name):
    for part in name.split("+"):
        for module in _MODULES.get(part, ()):
            importlib.import_module(module)


def set_up(name, exporter, *, capture, eager=False):
    """Returns the provider and the callbacks. An `eager` pipeline exports each span as it ends."""
    provider = TracerProvider()
    trace.set_tracer_provider(provider)
    if name == "langfuse":  # it brings its own processor
        return provider, _langfuse(provider, capture, exporter, eager)
    processor = (SimpleSpanProcessor if eager else BatchSpanProcessor)(exporter)
    if name.endswith(WITH_TRUESPAN):
        import truespan

        provider.add_span_processor(truespan.DelegationSpanProcessor(processor))
        truespan.instrument(provider)
    else:
        provider.add_span_processor(processor)
    return provider, _INSTRUMENTERS[name.removesuffix(WITH_TRUESPAN)](provider, capture)


def set_up_to_receiver(name, *, capture=False, eager=False):
    """The same, over OTLP to the benchmark's receiver. truespan uses `configure()`."""
    endpoint = os.environ["BENCHMARK_ENDPOINT"]
    if not name.endswith("truespan"):
        exporter = OTLPSpanExporter(f"{endpoint}/v1/traces")
        return set_up(name, exporter, capture=capture, eager=eager)
    import truespan

    os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = endpoint
    if name == "truespan":
        return truespan.configure(capture_content=capture), None
    provider = truespan.configure()
    return provider, _INSTRUMENTERS[name.removesuffix(WITH_TRUESPAN)](provider, capture)


def _bare(provider, capture):
    pass


def _floor(provider, capture):
    from .floor import install

    install(provider)


def _truespan(provider, capture):
    import truespan

    truespan.instrument(provider, capture_content=capture)


def _openinference(provider, capture):
    from openinference.instrumentation import TraceConfig
    from openinference.instrumentation.langchain import LangChainInstrumentor

    hidden = ("inputs", "outputs", "llm_invocation_parameters", "llm_tools")
    config = TraceConfig(**{f"hide_{each}": not capture for each in hidden})
    LangChainInstrumentor().instrument(tracer_provider=provider, config=config)


def _traceloop(provider, capture):
    os.environ["TRACELOOP_TRACE_CONTENT"] = str(capture).lower()
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor

    LangchainInstrumentor().instrument(tracer_provider=provider)


def _otel_genai(provider, capture):
    mode = "SPAN_ONLY" if capture else "NO_CONTENT"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = mode
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument(tracer_provider=provider)


def _langfuse(provider, capture, exporter=None, eager=False):
    os.environ["LANGFUSE_MEDIA_UPLOAD_ENABLED"] = "false"
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler

    Langfuse(
        public_key="public",
        secret_key="secret",
        base_url=os.environ["BENCHMARK_ENDPOINT"],  # the default is its cloud
        tracer_provider=provider,
        span_exporter=exporter or InMemorySpanExporter(),
        flush_at=1 if eager else None,
        mask=None if capture else lambda data, **_: None,
        should_export_span=lambda span: True,
    )
    handler = CallbackHandler()
    handler.run_inline = True  # not its default; it nests the application's spans in async runs too
    return [handler]


_INSTRUMENTERS = {
    "bare": _bare,
    "floor": _floor,
    "truespan": _truespan,
    "openinference": _openinference,
    "traceloop": _traceloop,
    "otel-genai": _otel_genai,
    "langfuse": _langfuse,
}
