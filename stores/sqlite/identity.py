"""Tells whether the files that SQLite has open are still those that the path names."""

from __future__ import annotations

import os
import time
from pathlib import Path

from runtime.stores.errors import StoreError, StoreUnavailable


class FileIdentity:
    """Remembers a database's file and its log. SQLite goes on writing to ones that are deleted."""

    def __init__(self, path: Path) -> None:
        self._files = str(path), f"{path}-wal"
        self._folder = str(path.parent)
        self._known: list[tuple[int, int] | None] | None = None
        self._checked: tuple[int, int] | None = None  # The folder, when the files were in place.

    def remember(self) -> None:
        """Call this while a connection has both open, which keeps their numbers from reuse."""
        self._known, self._checked = list(map(_inode, self._files)), None

    def check(self) -> None:
        """It looks at the files only if their folder has changed.

        After a `stat` of the log, Linux would write the log's inode with the next commit.
        """
        folder = _last_change(self._folder)
        if self._known is None or (folder and folder == self._checked):
            return
        if (found := list(map(_inode, self._files))) == self._known:
            self._checked = folder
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


def _last_change(folder: str) -> tuple[int, int] | None:
    """None if it is so recent that the next change might be given the same time."""
    try:
        status = os.stat(folder)
    except OSError:
        return None
    resolution = 0.05 if status.st_ctime_ns % 10**9 else 2.0
    is_recent = time.time() - status.st_ctime < resolution
    return None if is_recent else (status.st_ino, status.st_ctime_ns)


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
