"""Records which files and folders an import looks at, through Python's audit events."""

from __future__ import annotations

import functools
import os
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from runtime.loading.digests import MISSING, content_of
from runtime.loading.failures import is_called_by_folder, is_inside

_SYSTEM = ("/proc", "/sys", "/dev", "/usr/lib", "/usr/share")
_WRITING = os.O_WRONLY | os.O_RDWR
_REMOVING = frozenset({"os.remove", "os.rmdir", "os.rename", "shutil.rmtree"})
_OUTSIDE = frozenset(
    {"socket.connect", "sqlite3.connect", "subprocess.Popen", "os.system", "os.posix_spawn"}
)


def _only_passes_on(module: str) -> bool:
    is_wrapper = module in (__name__, "runtime.loading.overlay")
    return is_wrapper or module.partition(".")[0] in ("os", "genericpath", "pathlib", "glob")


class Reads:
    """An audit hook cannot be removed, so a process has one of these for all its imports."""

    @staticmethod
    @functools.cache
    def for_folder(root: str) -> Reads:
        return Reads(root)

    def __init__(self, root: str) -> None:
        self._root = root
        self._digests: dict[str, str] = {}
        self._written: set[str] = set()
        self._removed: set[str] = set()
        self.probed: dict[str, int] = {}  # The kind of each path that was only asked about.
        self.missed: set[str] = set()  # Those that the folder's own code did not find.
        self.has_asked_outside = False  # A server, a database or a program.
        self._is_on = False
        self._busy = threading.local()
        package = os.path.dirname(os.path.dirname(__file__))
        ours = [os.path.realpath(f"{package}/{part}") for part in ("sdk", "triggers")]
        library = os.path.dirname(os.__file__)
        self._fixed = tuple(f"{folder}/" for folder in (*_SYSTEM, library, package, *ours))
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_on and event in _OUTSIDE:
            self.has_asked_outside = True
        if self._is_on and event in _REMOVING and arguments[-1] in (None, -1):  # No `dir_fd`.
            with suppress(OSError, TypeError):
                self._removed.add(os.path.abspath(os.fsdecode(arguments[0])))
        if not self._is_on or event not in ("open", "os.listdir", "os.scandir"):
            return
        if getattr(self._busy, "on", False) or isinstance(arguments[0], int):
            return
        self._busy.on = True
        try:
            path = os.path.abspath(os.fsdecode(arguments[0] or "."))
            if event == "open" and arguments[2] & _WRITING:
                self._written.update((path, os.path.dirname(path)))
            elif not self._is_fixed(path):
                caller = sys._getframe(1).f_globals.get("__name__", "")
                self._note(path, event == "open", "importlib" in caller)
        except (OSError, TypeError, ValueError):
            pass  # The call itself will refuse such a path, in its own words.
        finally:
            self._busy.on = False

    def probe(self, original: Callable[..., os.stat_result], path: Any, **kw: Any) -> Any:
        """In place of `os.stat`, which has no audit event and is behind every `exists`."""
        kind = 0
        try:
            status = original(path, **kw)
            kind = stat.S_IFMT(status.st_mode)
            return status
        finally:
            is_plain = kw.get("dir_fd") is None and kw.get("follow_symlinks", True)
            if self._is_on and is_plain and isinstance(path, str | bytes | os.PathLike):
                whole = os.path.abspath(os.fsdecode(path))
                if whole.isprintable() and not self._is_fixed(whole):
                    self.probed.setdefault(whole, kind)
                    if not kind and is_called_by_folder(_only_passes_on):
                        self.missed.add(whole)

    def _is_fixed(self, path: str) -> bool:
        if is_inside(path, self._root):
            return False
        return path.startswith(self._fixed) or "/site-packages" in path or "/dist-packages" in path

    def _note(self, path: str, is_open: bool, by_importlib: bool) -> None:
        if path.endswith(".pyc"):
            folder, name = os.path.split(path)
            path = os.path.join(os.path.dirname(folder), name.partition(".")[0] + ".py")
        # Python lists every folder that it imports from, which makes no file in it an input.
        if (is_open and os.path.isdir(path)) or (by_importlib and not is_open):
            return
        if path not in self._digests and path.isprintable():
            self._digests[path] = content_of(path)

    def start(self) -> None:
        self._digests, self._written, self._is_on = {}, set(), True
        self.probed, self.missed, self.has_asked_outside = {}, set(), False
        self._removed = set()

    def is_scratch(self, path: str) -> bool:
        """Whether the import wrote or removed it, as it does a lock or a temporary folder."""
        return path in self._written or not self._removed.isdisjoint(
            map(str, (path, *PurePath(path).parents))
        )

    def so_far(self) -> set[str]:
        return set(self._digests.copy())

    def finish(self) -> dict[str, str]:
        """Leaves out what the import itself wrote or removed, or it would set itself off again."""
        self._is_on = False
        return {
            path: digest
            for path, digest in self._digests.copy().items()
            if path not in self._written
            and (not self.is_scratch(path) if digest == MISSING else os.path.exists(path))
        }
