"""Tells whether the files that SQLite has open are still those that the path names."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from runtime.stores.errors import StoreError, StoreUnavailable


class FileIdentity:
    """Remembers a database's file and its log. SQLite goes on writing to ones that are deleted."""

    def __init__(self, path: Path) -> None:
        self._files = str(path), f"{path}-wal"
        self._known: list[tuple[int, int] | None] | None = None
        self._log: int | None = None  # A descriptor that only names it, and so touches no locks.

    def remember(self) -> None:
        """Call this while a connection has both open, which keeps their numbers from reuse."""
        self.close()
        self._known = list(map(_inode, self._files))
        if sys.platform == "linux" and self._known[1]:
            self._log = os.open(self._files[1], os.O_PATH)

    def close(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            os.close(log)

    def check(self) -> None:
        if self._known and self._log_is_in_place() and _inode(self._files[0]) == self._known[0]:
            return
        found = list(map(_inode, self._files))
        if self._known is None or found == self._known:
            return
        path, log = self._files
        if found[0] is None:
            raise StoreUnavailable(
                f"{path} was deleted or moved while in use. Move it back with its -wal and -shm "
                "files, or restart to begin with an empty database."
            )
        raise StoreError(
            f"{path if found[0] != self._known[0] else log} was deleted or replaced while in use. "
            "Restart every process that uses the database."
        )

    def _log_is_in_place(self) -> bool:
        """False if in doubt. It avoids `stat`, after which Linux stores the time of the next write.

        That would add a write of the log's inode to every commit.
        """
        try:
            name = None if self._log is None else os.readlink(f"/proc/self/fd/{self._log}")
        except OSError:
            return False
        return name == self._files[1]


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
