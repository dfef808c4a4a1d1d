"""Finds the stored files that a program changed for the task which started it.

No system says who wrote a file, and a deploy may come while the program runs. So a change counts
as the program's only if it was also told of the file: its command, its own variables or a script
that these name has the file's name, or a folder that holds it below the DAG folder.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from runtime.loading import written
from runtime.loading.digests import LARGEST_READ, digest
from runtime.loading.stored_files import StoredFiles

MOST_SCRIPTS, LONGEST_SCRIPT = 16, 64 * 1024

_WORD = re.compile(r"[\w./+-]+")


class ProgramWrites:
    """Owns what the files that one program was told of held when it began."""

    def __init__(
        self,
        files: StoredFiles,
        places: Collection[str],
        command: Any,
        cwd: Any = None,
        env: Mapping[Any, Any] | None = None,
    ) -> None:
        own = [value for name, value in (env or {}).items() if os.environ.get(str(name)) != value]
        given = [*(command if isinstance(command, list | tuple) else [command]), *own]
        texts = [os.fsdecode(each) for each in given if isinstance(each, str | bytes | os.PathLike)]
        text, folders = _follow(texts, os.path.abspath(os.fsdecode(cwd or ".")))
        inside = tuple(f"{place}/" for place in files.places(folders) if place)
        self._root = files.root
        self._before = {
            place: self._state(place)
            for place in places
            if os.path.basename(place) in text or place.startswith(inside)
        }

    def note(self) -> None:
        """The program has ended. A link that leads elsewhere by now was swapped by a deploy."""
        before, self._before = self._before, {}
        for place, (path, contents) in before.items():
            path_now, contents_now = self._state(place)
            if path_now == path and contents_now != contents:
                written.note(self._root, place)

    def _state(self, place: str) -> tuple[str, str | None]:
        path = os.path.realpath(os.path.normpath(os.path.join(self._root, place)))
        data = _live(path, LARGEST_READ + 1)
        return path, None if data is None else digest(data)


def _follow(given: Iterable[str], cwd: str) -> tuple[str, list[str]]:
    """These texts with those of the scripts that they name, and the folders that any names."""
    texts, folders, seen, scripts = list(given), [cwd], {cwd}, 0
    for text in texts:
        for word in dict.fromkeys(_WORD.findall(text)):
            for folder in (cwd, folders[-1]):  # The last is where a `cd` may have led.
                if (path := os.path.normpath(os.path.join(folder, word))) in seen:
                    continue
                seen.add(path)
                if os.path.isdir(path):
                    folders.append(path)
                elif scripts < MOST_SCRIPTS and (data := _live(path, LONGEST_SCRIPT)):
                    scripts += 1
                    texts += [] if b"\0" in data else [os.fsdecode(data)]
    return "\n".join(texts), folders


def _live(path: str, most: int) -> bytes | None:
    """Not through `open`, which would give the stored contents."""
    try:
        if stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe or a device has effects.
            with open(os.open(path, os.O_RDONLY), "rb") as file:
                return file.read(most)
    except (OSError, ValueError):
        pass
    return None
