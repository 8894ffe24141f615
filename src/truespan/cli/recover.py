"""`truespan recover`."""

from __future__ import annotations

import argparse
import os
import sys

from ..console.printer import TreePrinter, ends_its_trace
from ..export.sender import Sender
from . import output
from .errors import BAD_INPUT, FAILED, CommandError, complain, raise_if_unprinted
from .screen import Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the journal's directory, as in TRUESPAN_JOURNAL")
    output.add_arguments(parser)
    parser.epilog = (
        "FILE is appended to. With no destination, the traces are printed and the journal is kept."
    )


def run(arguments: argparse.Namespace) -> int:
    if os.name != "posix":
        raise CommandError("the journal needs POSIX file locks, which this system lacks")
    from ..export.journal.recovery import Recovery, Tally

    directory = arguments.directory
    try:
        os.listdir(directory)
    except OSError as error:
        raise CommandError(f"cannot read the journal directory {directory}: {error.strerror}") from None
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
        for *_, remains in recovery.dead(tally):
            for span in sorted(remains.spans(), key=ends_its_trace):
                found += 1
                printer.on_end(span)
        printer.shutdown()
        raise_if_unprinted(screen)
        summary = "nothing was exported, and the journal is kept; give --output FILE or --endpoint URL"
    if found:
        complain(summary)
    if tally.refusers:
        names = " and ".join(sorted(tally.refusers))
        raise CommandError(f"the export to {names} failed; {directory} keeps what was not accepted", FAILED)
    if not found and not tally.unreadable_files:
        complain(f"nothing to recover in {directory}")
    return BAD_INPUT if tally.unreadable_files else 0
