"""What files' last imports gave, so that a restart need not import the unchanged ones again."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from msgspec import DecodeError, Struct, msgpack

from runtime.commands.versions import digest
from runtime.loading.digests import content_of
from runtime.loading.failures import is_inside
from runtime.loading.messages import Parsed
from runtime.sdk import codec
from runtime.sdk.masking import mask_value
from runtime.sdk.protocol import GetConnection, GetVariable
from runtime.sdk.spec import DagSpec
from runtime.settings import PREFIX
from runtime.stores.errors import StoreError
from runtime.stores.queries.imports import forget_imports
from runtime.stores.queries.reader import PatientReader, rows_with
from runtime.stores.table import Batch
from runtime.stores.tables.dags import IMPORT, ImportRow

if TYPE_CHECKING:
    from runtime.stores.database import Database

FORGOTTEN_AFTER = 30 * 24 * 3600.0
"""For the rows of folders that nobody loads any more."""

# What shells, terminals, service managers and containers set anew for each process.
_OF_THE_PROCESS = (
    *("_", "OLDPWD", "PWD", "SHLVL", "HOSTNAME", "COLUMNS", "LINES", "WINDOWID", "TMUX_PANE"),
    *("SSH_AUTH_SOCK", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "XDG_SESSION_ID"),
    *("INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", "WATCHDOG_PID"),
)


class EarlierImport(Struct):
    """A parser's reply, and how to tell whether it would be the same now.

    The inputs are only named, and have one digest together: some of them are secrets.
    """

    basis: str
    files: list[str]
    asked: list[GetVariable | GetConnection]
    is_airflow: bool
    libraries: tuple[str, ...]
    parsed: Parsed  # Without the text and the digests of files, which are read again.


class EarlierImports:
    """Owns one origin's rows. They only save time, so one that cannot be written is let go."""

    def __init__(self, db: Database, origin: str) -> None:
        self._db, self._origin = db, origin
        self._stored: set[str] = set()
        self._news: dict[str, EarlierImport | None] = {}

    async def read(self) -> dict[str, tuple[EarlierImport, float]]:
        """By file, each with its age in seconds."""
        found = {}
        for row in await rows_with(PatientReader(self._db), IMPORT, origin=self._origin):
            self._stored.add(row.file)
            with contextlib.suppress(DecodeError):  # Another release wrote it.
                earlier = msgpack.decode(row.result, type=EarlierImport)
                found[row.file] = earlier, abs(time.time() - row.at)
        return found

    def note(self, file: str, latest: EarlierImport | None) -> None:
        is_storable = latest and not any(_has_secret(dag.spec) for dag in latest.parsed.dags)
        self._news[file] = latest if is_storable else None

    async def save(self, files: Collection[str]) -> None:
        """Write what was noted, and drop the rows of what is not among `files`."""
        news, self._news = self._news, {}
        batch, now, was_empty = Batch(), time.time(), not self._stored
        for file, latest in (news | dict.fromkeys(self._stored.difference(files))).items():
            if latest:
                batch.put(IMPORT, ImportRow(self._origin, file, now, msgpack.encode(latest)))
                self._stored.add(file)
            elif file in self._stored:
                batch.delete(IMPORT, origin=self._origin, file=file)
                self._stored.remove(file)
        if not batch:
            return
        with contextlib.suppress(StoreError):
            await self._db.write(batch)
            if was_empty:  # A new origin may have taken the place of another.
                await forget_imports(self._db, before=now - FORGOTTEN_AFTER)


def installation_digest(root: str) -> str:
    """Stands for what any import may rest on unseen: Python, its packages and the environment."""
    environment = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name not in _OF_THE_PROCESS and not name.startswith(PREFIX)
    )
    surroundings = sys.version, sys.path, environment, _working_directory()
    return digest(ascii([*surroundings, *_package_folders(), *_other_modules(root)]).encode())


def _working_directory() -> str:
    """A relative path means another file from another one."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def _other_modules(root: str) -> Iterator[list[str]]:
    """The names on the rest of the path, as an import may have looked for one in vain."""
    for folder in map(os.path.abspath, sys.path if _working_directory() else ()):
        if not (folder.endswith("-packages") or is_inside(os.path.join(folder, ""), root)):
            with contextlib.suppress(OSError):
                names = (name.removesuffix(".py") for name in os.listdir(folder))
                yield sorted(name for name in names if name.isidentifier() and name[:2] != "__")


def _package_folders() -> Iterator[tuple[str, list[int]]]:
    """With the times of what an installer writes. The folder's own changes with `__pycache__`."""
    for folder in sys.path:
        if folder.endswith("-packages"):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                written = (e for e in entries if e.name.endswith("-info") or e.is_file())
                yield content_of(folder), sorted(entry.stat().st_mtime_ns for entry in written)


def _has_secret(spec: DagSpec) -> bool:
    """Whether the leader would encrypt a part of it."""
    parts = [codec.encode(task.executor_config) for task in spec.tasks if task.executor_config]
    parts += [watcher.kwargs for asset in spec.assets for watcher in asset.watchers]
    return any(mask_value(value) != value for value in map(codec.readable, parts))
