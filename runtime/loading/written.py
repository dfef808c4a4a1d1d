"""Remembers which stored files tasks have changed. Those are data, and tasks get the live ones.

The note is an empty file in the folder's `__pycache__`, so it reaches every process that sees the
change, outlasts a restart, and goes with the folder when a link is swapped.
"""

from __future__ import annotations

import os
from contextlib import suppress

from runtime.loading.digests import digest

_unsaved: set[str] = set()  # Where only a subfolder can be written to.


def note(root: str, place: str) -> None:
    path = _path(root, place)
    try:
        with suppress(FileExistsError):
            os.mkdir(os.path.dirname(path))
        os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o666))
    except OSError:
        _unsaved.add(path)


def is_noted(root: str, place: str) -> bool:
    path = _path(root, place)
    return path in _unsaved or os.access(path, os.F_OK)


def _path(root: str, place: str) -> str:
    return f"{root}/__pycache__/{digest(os.fsencode(place))}.written"
