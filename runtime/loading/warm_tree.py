"""A tree of warm processes, so that a library is imported once for all the files that need it.

Each server has the libraries of its parent and some more. A parser or a worker is forked from the
server that has the most of its file's libraries and no others.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from runtime.airflow.providers import package_of
from runtime.loading import modules
from runtime.loading.digests import Stamp, stamp_of
from runtime.loading.messages import LIBRARY_REPORTS, Preload, Preloaded
from runtime.loading.sharing import most_shared
from runtime.processes.process import Process, Program, RootForkServer
from runtime.sdk.operators.child_process import RAW_ENVIRONMENT
from runtime.sdk.workloads import Source
from runtime.stores.background import Background

_PROGRAM = Program(module="runtime.loading.library_server", reports=LIBRARY_REPORTS)
_MOST = 32  # Servers. What they lack, each file's own processes import.
_MANY = 12  # With as many servers, none is made for a single file, or to spare only a little.
_LITTLE = 2_000_000  # As a weight: about a tenth of a second.
_UNWEIGHED = 20_000
_MOST_FAILURES = 3  # For one file, since each costs an import.
_WEIGHT = attrgetter("weight")
_TIDY_EVERY = 0.25
_TRUSTED = 1.0  # Seconds for which the installed files count as unchanged, for a task.

log = logging.getLogger("runtime")


@dataclass
class Want:
    """The libraries of one file: as its text shows them, or as its last import has proved."""

    source: Source
    names: tuple[str, ...]
    is_kept: bool = False  # They stay warm however long nothing runs.
    is_quick: bool = False  # Given these, its import takes no longer than a fork or two.
    may_learn: bool = False  # What its tasks import may be added.


@dataclass(eq=False)
class Server:
    """One warm process."""

    process: Process
    folder: Source | None = None  # The root has none.
    names: frozenset[str] = frozenset()
    weight: int = 0
    reads: dict[str, str] = field(default_factory=dict)  # As in `Parsed`.
    stamps: dict[str, Stamp | None] = field(default_factory=dict)  # Of the files that it rests on.
    loading: asyncio.Task[None] | None = None
    needed_until: float = 0.0
    claims: int = 0  # Jobs that will be forked from it as soon as there is room for them.
    checked_at: float = 0.0
    is_outdated: bool = False

    @property
    def is_current(self) -> bool:
        return self.process.is_usable and not self.is_outdated


class WarmTree:
    """Owns the servers, which are there only while something needs them or a file is kept warm.

    Whoever forks from it calls `join` first and `leave` last. `programs` are the modules of the
    programs that an Airflow folder's servers get ready.
    """

    def __init__(self, programs: Sequence[str] = (), import_timeout: float = 30.0) -> None:
        self.wants: dict[str, Want] = {}
        """By the file's path."""
        self.weights: dict[str, int] = {}
        """By the module's name, a guess at the work of importing it."""
        self._programs, self._timeout = list(programs), import_timeout
        self._servers: list[Server] = []  # Each comes after its parent.
        self._spawned_with: object = None
        self._unshareable: set[str] = set()
        self._users = 0
        self._timer: asyncio.TimerHandle | None = None
        self._tasks, self._closing = Background(), Background()

    def join(self) -> None:
        self._users += 1

    async def leave(self) -> None:
        self._users -= 1
        if not self._users:
            for task in self._tasks:
                task.cancel()
            if self._timer:
                self._timer.cancel()
                self._timer = None
            for server in self._servers:
                if server.folder is None:
                    self._end(server)
            self._servers.clear()
            await asyncio.gather(*self._tasks, *self._closing, return_exceptions=True)

    def want_of(self, source: Source) -> Want | None:
        """Only the very files that were imported have proved what they need."""
        want = self.wants.get(source.path)
        is_same = want and want.source.files == source.files and source.is_stored
        return want if want and is_same and _folder_of(want.source) == _folder_of(source) else None

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.wants.pop(path, None)
        self._tidy_soon()

    def settle(self, want: Want) -> None:
        """Note what a file has proved to need. For the same files, what was learnt still holds."""
        if want.may_learn and (known := self.want_of(want.source)):
            want.names = tuple(dict.fromkeys((*want.names, *known.names)))
        self.wants[want.source.path] = want
        best = self._best(_folder_of(want.source), frozenset(want.names))
        if want.is_kept and self._users and not (best and best.names.issuperset(want.names)):
            self._spawn(self._warm_ahead(want))
        self._tidy_soon()

    async def _warm_ahead(self, want: Want) -> None:
        await self.server(want.source, want.names, patience=0.0)

    async def server(
        self,
        source: Source | None,
        names: Sequence[str],
        *,
        patience: float,
        is_exact: bool = False,
    ) -> Server:
        """The server to fork from at once. It stays for `patience` seconds after its last child.

        `is_exact` notices a library that has changed within the last second too.
        """
        self._check(0.0 if is_exact else _TRUSTED)
        folder = _folder_of(source) if source and (source.airflow or names) else None
        is_kept = bool(source and (want := self.wants.get(source.path)) and want.is_kept)
        failures = 0
        while True:
            if self._unshareable:
                names = [name for name in names if _library_of(name) not in self._unshareable]
            server = self._best(folder, frozenset(names)) or self._root()
            if folder and failures < _MOST_FAILURES:
                server = self._extend(server, folder, names, is_kept)
            server.needed_until = max(server.needed_until, time.monotonic() + patience)
            self._tidy_soon()
            if not server.loading:
                return server
            await asyncio.wait([server.loading])
            failures += not server.is_current

    def _best(self, folder: Source | None, names: frozenset[str]) -> Server | None:
        return max(self._fitting(folder, names), key=_WEIGHT, default=None)

    def _fitting(self, folder: Source | None, names: frozenset[str]) -> list[Server]:
        return [
            s for s in self._servers if s.folder == folder and s.is_current and s.names <= names
        ]

    def _root(self) -> Server:
        if root := self._best(None, frozenset()):
            return root
        path = modules.host_path()
        # Installing or removing a package changes its folder.
        stamps = {each: stamp_of(each) for each in path if each.endswith("-packages")}
        self._spawned_with = path, RAW_ENVIRONMENT.copy()
        self._unshareable.clear()
        self._servers.append(Server(RootForkServer(_PROGRAM, path), stamps=stamps))
        return self._servers[-1]

    def _extend(self, best: Server, folder: Source, names: Sequence[str], is_kept: bool) -> Server:
        """A new server that has more of the names, if one is worth having, or one to wait for."""
        if best.folder is None:
            return self._start(best, folder, [], self._programs if folder.airflow else [])
        if best.names.issuperset(names) or len(self._servers) >= _MOST:
            return best
        fitting, has_many = self._fitting(folder, frozenset(names)), len(self._servers) >= _MANY
        wanted = Counter(w.names for w in self.wants.values() if _folder_of(w.source) == folder)
        sets = [(frozenset(each), files) for each, files in wanted.items()]
        # Below each small server that other files have made, the bulk would be imported again.
        server = best if 2 * best.weight >= self._weigh(names) else min(fitting, key=_WEIGHT)
        while not server.loading:
            lacking = [name for name in names if name not in server.names]
            below = [each for each in sets if server.names <= each[0]]
            if not (added := most_shared(lacking, below, self._weigh, _LITTLE * has_many)):
                break
            goal = server.names.union(added)
            if further := [s for s in fitting if s.names >= goal]:
                server = min(further, key=_WEIGHT)
            elif partway := [s for s in fitting if server.names < s.names < goal]:
                server = max(partway, key=_WEIGHT)
            else:
                return self._start(server, folder, added, [])
        if server.loading:
            return server
        if is_kept and not (best.loading or has_many):
            return self._start(best, folder, [n for n in names if n not in best.names], [])
        return best

    def _weigh(self, names: Iterable[str]) -> int:
        return sum(self.weights.get(name, _UNWEIGHED) for name in names)

    def _start(
        self, parent: Server, folder: Source, added: list[str], programs: list[str]
    ) -> Server:
        process, names = parent.process.fork(_PROGRAM), parent.names.union(added)
        reads, stamps = parent.reads.copy(), parent.stamps.copy()
        server = Server(process, folder, names, self._weigh(names), reads, stamps)
        server.loading = self._spawn(self._load(server, parent, Preload(folder, added, programs)))
        self._servers.append(server)
        return server

    async def _load(self, server: Server, parent: Server, order: Preload) -> None:
        reply = None
        try:
            reply = await server.process.order_within(order, Preloaded, self._timeout)
        except TimeoutError:
            pass  # The file will meet the same, and be told.
        finally:
            server.loading = None
            if reply is None or reply.unshareable is not None:
                server.process.kill()
        if reply and reply.unshareable is None:
            server.reads |= reply.reads
            server.stamps |= reply.stamps
            server.needed_until = max(server.needed_until, time.monotonic() + _TRUSTED)
        elif parent.is_current:
            blamed = [order.names[reply.unshareable or 0]] if reply else order.names
            self._unshareable.update(map(_library_of, blamed))
            log.debug("Each file imports %s itself: it cannot be shared.", ", ".join(blamed))
            if reply and reply.unshareable:
                # Those that follow may fail too, and each failure would cost these again.
                self._start(parent, order.source, order.names[: reply.unshareable], [])

    def _check(self, trusted: float) -> None:
        """Stop using what was imported from files, or in an environment, that has changed since."""
        now = time.monotonic()
        if not (
            due := [s for s in self._servers if s.is_current and s.checked_at + trusted <= now]
        ):
            return
        has_moved = self._spawned_with != (modules.host_path(), RAW_ENVIRONMENT)
        stamps = {path: stamp_of(path) for path in set[str]().union(*(s.stamps for s in due))}
        for server in due:
            server.checked_at = now
            server.is_outdated = has_moved or not server.stamps.items() <= stamps.items()

    def _tidy_soon(self) -> None:
        if self._timer is None and self._servers:
            self._timer = asyncio.get_running_loop().call_later(_TIDY_EVERY, self._tidy)

    def _tidy(self) -> None:
        self._timer, now = None, time.monotonic()
        kept = _kept(self.wants) if any(server.folder for server in self._servers) else {}
        lasting = set[Process]()
        for server in reversed(self._servers.copy()):
            process = server.process
            is_kept = any(server.names <= each for each in kept.get(server.folder, ()))
            is_awaited = server.loading or server.claims or server.needed_until > now
            is_needed = server.is_current and is_awaited
            if (server.is_current and is_kept) or lasting.intersection(process.children):
                lasting.add(process)
            elif not (process.is_usable and (process.children or is_needed)):
                self._servers.remove(server)
                self._end(server)
        if len(lasting) < len(self._servers):
            self._tidy_soon()

    def _end(self, server: Server) -> None:
        if isinstance(server.process, RootForkServer):
            self._closing.start(server.process.close(), "runtime closing a fork server")
        else:
            server.process.kill()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._tasks.start(work, "runtime importing libraries")


def _kept(wants: Mapping[str, Want]) -> dict[Source | None, set[frozenset[str]]]:
    kept: dict[Source | None, set[frozenset[str]]] = {}
    for folder, names in {(_folder_of(w.source), w.names) for w in wants.values() if w.is_kept}:
        kept.setdefault(folder, set()).add(frozenset(names))
    return kept


def _folder_of(source: Source) -> Source:
    """All that a library can learn of the file that imports it."""
    return Source("", source.folder, airflow=source.airflow, timezone=source.timezone)


def _library_of(name: str) -> str:
    """If one module of a library cannot be shared, the others would mostly import that one."""
    if package_of(name):
        return name
    parts = name.split(".")
    return ".".join(parts[: 3 if parts[0] in ("google", "azure") else 1])
