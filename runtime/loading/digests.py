"""Digests of what an import depends on, and the revision that they add up to."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Mapping

from runtime.commands import versions
from runtime.loading import archives

MISSING = ""
LARGEST_READ = 16 * 1024 * 1024

Stamp = tuple[int, int, int, int]


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def stamp_of(path: str) -> Stamp | None:
    """What changes whenever the file does, and is cheap to get. The change time comes first."""
    try:
        status = os.stat(archives.archive_of(path) or path)
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def kind_of(path: str) -> int:
    """Whether it is a file, a folder or the like. Nothing is 0."""
    try:
        return stat.S_IFMT(os.stat(path).st_mode)
    except (OSError, ValueError):
        return 0


def content_of(path: str) -> str:
    """A digest of a file's bytes or of the visible names in a folder."""
    try:
        if archive := archives.archive_of(path):
            return archives.digests(archive).get(path, MISSING)
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            names = sorted(name for name in os.listdir(path) if not name.startswith((".", "__")))
            return digest(os.fsencode("/".join(names)))
        if not stat.S_ISREG(status.st_mode):
            return MISSING
        if status.st_size > LARGEST_READ:
            return f"{status.st_size}@{status.st_mtime_ns}"
        with open(path, "rb") as file:
            return versions.digest(file.read())
    except (OSError, ValueError):
        return MISSING


def revision_of(text: str, inputs: Mapping[str, str]) -> str:
    """The revision of a file with this text, given the digests of all else that it read."""
    return f"{digest(text.encode())}+{digest(ascii(sorted(inputs.items())).encode())}"
