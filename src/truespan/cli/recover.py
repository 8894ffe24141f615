"""`truespan recover`."""

from __future__ import annotations

import argparse
import os
import sys

from ..console.printer import TreePrinter, ends_its_trace
from ..export.journal.directory import Directory
from ..export.journal.recovery import Recovery, Tally
from ..export.sender import Sender
from ..setup import journalling
from ..setup.exporters import has_otlp_endpoint
from . import output
from .errors import BAD_INPUT, FAILED, CommandError, complain, raise_if_unprinted
from .screen import Screen


def add_directory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", metavar="DIR", nargs="?", help="the default is TRUESPAN_JOURNAL, or configure()'s own"
    )


def journal_in(arguments: argparse.Namespace, key: str = "") -> tuple[Directory, list[str]]:
    """The directory and its files. `key` selects among those of the default directory."""
    if os.name != "posix":
        raise CommandError("the journal needs POSIX file locks, which this system lacks")
    path = arguments.directory or journalling.chosen_path(None)
    directory = Directory(os.path.expanduser(path)) if path else Directory.default(key)
    try:
        return directory, directory.names()
    except OSError as error:
        if directory.is_default and isinstance(error, FileNotFoundError):
            return directory, []
        raise CommandError(f"cannot read the journal directory {directory.path}: {error.strerror}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_directory(parser)
    output.add_arguments(parser)
    parser.epilog = (
        "FILE is appended to. With no destination, the traces are printed and the journal is kept."
    )


def run(arguments: argparse.Namespace) -> int:
    has_endpoint = arguments.endpoint or has_otlp_endpoint()
    directory, names = journal_in(
        arguments, journalling.backend_key(arguments.endpoint) if has_endpoint else ""
    )
    if not names:
        complain(f"nothing to recover in {directory.path}")
        return 0
    if others := sum(directory.key not in name for name in names):
        complain(
            f"files for another endpoint or other credentials are left alone: {others}. "
            f"To send them here too, give {directory.path} as DIR"
        )
    # What is exported leaves the journal, so an earlier recovery's output must never be overwritten.
    senders = [Sender(each, name) for name, each in output.open_exporters(arguments, append=True).items()]
    recovery = Recovery(directory, complain)
    if senders:
        try:
            tally = recovery.run(senders)
        finally:
            for sender in senders:
                sender.shutdown()
        found = tally.exported
        summary = f"recovered spans: {found}, from dead processes: {tally.processes}"
    else:
        screen = Screen(sys.stdout)
        tally, found, printer = Tally(), 0, TreePrinter(lambda: screen)
        for *_, journal in recovery.dead(tally):
            for span in sorted(journal.spans(), key=ends_its_trace):
                found += 1
                printer.on_end(span)
        printer.shutdown()
        raise_if_unprinted(screen)
        summary = "nothing was exported, and the journal is kept; give --output FILE or --endpoint URL"
    if found:
        complain(summary)
    problems = [
        f"{count} spans did not reach {name}, which {cause}"
        for name, losses in tally.losses.items()
        for count, cause in losses.take()
    ]
    for sender in senders:
        if sender.name in tally.down:
            said = f" ({sender.outage})" if sender.outage and sender.outage.status else ""
            problems.append(f"the export to {sender.name} failed{said}")
    if tally.is_incomplete:
        problems.append(f"{directory.path} keeps what was not accepted")
    if problems:
        raise CommandError("; ".join(problems), FAILED)
    if not found and not tally.unreadable_files:
        complain(f"nothing to recover in {directory.path}")
    return BAD_INPUT if tally.unreadable_files else 0
