"""`truespan report`."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from datetime import datetime, timezone

from ..analysis import report_forms
from ..analysis.page import page_of
from ..analysis.report import Report
from ..analysis.store import StoreError, stored
from ..console import terminal
from ..export.file_exporter import owner_only
from ..files.records import input_name
from . import reading
from .errors import CommandError, complain, raise_if_unprinted
from .screen import Screen

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    reading.add_arguments(parser)
    parser.add_argument(
        "--since",
        metavar="T",
        type=_time_ns,
        help="only runs that ended since then: an age such as 30m, 24h or 7d, or a date in UTC",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON, with every cause")
    parser.add_argument("--html", metavar="FILE", help="also write a page with a chart and example traces")
    parser.epilog = "The exit code is 0 whatever it finds, and 2 for input that cannot be read."


def run(arguments: argparse.Namespace) -> int:
    if arguments.html == "-":
        raise CommandError("--html takes the name of a file to write")
    paths = arguments.html, arguments.file
    if arguments.html and all(map(os.path.exists, paths)) and os.path.samefile(*paths):
        raise CommandError(f"--html would overwrite the input, {arguments.file}; name another file")
    spans = reading.Input(arguments.file)
    try:
        with stored(spans) as store:
            report = Report(store, arguments.since)
            source = os.path.basename(input_name(arguments.file))
            page = page_of(report, source, spans.problems) if arguments.html else None
    except StoreError as error:
        raise CommandError(str(error)) from None
    screen = Screen(sys.stdout)
    if arguments.json:
        terminal.write(screen, json.dumps(report_forms.to_json(report, spans.problems), indent=2) + "\n")
        if empty := report_forms.why_empty(report):
            complain(empty)
    else:
        terminal.write(screen, report_forms.to_text(report))
    if page is not None:
        try:
            with open(arguments.html, "wb", opener=owner_only) as file:
                file.write(page.encode())
        except OSError as error:
            raise CommandError(f"cannot write {arguments.html}: {error.strerror}") from None
    spans.raise_if_failed()
    raise_if_unprinted(screen)
    return 0


def _time_ns(text: str) -> int:
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip()):
        seconds = time.time() - float(age[1]) * _SECONDS[age[2]]
    else:
        try:
            # Python 3.10 does not read the Z.
            moment = datetime.fromisoformat(re.sub("Z$", "+00:00", text.strip()))
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"{text!r} is neither an age, such as 30m, 24h or 7d, "
                "nor a date, such as 2026-03-01 or 2026-03-01T09:00+01:00"
            ) from None
        seconds = moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
        if seconds >= 2**63 / 1e9:
            raise argparse.ArgumentTypeError(f"{text!r} is later than any time that a span can have")
    return max(round(seconds * 1e6) * 1000, 1)
