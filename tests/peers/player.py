"""Runs in a peer's environment: plays real agents under that peer, and saves each play's spans in a file.

python -m tests.peers.player PEER LIBRARY SET_UP DIRECTORY PLAY[:MODE]...
"""

import gc
import importlib
import os
import sys
from pathlib import Path

from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import truespan
from truespan.core import guard
from truespan.export.otlp_json import request_line
from truespan.runtime.ambient import STEP

from ..support.receiver import Receiver

PACKAGES = {
    "openinference": "openinference.instrumentation",
    "traceloop": "opentelemetry.instrumentation",
    "otel-genai": "opentelemetry.instrumentation.genai",
}


def start_peer(peer, library, provider):
    """Switch the peer on as its manual says. Returns the callbacks that it needs passed to each run."""
    if peer == "langfuse":
        from langfuse import Langfuse
        from langfuse.langchain import CallbackHandler

        # Its own export goes to memory, and its address is a server of ours, so nothing leaves.
        Langfuse(
            public_key="pk-test",
            secret_key="sk-test",
            base_url=Receiver().__enter__().endpoint,
            tracer_provider=provider,
            span_exporter=InMemorySpanExporter(),
        )
        return [CallbackHandler()]
    else:
        module = importlib.import_module(f"{PACKAGES[peer]}.{library}")
        names = [name for name in vars(module) if name.lower() == f"{library.replace('_', '')}instrumentor"]
        getattr(module, names[0])().instrument(tracer_provider=provider)
    return []


def set_up(name, peer, library, exporter):
    """Each way that the manual shows, and the peer `alone`."""
    provider = TracerProvider(shutdown_on_exit=False)
    trace.set_tracer_provider(provider)
    processor = SimpleSpanProcessor(exporter if name == "alone" else truespan.OutcomeSpanExporter(exporter))
    provider.add_span_processor(
        truespan.DelegationSpanProcessor(processor) if name in ("wrapped", "together") else processor
    )
    if name == "added":
        provider.add_span_processor(truespan.DelegationSpanProcessor())
    if name in ("instrument_first", "elsewhere", "together"):
        truespan.instrument()
    callbacks = start_peer(peer, library, TracerProvider() if name == "elsewhere" else provider)
    if name == "instrument_last":
        truespan.instrument()
    return callbacks


def main(peer, library, set_up_name, directory, *plays):
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    os.environ["TRACELOOP_TELEMETRY"] = "false"
    guard.strict = errors = []
    book = importlib.import_module(f".plays.{library}", __package__)
    exporter = InMemorySpanExporter()
    callbacks = set_up(set_up_name, peer, library, exporter)
    gc.freeze()
    for play in plays:
        name, _, mode = play.partition(":")
        clean_up = book.play(name, mode, callbacks)
        gc.collect()  # which closes a stream that its reader left
        Path(directory, play.replace(":", "-")).write_bytes(request_line(exporter.get_finished_spans()))
        assert context.get_value(STEP) is None, f"a step is still current after {play}"
        if clean_up:
            clean_up()
        exporter.clear()
    if errors:
        raise errors[0]


if __name__ == "__main__":
    main(*sys.argv[1:])
