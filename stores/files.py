"""Files that only their owner can read, and that are really on disk."""

from __future__ import annotations

import os
from pathlib import Path

from runtime.stores.errors import StoreError


def create_private(path: Path) -> None:
    """Make an empty file, unless it exists.

    One that exists is not opened: if it is a database, closing it would drop SQLite's locks.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except OSError as error:
        if not os.path.isfile(path):
            raise StoreError(f"{path} cannot be made: {error}. Choose another place.") from error


def sync(path: Path) -> None:
    """Put a file's bytes, or a folder's names, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
