"""One watcher of file events for each event loop, shared by every wait on a file.

An event is only a hint to look again. Some file systems send none, so waits also poll.
"""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from fnmatch import fnmatchcase
from glob import has_magic
from typing import Any, ClassVar

log = logging.getLogger(__name__)

Place = tuple[str, str]
"""A folder's real path, and a name or pattern inside it."""

Notifier = Generator[object, None, None]
"""Each step of it waits a moment for events. Closing it ends the watch."""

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
    """Owns an event loop's watch on folders, which its file triggers share."""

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
        self._stopped = self._is_renewing = False
        self._notifier: Notifier | None = None  # It belongs to the thread.
        self._watched: set[str] = set()  # The folders that it is known to cover.
        self._deleted: set[str] = set()  # Since the last renewal began, which may have missed it.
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
            if kind != _DELETED:
                continue
            self._watched.discard(path)  # A folder made in its place is not watched yet.
            if folder := self._folders.get(path):
                self._deleted.add(path)
                folder.wake_all()
                self._outdated.set()

    def _now_watching(self, paths: set[str]) -> None:
        """Wake the waits whose folder has just become watched, or has turned out to be gone."""
        for path in paths ^ self._watched:
            if folder := self._folders.get(path):
                folder.wake_all()
        self._watched = paths - self._deleted

    def _watch(self) -> None:
        """The thread. A notifier's folders are fixed, so it is replaced when they change."""
        renew_after = 0.0
        while not self._stopped and threading.main_thread().is_alive():
            if self._outdated.is_set() and (began := time.monotonic()) >= renew_after:
                self._is_renewing = True
                self._renew()
                self._is_renewing = False
                renew_after = began + (time.monotonic() - began) * 3  # Costly with many folders.
            self._relay(self._notifier)
        if self._notifier is not None:
            self._notifier.close()

    def _renew(self) -> None:
        self._outdated.clear()
        self._on_loop(set.clear, self._deleted)
        wanted = set(self._folders.copy())
        present = {path for path in wanted if os.path.isdir(path)}
        if present != wanted:
            self._on_loop(self._deliver, [(_DELETED, path) for path in wanted - present])
        try:
            previous, self._notifier = self._notifier, _open_notifier(present, self._take)
        except FileNotFoundError:  # One has gone just now.
            self._outdated.set()
            return
        if previous is not None:
            self._relay(previous)  # It overlaps the new one, so no event falls between them.
            previous.close()
        self._on_loop(self._now_watching, present)

    def _relay(self, notifier: Notifier | None) -> None:
        if notifier is None:
            time.sleep(_STEP_MS / 1000)
            return
        try:
            next(notifier)
        except (OSError, RuntimeError, StopIteration):
            # A name that is not UTF-8 breaks a notifier for good, and its events are lost.
            self._on_loop(self._now_watching, set())
            self._outdated.set()
            time.sleep(_STEP_MS / 1000)

    def _take(self, kind: int, path: str) -> bool:
        """watchfiles logs what passes this filter, and ends a step only for that or for silence.

        So an event passes only when the thread has other things to do.
        """
        self._on_loop(self._deliver, [(kind, path)])
        is_ending = self._stopped or not threading.main_thread().is_alive()
        return is_ending or self._is_renewing or self._outdated.is_set()

    def _on_loop(self, call: Callable[[Any], None], argument: object) -> None:
        try:
            self._loop.call_soon_threadsafe(call, argument)
        except RuntimeError:  # The loop is closed.
            self._stopped = True


def _open_notifier(paths: set[str], take: Callable[[int, str], bool]) -> Notifier | None:
    from watchfiles import watch

    notifier = watch(
        *(path for path in paths if os.access(path, os.R_OK) or not os.path.isdir(path)),
        watch_filter=take,
        debounce=_STEP_MS,
        step=_STEP_MS,
        rust_timeout=_STEP_MS,
        yield_on_timeout=True,
        force_polling=False,
        recursive=False,
        ignore_permission_denied=False,
    )
    try:
        next(notifier)  # It begins to watch with its first step, which a wait needs to know.
        return notifier
    except FileNotFoundError:
        raise
    except (OSError, RuntimeError) as error:
        log.warning("File events are not available, so waits for files only poll: %s", error)
        return None


def _set_all(groups: Iterable[set[asyncio.Event]]) -> None:
    for waits in groups:
        for wait in waits:
            wait.set()
