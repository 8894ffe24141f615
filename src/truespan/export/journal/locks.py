"""Opens and locks journal files. A file is locked for as long as its writer lives, or a recovery has it.

The kernel frees a lock when its holder dies, but a forked child shares its parent's locks until it closes
its copies. So every descriptor is listed here, and no fork can happen between opening one and listing it.

That lock is an `flock`, which can be tested only by taking it, and does not tell a writer from a recovery.
So a writer also marks its file with a POSIX lock, which anyone can test and no one waits for.
"""

from __future__ import annotations

import contextlib
import os
import stat
import threading

SUFFIX = ".journal"
# A file is written under this name, and locked, before it takes its real one.
DRAFT_SUFFIX = ".journal-new"

_descriptors: set[int] = set()
_lock = threading.RLock()
# The stems of this process's own files. Closing any descriptor of one would take its mark away.
written_here: set[str] = set()


def open_locked(path: str, flags: int) -> int | None:
    """None if someone else has the file, or had it and removed it."""
    import fcntl  # here, so that Windows can import this module

    with _lock:
        # A link may point anywhere, and opening a pipe would wait for ever.
        descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        _descriptors.add(descriptor)
    ours = False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        opened = os.fstat(descriptor)
        ours = stat.S_ISREG(opened.st_mode) and os.path.samestat(opened, os.stat(path))
    except (BlockingIOError, FileNotFoundError):
        pass
    finally:
        if not ours:
            close(descriptor)
    return descriptor if ours else None


def is_written_here(name: str) -> bool:
    return os.path.splitext(name)[0] in written_here


def mark_as_live(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # where the two kinds of lock are one, the `flock` is the mark
        os.lockf(descriptor, os.F_TLOCK, 0)


def is_live(descriptor: int) -> bool:
    """Whether another process is this file's writer. Takes no lock."""
    try:
        os.lockf(descriptor, os.F_TEST, 0)
    except (BlockingIOError, PermissionError):
        return True
    return False


def close(descriptor: int) -> None:
    with _lock:
        _descriptors.discard(descriptor)
        os.close(descriptor)


def _close_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    written_here.clear()
    while _descriptors:
        try:
            os.close(_descriptors.pop())  # never unlock: that would free the parent's lock
        except OSError:
            pass


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _lock.acquire(),
        after_in_parent=lambda: _lock.release(),
        after_in_child=_close_in_child,
    )
