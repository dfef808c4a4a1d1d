"""Tells whether the files that SQLite has open are still those that the path names."""

from __future__ import annotations

import os
from pathlib import Path

from runtime.stores.errors import StoreError, StoreUnavailable


class FileIdentity:
    """Remembers a database's file and its log. SQLite goes on writing to ones that are deleted."""

    def __init__(self, path: Path) -> None:
        self._files = str(path), f"{path}-wal"
        self._known: list[tuple[int, int] | None] | None = None

    def remember(self) -> None:
        """Call this while a connection has both open, which keeps their numbers from reuse."""
        self._known = list(map(_inode, self._files))

    def check(self) -> None:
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


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
