"""The `truespan` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

from ..core.version import __version__
from .errors import BAD_INPUT, CommandError, complain
from .screen import drop_unwritten

COMMANDS = {
    "demo": "run a failing agent team, and print its traces",
    "translate": "turn a stream of lifecycle events into spans",
    "show": "print the traces in a file as trees",
    "audit": "list what is wrong in traces made by anything",
    "report": "rank what fails most, in traces made by anything",
    "running": "print the open steps of live processes, from their journals",
    "recover": "export what dead processes left in a journal",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="truespan", description="Truthful traces of AI agents.")
    parser.add_argument("--version", action="version", version=f"truespan {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # each command pays only for its own imports
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except CommandError as error:
        complain(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        pass  # reported below, once the traceback no longer keeps what filled the memory
    finally:
        drop_unwritten()
    complain(f"{arguments.command} ran out of memory; split the input, or allow the process more")
    return BAD_INPUT
