"""`truespan audit`."""

from __future__ import annotations

import argparse
import json
import sys

from ..analysis.audit import audit
from ..analysis.store import StoreError
from ..console import terminal
from . import reading
from .errors import FAILED, CommandError, complain, raise_if_unprinted
from .screen import Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON, with every name")
    parser.epilog = "The exit code is 0 for no finding, 1 for any, and 2 for input that cannot be read."


def run(arguments: argparse.Namespace) -> int:
    spans = reading.Input(arguments.file)
    try:
        findings = audit(spans)
    except StoreError as error:
        raise CommandError(str(error)) from None
    findings.input_problems = spans.problems
    text = json.dumps(findings.to_json(), indent=2) + "\n" if arguments.json else findings.to_text()
    screen = Screen(sys.stdout)
    terminal.write(screen, text)
    if arguments.json and (warning := findings.why_unjudged()):
        complain(warning)
    spans.raise_if_failed()
    raise_if_unprinted(screen)
    return FAILED if findings.found_something else 0
