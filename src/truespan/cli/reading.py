"""How `show`, `audit` and `report` take their input."""

from __future__ import annotations

import argparse
import gc
from collections.abc import Iterator

from ..conventions.span_record import SpanRecord
from ..files.reader import EXPECTED, read_spans
from ..files.records import InputError
from .errors import CommandError, complain
from .progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help=f"{EXPECTED}; - is standard input")


class Input:
    """The spans in a file. If reading fails part of the way, those before the failure are still used."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._failure: InputError | None = None
        self.problems = 0

    def __iter__(self) -> Iterator[SpanRecord]:
        gc.set_threshold(20_000)  # parsing makes many objects, and few of them are in cycles
        has_spans, progress = False, Progress()
        try:
            for span in read_spans(self._path, self._report, progress.show):
                has_spans = True
                yield span
        except InputError as error:
            self._failure = error
            self.problems += 1
            if not has_spans:
                self.raise_if_failed()
        finally:
            progress.clear()

    def raise_if_failed(self) -> None:
        if self._failure is not None:
            raise CommandError(str(self._failure)) from None

    def _report(self, message: str) -> None:
        self.problems += 1
        complain(message)
