"""Opens and locks journal files. A file is locked for as long as its writer lives, or a recovery has it.

The kernel frees a lock when its holder dies, but a forked child shares its parent's locks until it closes
its copies. So every descriptor is listed here, and no fork can happen between opening one and listing it.
"""

from __future__ import annotations

import fcntl
import os
import stat
import threading

SUFFIX = ".journal"
# A file is written under this name, and locked, before it takes its real one.
DRAFT_SUFFIX = ".journal-new"

_descriptors: set[int] = set()
_lock = threading.RLock()


def open_locked(path: str, flags: int) -> int | None:
    """None if someone else has the file, or had it and removed it."""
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


def close(descriptor: int) -> None:
    with _lock:
        _descriptors.discard(descriptor)
        os.close(descriptor)


def _close_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    while _descriptors:
        try:
            os.close(_descriptors.pop())  # never unlock: that would free the parent's lock
        except OSError:
            pass


os.register_at_fork(
    before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_close_in_child
)
