"""One watcher of file events for each event loop, shared by every wait on a file.

An event is only a hint to look again. Some file systems send none, so waits also poll.
"""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from collections.abc import Iterable
from fnmatch import fnmatchcase
from glob import has_magic
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from watchfiles._rust_notify import RustNotify

log = logging.getLogger(__name__)

Place = tuple[str, str]
"""A folder's real path, and a name or pattern inside it."""

_STEP_MS = 15
_DELETED = 3


class _Folder:
    """Who waits in one folder. Plain names are looked up, so an event costs only its own waits."""

    def __init__(self) -> None:
        self.names: dict[str, set[asyncio.Event]] = {}
        self.patterns: dict[str, set[asyncio.Event]] = {}

    def table(self, name: str) -> dict[str, set[asyncio.Event]]:
        return self.patterns if has_magic(name) else self.names

    def wake(self, name: str) -> None:
        matching = (waits for text, waits in self.patterns.items() if fnmatchcase(name, text))
        _set_all([self.names.get(name, set()), *matching])

    def wake_all(self) -> None:
        _set_all([*self.names.values(), *self.patterns.values()])


class FileWatch:
    """One wait's interest in some places. `changed` is set when it should look again."""

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self._places: frozenset[Place] = frozenset()

    def move_to(self, places: frozenset[Place]) -> None:
        """Watch these places from now on; none, to stop."""
        added, removed = places - self._places, self._places - places
        self._places = places
        for place in added:
            _Watcher.current().add(place, self.changed)
        for place in removed:
            _Watcher.current().remove(place, self.changed)
        if added:
            self.changed.set()  # Something may have happened there since the caller looked.


class _Watcher:
    _of_loop: ClassVar[dict[asyncio.AbstractEventLoop, _Watcher]] = {}

    @classmethod
    def current(cls) -> _Watcher:
        loop = asyncio.get_running_loop()
        if loop not in cls._of_loop:
            cls._of_loop[loop] = cls(loop)
        return cls._of_loop[loop]

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._folders: dict[str, _Folder] = {}
        self._outdated = threading.Event()  # The thread should read `_folders` again.
        self._stopped = False
        threading.Thread(target=self._watch, name="runtime-file-events").start()

    def add(self, place: Place, wait: asyncio.Event) -> None:
        path, name = place
        if path not in self._folders:
            self._folders[path] = _Folder()
            self._outdated.set()
        self._folders[path].table(name).setdefault(name, set()).add(wait)

    def remove(self, place: Place, wait: asyncio.Event) -> None:
        path, name = place
        folder = self._folders[path]
        table = folder.table(name)
        table[name].remove(wait)
        if not table[name]:
            del table[name]
        if not folder.names and not folder.patterns:
            del self._folders[path]
            self._stopped = not self._folders
            self._outdated.set()
        if self._stopped:
            del self._of_loop[self._loop]

    def _deliver(self, changes: Iterable[tuple[int, str]]) -> None:
        for kind, path in changes:
            parent, name = os.path.split(path)
            if folder := self._folders.get(parent):
                folder.wake(name)
            if kind == _DELETED and (folder := self._folders.get(path)):
                folder.wake_all()
                self._outdated.set()  # One made in its place is not watched yet.

    def _now_watching(self, paths: Iterable[str]) -> None:
        for path in paths:
            if folder := self._folders.get(path):
                folder.wake_all()

    def _watch(self) -> None:
        """The thread. A notifier's folders are fixed, so it is replaced when they change."""
        notifier: RustNotify | None = None
        watched: set[tuple[str, _Folder]] = set()
        renew_after = 0.0
        try:
            while not self._stopped and threading.main_thread().is_alive():
                if self._outdated.is_set() and (began := time.monotonic()) >= renew_after:
                    self._outdated.clear()
                    wanted = set(self._folders.copy().items())
                    previous, notifier = notifier, _open_notifier([path for path, _ in wanted])
                    if previous is not None:
                        with previous:  # It overlaps the new one, so no event falls between them.
                            self._relay(previous)
                    self._loop.call_soon_threadsafe(
                        self._now_watching, [path for path, _ in wanted - watched]
                    )
                    watched = wanted
                    renew_after = (
                        began + (time.monotonic() - began) * 3
                    )  # Costly with many folders.
                self._relay(notifier)
        except RuntimeError:
            if not self._loop.is_closed():
                raise
        finally:
            if notifier is not None:
                notifier.close()

    def _relay(self, notifier: RustNotify | None) -> None:
        if notifier is None:
            time.sleep(_STEP_MS / 1000)
            return
        changes = notifier.watch(_STEP_MS, _STEP_MS, _STEP_MS, None)
        if not isinstance(changes, str):
            self._loop.call_soon_threadsafe(self._deliver, changes)


def _open_notifier(paths: list[str]) -> RustNotify | None:
    # `watchfiles.awatch` does not say when it has begun to watch, which a wait needs to know.
    from watchfiles._rust_notify import RustNotify

    try:
        return RustNotify(
            [path for path in paths if os.path.isdir(path)], False, False, 0, False, True
        )
    except (OSError, RuntimeError) as error:
        log.warning("File events are not available, so waits for files only poll: %s", error)
        return None


def _set_all(groups: Iterable[set[asyncio.Event]]) -> None:
    for waits in groups:
        for wait in waits:
            wait.set()
