"""Triggers that wait for a file: woken by file events, with a poll behind them."""

from __future__ import annotations

import asyncio
import glob
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath

from runtime.triggers.base import BaseEventTrigger, TriggerEvent
from runtime.triggers.file_events import FileWatch, Place
from runtime.triggers.host import current_host
from runtime.triggers.polling import PollingTrigger

MOST_PLACES = 1000
"""How many folders one pattern may watch. The poll covers the rest."""


class FileTrigger(PollingTrigger):
    """Fires with True once the path or glob matches a file, or a folder that holds one."""

    shareable = True

    def __init__(self, filepath: str, recursive: bool = False, poke_interval: float = 5.0) -> None:
        super().__init__(poke_interval)
        self.filepath = os.fspath(filepath)
        self.recursive = recursive

    async def check(self) -> TriggerEvent | None:
        found = await asyncio.to_thread(find_file, self.filepath, self.recursive)
        if found is None:
            return None
        self.log.info("Found %s", found)
        return TriggerEvent(True)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        yield await self._next_event()

    async def _next_event(self) -> TriggerEvent:
        watch = FileWatch()
        try:
            while True:
                watch.changed.clear()
                if event := await self.check():
                    return event
                watch.move_to(await asyncio.to_thread(self._places))
                await self._wait(watch.changed)
        finally:
            watch.move_to(frozenset())

    def _places(self) -> frozenset[Place]:
        return frozenset(islice(_places(self.filepath, self.recursive), MOST_PLACES))

    async def _wait(self, changed: asyncio.Event) -> None:
        if changed.is_set():
            return
        host = current_host.get()

        poll = asyncio.ensure_future(host.sleep(self.poke_interval))
        poll.add_done_callback(lambda _: None if poll.cancelled() else changed.set())
        try:
            await changed.wait()
            if poll.done():
                poll.result()
        finally:
            poll.cancel()


class FileDeleteTrigger(FileTrigger, BaseEventTrigger):
    """Waits for exactly this file, deletes it and fires, so that each arrival counts once."""

    shareable = False

    def __init__(self, filepath: str, poke_interval: float = 5.0) -> None:
        super().__init__(filepath, poke_interval=poke_interval)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while True:
            yield await self._next_event()

    async def check(self) -> TriggerEvent | None:
        if await asyncio.to_thread(os.path.isfile, self.filepath):
            # Not in a thread: a cancellation there would delete the file and lose its event.
            with suppress(FileNotFoundError):
                os.unlink(self.filepath)
                return TriggerEvent(True)
        return None

    def _places(self) -> frozenset[Place]:
        return frozenset(_places(glob.escape(self.filepath), recursive=False))


def find_file(pattern: str, recursive: bool = False) -> str | None:
    """A file that matches, or that lies in a folder that matches."""
    for path in glob.iglob(pattern, recursive=recursive):
        if os.path.isfile(path):
            return path
        for folder, _, names in os.walk(path):
            if names:
                return os.path.join(folder, names[0])
    return None


def _places(pattern: str, recursive: bool) -> Iterator[Place]:
    """Each existing folder in which a new entry could bring the pattern closer to a match."""
    parts = PurePath(os.path.join(glob.escape(os.getcwd()), pattern)).parts
    depth = next((i for i, part in enumerate(parts) if glob.has_magic(part)), len(parts) - 1) or 1
    while depth > 1 and not os.path.isdir(os.path.join(*parts[:depth])):
        depth -= 1
    if depth < len(parts):  # Even if it has just gone: the watcher will say so.
        yield os.path.realpath(os.path.join(*parts[:depth])), parts[depth]
    for end in range(depth + 1, len(parts)):
        for folder in glob.iglob(os.path.join(*parts[:end], ""), recursive=recursive):
            yield os.path.realpath(folder), parts[end]
            if parts[end - 1] == "**":
                yield os.path.realpath(folder), "*"
    for match in glob.iglob(os.path.join(*parts, ""), recursive=recursive):
        for folder, _, _ in os.walk(match):
            yield os.path.realpath(folder), "*"
