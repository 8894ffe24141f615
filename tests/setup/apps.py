"""Small applications in real processes, to be killed, frozen and starved."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from ..support.processes import script, spans_in_file

PRELUDE = """
import os, signal, sys, threading, time
import truespan
from opentelemetry import trace
tracer = trace.get_tracer("application")

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def ready():
    print("ready", flush=True)

def work(then):
    with tracer.start_as_current_span("GET /"), truespan.run("lead"):
        with truespan.tool("search"):
            pass
        with truespan.tool("lookup") as call:
            call.fail("not found")
        with truespan.delegation("researcher"), truespan.tool("crawl"):
            then()

def hang():
    ready()
    for _ in range(500):  # Python misses a signal that lands just as a sleep begins, until that sleep ends
        time.sleep(0.2)

def own_pipeline(path="out.jsonl", **options):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from truespan.export.file_exporter import FileExporter
    provider = TracerProvider(**options)
    provider.add_span_processor(BatchSpanProcessor(FileExporter(path)))
    trace.set_tracer_provider(provider)
"""
ENDED = {"execute_tool search": "success", "execute_tool lookup": "error"}
OPEN = ("GET /", "invoke_agent lead", "invoke_agent researcher", "execute_tool crawl")
NOTICE = "truespan.process_died"
# Nothing leaves unless it is flushed.
NO_TIMER = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}


def run(source, cwd, *, env=(), first="", **options):
    return script(
        first + PRELUDE + textwrap.dedent(source), cwd=cwd, env={**NO_TIMER, **dict(env)}, **options
    )


@contextlib.contextmanager
def started(source, cwd, *, env=(), first="", launcher=()):
    """A process that has said that it is ready."""
    with subprocess.Popen(
        [*launcher, sys.executable, "-c", first + PRELUDE + textwrap.dedent(source)],
        cwd=cwd,
        env={**os.environ, **NO_TIMER, **dict(env)},
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def receiver_env(receiver):
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.endpoint}


def default_directory():
    return Path(os.environ["TMPDIR"], f"truespan-{os.geteuid()}")


def default_journals():
    return sorted(default_directory().glob("*"))


def by_name(path):
    spans = spans_in_file(path)
    assert len({span["name"] for span in spans}) == len(spans), "a span came twice"
    return {span["name"]: span for span in spans}


def outcomes(path):
    """Each span's outcome, and after a slash why it was forced."""
    keys = ("truespan.outcome", "truespan.forced_end")
    return {
        name: "/".join(span["attributes"][key] for key in keys if key in span["attributes"])
        for name, span in by_name(path).items()
    }


def cut_off_as(outcome):
    return {**ENDED, **dict.fromkeys(OPEN, outcome)}


KILLED = {**cut_off_as("error/process_died"), NOTICE: ""}
