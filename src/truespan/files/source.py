"""A file or a pipe as pieces of text, however it was compressed and encoded. It never reads ahead."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import os
import re
import select
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from ..console import terminal
from . import lookalikes

_CHUNK_BYTES = 1 << 18
_GZIP = b"\x1f\x8b"
# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_WIDE_ENCODINGS = {
    "utf-32-le": re.compile(rb"\xff\xfe\0\0|(?:[^\0]\0\0\0){2}"),
    "utf-32-be": re.compile(rb"\0\0\xfe\xff|(?:\0\0\0[^\0]){2}"),
    "utf-16-le": re.compile(rb"\xff\xfe|(?:[^\0]\0){2}"),
    "utf-16-be": re.compile(rb"\xfe\xff|(?:\0[^\0]){2}"),
}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_AS_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}

# A writer that is silent for this long is taken to be at work, and not copying a recording.
PAUSE_SECONDS = 0.01

_PROGRESS_SECONDS = 0.5
_PROGRESS_BYTES = 1 << 20


class InputError(Exception):
    """An input cannot be read. The message names the input, the place and the cause."""


def input_name(path: str) -> str:
    return "standard input" if path == "-" else path


def is_pipe(path: str) -> bool:
    """Whether the input may still be being written, as a regular file is taken not to be."""
    try:
        return not stat.S_ISREG(os.stat(sys.stdin.fileno() if path == "-" else path).st_mode)
    except (OSError, ValueError, AttributeError):
        return False


class Source:
    def __init__(self, path: str, report: Callable[[str], None], on_pause: Callable[[], None] | None) -> None:
        self.name = input_name(path)
        self._path = path
        self._report = report
        self._on_pause = on_pause if is_pipe(path) else None
        self._shows_progress = False

    def report(self, message: str) -> None:
        self._clear_progress()
        self._report(message)

    def wrong_kind(self, kind: str) -> InputError:
        return InputError(f"{self.name}: looks like {kind}; expected JSON objects")

    def texts(self) -> Iterator[str]:
        """Pieces of any length but zero, in which every line ends with a line feed alone."""
        try:
            with self._open() as file:
                head, chunks = _peek(self._chunks(file), len(_GZIP))
                while head.startswith(_GZIP):
                    head, chunks = _peek(self._unzipped(chunks), len(_GZIP))
                yield from _with_line_feeds(self._decoded(chunks))
        except IsADirectoryError:
            raise InputError(f"{self.name}: is a directory; name a file in it") from None
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read ({error.strerror or error})") from None
        finally:
            self._clear_progress()

    def _open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        if self._path != "-":
            return open(self._path, "rb")
        if sys.stdin is None:
            raise OSError("it is closed")
        return contextlib.nullcontext(sys.stdin.buffer)

    def _chunks(self, file: BinaryIO) -> Iterator[bytes]:
        on_terminal = sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        size = os.fstat(file.fileno()).st_size if on_terminal and not is_pipe(self._path) else 0
        done = shown = 0
        due = time.monotonic() + _PROGRESS_SECONDS
        while chunk := file.read1(_CHUNK_BYTES):  # type: ignore[attr-defined]
            done += len(chunk)
            if on_terminal and done - shown > _PROGRESS_BYTES and time.monotonic() > due:
                shown, due = done, time.monotonic() + _PROGRESS_SECONDS
                share = f" ({done / size:.0%})" if size >= done else ""
                # The cursor goes back, so that the next line of output covers this short one.
                terminal.write(sys.stderr, f"read {done / 1e6:,.0f} MB{share}\x1b[K\r")
                self._shows_progress = True
            yield chunk
            if self._on_pause is not None and _is_silent(file):
                self._on_pause()

    def _clear_progress(self) -> None:
        if self._shows_progress:
            self._shows_progress = False
            terminal.write(sys.stderr, "\x1b[K")

    def _unzipped(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Unlike the gzip module, this gives up everything that comes before damage."""
        member = None
        for data in chunks:
            while data := data if member else data.lstrip(b"\0"):
                member = member or zlib.decompressobj(zlib.MAX_WBITS | 16)
                try:
                    yield member.decompress(data, _CHUNK_BYTES)
                except zlib.error as error:
                    raise InputError(f"{self.name}: the gzip data is damaged ({error})") from None
                data, member = (member.unused_data, None) if member.eof else (member.unconsumed_tail, member)
        if member:
            yield member.flush()
            if not member.eof:
                self.report(f"{self.name}: the gzip data is cut off; what came before was read")

    def _decoded(self, chunks: Iterator[bytes]) -> Iterator[str]:
        head, chunks = _peek(chunks, 8)
        wide = next((name for name, start in _WIDE_ENCODINGS.items() if start.match(head)), None)
        if kind := lookalikes.known_binary(head) or (not wide and lookalikes.other_binary(head[:65536])):
            raise self.wrong_kind(kind)
        decoder = codecs.getincrementaldecoder(wide or "utf-8")("replace" if wide else "strict")
        offset = 0
        for chunk in chunks:
            try:
                text = decoder.decode(chunk)
            except UnicodeDecodeError as error:
                place = offset + error.start
                self.report(f"{self.name} near byte {place}: not UTF-8; such bytes are read as Windows-1252")
                decoder.errors = "surrogateescape"
                text = decoder.decode(chunk)
            if decoder.errors == "surrogateescape" and _STRAY_BYTE.search(text):
                text = text.translate(_AS_WINDOWS_1252)
            offset += len(chunk)
            yield text


def _is_silent(pipe: BinaryIO) -> bool:
    try:
        return not select.select([pipe], [], [], PAUSE_SECONDS)[0]
    except (OSError, ValueError):  # Windows cannot ask this of a pipe
        return True


def _peek(chunks: Iterator[bytes], size: int) -> tuple[bytes, Iterator[bytes]]:
    """At least `size` bytes, if there are so many, and all the chunks again."""
    head = b""
    while len(head) < size and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head, itertools.chain([head], chunks)


def _with_line_feeds(texts: Iterator[str]) -> Iterator[str]:
    """A carriage return ends its line at once, without a wait to see whether a line feed follows."""
    after_return = False
    for text in filter(None, texts):
        start = after_return and text[0] == "\n"
        after_return = text[-1] == "\r"
        text = text[start:]
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if text:
            yield text
