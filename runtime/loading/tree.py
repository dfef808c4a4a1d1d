"""Looks at the disk: which Python files a folder has, and what is in the files that matter."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field

from runtime.commands.load_report import LoadError
from runtime.loading import archives, ignore
from runtime.loading.digests import Stamp, content_of, stamp_of
from runtime.loading.ignore import READINGS, IgnoreFile, Reading
from runtime.stores.dialect import storable_text

_SKIPPED = frozenset({"__pycache__", "node_modules", "site-packages"})
_ENVIRONMENT_SIGNS = frozenset({"pyvenv.cfg", "conda-meta"})
_OTHER_KINDS = (".yaml", ".yml", ".pyc", ".tar", ".tgz", ".tar.gz")
_MISNAMED = "The name of this file, or of its folder, is not in UTF-8. Rename it."
_SETTLED_NS = 2_000_000_000  # File times can be this coarse, so a younger stamp proves nothing.


@dataclass
class Listing:
    """What one walk of a folder found."""

    files: dict[str, frozenset[Reading]] = field(default_factory=dict)  # And who sees each.
    folders: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)  # Files whose content is kept somewhere else.
    errors: list[LoadError] = field(default_factory=list)
    refused: list[LoadError] = field(default_factory=list)  # Files that are left out.
    others: list[str] = field(default_factory=list)  # Not Python, but they may be meant as DAGs.

    def add_file(self, path: str, readings: frozenset[Reading]) -> None:
        """For an archive, add the Python files at its top, as Airflow does."""
        if not archives.is_archive(path):
            self.files[path] = readings
            return
        self.others.append(path)
        try:
            top = [name for name in archives.python_files(path) if "/" not in name]
        except archives.BadArchive as error:
            self.refused.append(LoadError(path, str(error)))
        else:
            self.files |= {f"{path}/{name}": readings for name in top if not _is_skipped(name)}


def list_file(path: str) -> Listing:
    links = {path} if os.path.islink(path) else set()
    listing = Listing({}, set(filter(os.path.isdir, [os.path.dirname(path)])), links)
    if os.path.exists(path):
        listing.add_file(path, READINGS)
    return listing


def list_folder(root: str) -> Listing:
    listing = Listing()
    seen: set[str] = set()
    pending: list[tuple[str, list[IgnoreFile], frozenset[Reading]]] = [(root, [], READINGS)]
    for folder, ignores, readings in pending:
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as found:
                entries = {entry.name: entry for entry in found}
            if folder != root and not _ENVIRONMENT_SIGNS.isdisjoint(entries):
                continue
            if storable_text(folder) == folder:  # The watcher takes no other name.
                listing.folders.add(folder)
            own = [entries[name].path for name in ignore.NAMES if name in entries]
            ignores = ignores + [IgnoreFile(path, root) for path in own]
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError) as error:
            message = f"The folder or its ignore file cannot be read: {error}."
            listing.errors.append(LoadError(folder, message))
            continue
        for name, entry in sorted(entries.items()):
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            is_code = name.lower().endswith(".py") or archives.is_archive(name)
            if _is_skipped(name) or not (is_folder or is_code or name.endswith(_OTHER_KINDS)):
                continue
            relative = entry.path[len(root) :].lstrip("/") + "/" * is_folder
            if not (kept := ignore.readings_that_keep(relative, ignores, readings)):
                continue
            if is_folder:
                pending.append((entry.path, ignores, kept))
            elif not is_code:
                listing.others += filter(os.path.isfile, [storable_text(entry.path)])
                continue
            elif (shown := storable_text(entry.path)) != entry.path:
                listing.refused.append(LoadError(shown, _MISNAMED))
                continue
            elif os.path.isfile(entry) if entry.is_symlink() else entry.is_file():
                listing.add_file(entry.path, kept)
            if entry.is_symlink():
                listing.links.add(entry.path)
    return listing


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name in _SKIPPED


class Contents:
    """Digests of files, which are read again only when their stamps change."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Stamp, str]] = {}

    def look(self, paths: set[str]) -> tuple[dict[str, Stamp | None], dict[str, str]]:
        stamps = {path: stamp_of(path) for path in paths}
        settled = time.time_ns() - _SETTLED_NS
        digests: dict[str, str] = {}
        known: dict[str, tuple[Stamp, str]] = {}
        for path, stamp in stamps.items():
            before = self._known.get(path)
            digests[path] = before[1] if before and before[0] == stamp else content_of(path)
            if stamp and stamp[0] < settled:
                known[path] = stamp, digests[path]
        self._known = known
        return stamps, digests
