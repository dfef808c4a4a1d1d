"""A thread that says when a folder is worth another look, and costs next to nothing until then."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable

from runtime.loading import archives, ignore
from runtime.loading.digests import stamp_of
from runtime.loading.scanner import Snapshot

_TICK = 0.3
_QUIET_MS, _LONGEST_BURST_MS = 50, 250
_POLLED_A_TICK = 200

log = logging.getLogger("runtime")


class Watcher:
    """Listens to the folders of the latest snapshot, and polls the few files outside them."""

    def __init__(self, snapshot: Snapshot, notify: Callable[[], object]) -> None:
        self._notify = notify
        self._closed = threading.Event()
        self._has_warned = False
        self._next_poll = self._next_tick = 0.0
        self._is_outdated = self._has_told = False
        self._target: int | None = None
        self.follow(snapshot)
        self._thread = threading.Thread(target=self._run, name="runtime-watcher", daemon=True)
        self._thread.start()

    def follow(self, snapshot: Snapshot) -> None:
        folders, links = snapshot.listing.folders, snapshot.listing.links
        self._polled = {
            path: stamp
            for path, stamp in snapshot.stamps.items()
            if path in links or os.path.dirname(path) not in folders or _is_linked(path, snapshot)
        }
        self._snapshot = snapshot

    def close(self) -> None:
        """Blocks for a moment."""
        self._closed.set()
        self._thread.join()

    def is_set(self) -> bool:
        """Whether to stop listening to the present folders; watchfiles asks this as it waits.

        It asks only once it listens, and however many events come, so this also keeps the time.
        """
        if (now := time.monotonic()) >= self._next_tick:
            # The first time, for whatever happened before we listened.
            if not self._next_tick or self._poll():
                self._notify()
            self._next_tick = now + _TICK
            self._is_outdated |= _identity(self._snapshot.root) != self._target
        self._has_told = False
        is_current = not self._is_outdated and self._folders == self._snapshot.listing.folders
        return self._closed.is_set() or not is_current

    def _run(self) -> None:
        while not self._closed.is_set():
            self._folders = self._snapshot.listing.folders
            try:
                if self._folders:
                    self._listen()
                    continue
            except FileNotFoundError:
                pass  # The next look will leave that folder out.
            except (OSError, RuntimeError) as error:
                if not self._has_warned:
                    self._has_warned = True
                    log.warning(
                        "Polling %s: it cannot be watched (%s).", self._snapshot.root, error
                    )
            self._closed.wait(_TICK)
            if self._folders or os.path.exists(self._snapshot.root):
                self._notify()

    def _listen(self) -> None:
        import watchfiles

        def take(change: watchfiles.Change, path: str) -> bool:
            """Lets nothing through, since watchfiles would write it to the host's log."""
            # If a deleted folder is back already, it is another folder to the system.
            self._is_outdated |= change is watchfiles.Change.deleted and path in self._folders
            if not self._has_told and self._matters(path):
                self._has_told = True  # Once for a burst.
                self._notify()
            return False

        self._target = _identity(self._snapshot.root)
        self._next_tick, self._is_outdated = 0.0, False
        for _ in watchfiles.watch(
            *self._folders,
            watch_filter=take,
            stop_event=self,
            debounce=_LONGEST_BURST_MS,
            step=_QUIET_MS,
            rust_timeout=0,
            force_polling=False,
            recursive=False,
            ignore_permission_denied=True,
        ):
            pass

    def _matters(self, path: str) -> bool:
        known = self._snapshot.digests
        return (
            path.lower().endswith((".py", archives.SUFFIX, *ignore.NAMES))
            or path in known
            or os.path.dirname(path) in known
            or os.path.isdir(path)
        )

    def _poll(self) -> bool:
        polled, now = self._polled, time.monotonic()
        if now < self._next_poll:
            return False
        self._next_poll = now + _TICK * len(polled) / _POLLED_A_TICK
        return any(stamp_of(path) != stamp for path, stamp in polled.items())


def _is_linked(path: str, snapshot: Snapshot) -> bool:
    return path not in snapshot.listing.files and os.path.islink(path)


def _identity(folder: str) -> int | None:
    """Changes when a link to the folder is pointed elsewhere, as deployment tools do."""
    stamp = stamp_of(folder)
    return stamp[-1] if stamp else None
