"""File locks beside a SQLite database: a leader's sign of life, and who is blocking writers."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path

_WAL_WRITE_LOCK = 120  # The byte of the -shm file that a writer locks.

_held: set[LifeLock] = set()


class LifeLock:
    """A locked file. The system frees the lock however the process ends."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = open(path, "xb", buffering=0)  # noqa: SIM115
        _held.add(self)
        fcntl.flock(self._file, fcntl.LOCK_EX)

    def release(self) -> None:
        if self in _held:
            self.disown()
            self._path.unlink(missing_ok=True)

    def disown(self) -> None:
        _held.discard(self)
        self._file.close()


def _disown_all() -> None:
    """A forked child shares our locks, and would make us seem alive for as long as it lives."""
    for lock in list(_held):
        lock.disown()


os.register_at_fork(after_in_child=_disown_all)


def is_abandoned(path: Path) -> bool:
    """Whether the holder of this `LifeLock` is gone. Clears away what it left."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()
    except FileNotFoundError:
        return True
    except OSError:
        return False
    return True


def writer_pid(database: Path) -> int | None:
    """The process that is in a write transaction, where the system tells (Linux).

    Asking with `fcntl` would need the file open, and closing it would drop SQLite's own locks.
    """
    try:
        inode = os.stat(f"{database}-shm").st_ino
        locks = Path("/proc/locks").read_text()
    except OSError:
        return None
    for line in locks.splitlines():
        mode, pid, file, first, last = line.split()[-5:]
        if (
            mode == "WRITE"
            and file.endswith(f":{inode}")
            and last.isdigit()
            and int(first) <= _WAL_WRITE_LOCK <= int(last)
        ):
            return int(pid)
    return None
