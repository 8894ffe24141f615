"""Where journal files are kept: a directory that the user chose, or the user's private default one."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import time
from dataclasses import dataclass

from . import locks

MAX_BYTES = 512 * 2**20
EXPIRY_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class Directory:
    path: str
    # All of a user's services share the default directory. It is checked before use, and its files expire.
    is_default: bool = False
    # Part of each file's name. Only files that have it are recovered.
    key: str = ""

    @classmethod
    def default(cls, key: str = "") -> Directory:
        parent = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        return cls(os.path.join(parent, f"truespan-{os.geteuid()}"), True, key)

    def new_stem(self) -> str:
        """A path, without its suffix, that sorts after those of earlier processes."""
        return os.path.join(self.path, f"{time.time_ns():x}-{os.getpid()}-{os.urandom(4).hex()}{self.key}")

    def create(self) -> None:
        os.makedirs(self.path, 0o700, exist_ok=True)

    def names(self) -> list[str]:
        """The journal files, oldest first. Raises `OSError` if the directory is missing or unsafe."""
        if self.is_default:
            found = os.lstat(self.path)
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o022:
                raise OSError(errno.EPERM, "it is a link, or another user owns it or can write to it")
        return sorted(name for name in os.listdir(self.path) if locks.SUFFIX in name)

    def room(self) -> int:
        """The bytes left under the cap. Raises as `names` does."""
        return MAX_BYTES - sum(each.st_size for each in self._stats().values())

    def expire(self) -> None:
        """Remove dead processes' files that are too old, and other services' while the cap is near."""
        if not self.is_default:
            return
        room, limit = self.room(), time.time() - EXPIRY_SECONDS
        for name, found in self._stats().items():
            if found.st_mtime < limit or (room < MAX_BYTES // 8 and self.key not in name):
                room += found.st_size * self.remove_if_dead(name)

    def remove_if_dead(self, name: str) -> bool:
        path = os.path.join(self.path, name)
        with contextlib.suppress(OSError):
            if not locks.is_written_here(name) and (file := locks.open_locked(path, os.O_RDWR)) is not None:
                try:
                    os.unlink(path)
                finally:
                    locks.close(file)
                return True
        return False

    def _stats(self) -> dict[str, os.stat_result]:
        stats = {}
        for name in self.names():
            with contextlib.suppress(OSError):
                stats[name] = os.lstat(os.path.join(self.path, name))
        return stats


def pid_in(name: str) -> str:
    return name.partition("-")[2].partition("-")[0] or "?"
