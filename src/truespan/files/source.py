"""A file or a pipe as lines of text."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial

from . import lookalikes

# A longer line comes in pieces, so that an array on one line is not held whole.
_PIECE = 1 << 20
_READ_BYTES = 1 << 16

# Called with the open file and the bytes read so far, when every whole line in them has been used.
BeforeRead = Callable[[io.BufferedReader, int], None]


class InputError(Exception):
    """An input cannot be read. The message names the input, the place and the cause."""


def input_name(path: str) -> str:
    return "standard input" if path == "-" else path


def is_pipe(path: str) -> bool:
    """Whether the input is something other than a regular file, and so may still be growing."""
    try:
        return not stat.S_ISREG(os.stat(sys.stdin.fileno() if path == "-" else path).st_mode)
    except (OSError, ValueError, AttributeError):
        return False


class Source:
    def __init__(self, path: str, report: Callable[[str], None], before_read: BeforeRead | None) -> None:
        self.name = input_name(path)
        self._path, self._report, self._before_read = path, report, before_read
        self._bytes_read = 0
        self._head = ""

    def lines(self, limit: int) -> Iterator[str]:
        """Each line, or its pieces if it is long. A line that opens an object is whole, up to `limit`."""
        try:
            with self._open() as file:
                data = _Bytes(partial(self._read, file))
                if data.head.startswith(b"\x1f\x8b"):
                    data = _Bytes(partial(self._unzip, gzip.GzipFile(fileobj=data, mode="rb")))
                encoding = json.detect_encoding(data.head)
                self._head = data.head[:2000].decode(encoding, "replace").lstrip("\ufeff")
                text = io.TextIOWrapper(data, encoding, errors="replace")  # type: ignore[type-var]
                text._CHUNK_SIZE = _READ_BYTES  # type: ignore[attr-defined]  # each read runs Python code
                number, ends_line = 1, True
                while line := text.readline(min(limit, _PIECE)):
                    if ends_line and line[0] == "{" and line[-1] != "\n":
                        line += text.readline(limit - len(line))
                    if "\ufffd" in line:
                        self._report(
                            f"{self.name} line {number}: has bytes that are not {encoding}, or U+FFFD"
                        )
                    ends_line = line[-1] == "\n"
                    number += ends_line
                    yield line
        except IsADirectoryError:
            advice = "name a file in it, or give a journal to truespan recover"
            raise InputError(f"{self.name}: is a directory; {advice}") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self.name}: the gzip data is damaged ({error})") from None
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read ({error.strerror or error})") from None

    def wrong_kind(self) -> InputError:
        """The error for an input in which no JSON object is to be found."""
        if not self._head.strip(" \t\r\n[]"):
            return InputError(f"{self.name}: is empty")
        kind = lookalikes.kind_of(self._head) or "plain text"
        return InputError(f"{self.name}: looks like {kind}; expected JSON objects")

    def _open(self) -> contextlib.AbstractContextManager[io.BufferedReader]:
        if self._path != "-":
            return open(self._path, "rb")
        if sys.stdin is None:
            raise OSError("it is closed")
        return contextlib.nullcontext(sys.stdin.buffer)  # type: ignore[arg-type]

    def _read(self, file: io.BufferedReader, size: int) -> bytes:
        if self._before_read is not None and self._bytes_read:
            self._before_read(file, self._bytes_read)
        data = file.read1(size)
        self._bytes_read += len(data)
        return data

    def _unzip(self, file: gzip.GzipFile, size: int) -> bytes:
        try:
            return b"" if file.closed else file.read1(size)
        except EOFError:
            file.close()
            self._report(f"{self.name}: the gzip data is cut off; what came before was read")
            return b""


class _Bytes(io.BufferedIOBase):
    """A stream that gives what has arrived without waiting for more, and whose first bytes can be seen."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.head = b""
        while len(self.head) < 4 and (more := read(_READ_BYTES)):  # four bytes tell the encoding
            self.head += more
        self._unread, self._read = io.BytesIO(self.head), read

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        return self._unread.read(size) or self._read(size)

    read = read1  # type: ignore[assignment]
