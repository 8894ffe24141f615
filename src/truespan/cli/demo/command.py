"""`truespan demo`."""

from __future__ import annotations

import argparse
import os
import shlex
import sys

from opentelemetry.sdk.resources import SERVICE_NAME
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from ...console import terminal
from ...console.printer import TreePrinter
from ...setup.instrumentation import instrument, uninstrument
from .. import output
from ..errors import CommandError, raise_if_unprinted
from ..screen import Screen

add_arguments = output.add_arguments


def run(arguments: argparse.Namespace) -> int:
    # The demo promises to need no server, whatever the user's shell has set up for LangSmith.
    for variable in (
        "LANGSMITH_TRACING",
        "LANGSMITH_TRACING_V2",
        "LANGCHAIN_TRACING",
        "LANGCHAIN_TRACING_V2",
    ):
        os.environ[variable] = "false"
    try:
        from .team import SCENES
    except ImportError as error:
        raise CommandError(
            f"the demo needs LangChain 1 and LangGraph ({error}). "
            'In a checkout of truespan, run: pip install ".[demo]"'
        ) from None

    screen = Screen(sys.stderr if arguments.output == "-" else sys.stdout)
    service = {} if os.environ.get("OTEL_SERVICE_NAME") else {SERVICE_NAME: "truespan-demo"}
    provider = output.new_provider(ALWAYS_ON, service)
    destination = output.Output(output.open_exporters(arguments))
    provider.add_span_processor(TreePrinter(lambda: screen))
    provider.add_span_processor(destination)
    instrument(provider)
    try:
        for number, (title, play) in enumerate(SCENES.items(), 1):
            terminal.write(screen, f"{number}. {title}\n")
            play()
    finally:
        provider.shutdown()
        uninstrument()
    terminal.write(screen, f"To rank what failed: {_report_command(arguments.output)}\n")
    destination.raise_if_lost()
    raise_if_unprinted(screen)
    return 0


def _report_command(path: str | None) -> str:
    if path in (None, "-"):
        return "truespan demo -o - | truespan report - --html report.html"
    return f"truespan report {shlex.quote(str(path))} --html report.html"
