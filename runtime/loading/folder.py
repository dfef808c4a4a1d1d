"""A folder of DAG files, or one file: imports what has changed, and reports what it found."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import asdict

from runtime.commands.load_report import LoadError, LoadReport
from runtime.errors import NotFound
from runtime.loading import isolation
from runtime.loading.capture import Capturer
from runtime.loading.dag_owners import DagOwners, Result
from runtime.loading.earlier_imports import EarlierImport, EarlierImports, installation_digest
from runtime.loading.imports import Import
from runtime.loading.links import FollowedLinks
from runtime.loading.migration import Scanned, migration_of
from runtime.loading.no_dags import without_dags
from runtime.loading.parsers import PARSER, Parsers
from runtime.loading.scanner import FolderScanner, Snapshot
from runtime.loading.warm_tree import Want, WarmTree
from runtime.loading.watcher import Watcher
from runtime.sdk.protocol import Channel
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import Source
from runtime.settings import Settings

_PAUSE = 0.05  # Between two looks or two reports, so that a burst is taken in batches.
_UNPROMPTED_LOOK = 15.0  # Network file systems send no events.
_RETRY = 5.0
_MANY = 16  # If one look outdates as many files, they may share parsers.

log = logging.getLogger("runtime")


class Folder:
    """`channel_for(semantics)` answers reads of variables and connections at import.

    `known` gives the file of each DAG id that is live already, and so wins over a duplicate.
    With a `tree`, the libraries of Airflow files stay warm there for their tasks.
    With `earlier`, `watch` begins from the stored imports of the files that have not changed.
    """

    def __init__(
        self,
        path: Path,
        settings: Settings,
        channel_for: Callable[[Semantics], Channel],
        known: Mapping[str, str] | None = None,
        tree: WarmTree | None = None,
        earlier: EarlierImports | None = None,
    ) -> None:
        self._tree, self._earlier = tree, earlier
        self.origin = os.path.abspath(path)
        self.loaded = asyncio.Event()
        """Set once the consumer of `watch` has taken every file's first result."""
        self._settings = settings
        self._channel_for = channel_for
        self._known = known or {}
        self._watched: _Loader | None = None

    async def scan(self) -> Scanned:
        """Import everything once."""
        if not os.path.exists(self.origin):
            raise NotFound(f"There is no DAG file or folder at {self.origin}.")
        async with contextlib.aclosing(self._loader()) as loader:
            await loader.look()
            while loader.waiting():
                await loader.news()
            return await loader.scanned()

    async def watch(self) -> AsyncGenerator[LoadReport, None]:
        """The first results as they come, then changes, until it is closed."""
        async with contextlib.aclosing(self._loader()) as loader:
            self._watched = loader
            if self._earlier:
                await loader.begin_from(self._earlier, self.origin)
            await loader.look()
            loader.follow()
            unreported, last = loader.waiting(), None
            while True:
                await loader.news()
                found = loader.report()
                unreported &= loader.waiting()
                if found.loaded or found.dags or last != (found.files, found.errors):
                    last = found.files, found.errors
                    yield found
                await loader.save()
                if not unreported:
                    self.loaded.set()
                await asyncio.sleep(_PAUSE)

    def value_changed(self, kind: str, name: str) -> None:
        """Import again the files that read the "variable" or "connection". Call it on the loop."""
        if self._watched:
            self._watched.value_changed(kind, name)

    def _loader(self) -> _Loader:
        owners = DagOwners(self.origin, self._known)
        return _Loader(self.origin, self._settings, self._channel_for, owners, self._tree)


class _Loader:
    """The work behind one `scan` or `watch`."""

    _snapshot: Snapshot

    def __init__(
        self,
        path: str,
        settings: Settings,
        channel_for: Callable[[Semantics], Channel],
        owners: DagOwners,
        tree: WarmTree | None,
    ) -> None:
        self._settings = settings
        self._channel_for = channel_for
        self._owners = owners
        self._keeps_warm = tree is not None
        self._tree = tree or WarmTree([PARSER.module], settings.import_timeout)
        self._parsers = Parsers(self._tree)
        self._capturer = Capturer()
        self._links = FollowedLinks()
        self._scanner = FolderScanner(path, settings, self._parsers)
        self._watcher: Watcher | None = None
        self._imports: dict[str, Import] = {}  # The latest of each file, maybe still under way.
        self._queue: OrderedDict[str, None] = OrderedDict()
        self._many: set[str] = set()  # Those in the queue that were outdated together.
        self._running: dict[str, asyncio.Task[None]] = {}
        self._awaited: dict[str, asyncio.Event] = {}  # Set when that file's import ends.
        self._tasks: set[asyncio.Task[None]] = set()
        self._has_work = asyncio.Event()
        self._has_news = asyncio.Event()
        self._may_have_changed = asyncio.Event()
        self._fault: BaseException | None = None
        self._announced: object = ()
        self._earlier: EarlierImports | None = None
        self._to_recall: dict[str, tuple[EarlierImport, float]] = {}  # Until the first look.
        self._installation = ""
        self._spawn(self._dispatch())

    def waiting(self) -> set[str]:
        return self._queue.keys() | self._running.keys()

    async def news(self) -> None:
        await self._has_news.wait()
        self._has_news.clear()
        if self._fault:
            raise self._fault

    def report(self) -> LoadReport:
        found = self._owners.report(self.waiting())
        found.errors += self._snapshot.listing.refused
        if unreadable := self._snapshot.listing.errors:
            found.errors += unreadable
            found.files = None  # What cannot be seen may well be there.
        return found

    async def scanned(self) -> Scanned:
        found = self.report()
        migration = migration_of(self._snapshot, self._imports, found)
        empty = await asyncio.to_thread(without_dags, self._snapshot, self._imports)
        return Scanned(**asdict(found), migration=migration, without_dags=empty)

    async def begin_from(self, earlier: EarlierImports, origin: str) -> None:
        self._earlier, self._to_recall = earlier, await earlier.read()
        self._installation = await asyncio.to_thread(installation_digest, origin)

    async def save(self) -> None:
        if self._earlier:
            await self._earlier.save(self._snapshot.plans)

    async def look(self) -> None:
        """Queue each file that is new or whose inputs have changed."""
        inputs = {file for latest in self._imports.values() for file in latest.files}
        to_recall, self._to_recall = self._to_recall, {}
        inputs.update(file for earlier, _ in to_recall.values() for file in earlier.files)
        self._snapshot = snapshot = await self._scanner.sweep(inputs, self._owners.files)
        self._capturer.keep_only(snapshot.digests)
        self._owners.note_files(snapshot.plans.keys())
        if self._watcher:
            self._watcher.follow(snapshot)
        for path in (self._imports.keys() | self._queue.keys()) - snapshot.plans.keys():
            self._abandon(path)
            self._imports.pop(path, None)
            self._tree.forget([path])
        outdated, behind = [], self._links.left_behind(snapshot.target, snapshot.plans)
        for path in reversed(snapshot.plans):
            latest = self._imports.get(path)
            is_due = latest.is_outdated(snapshot) if latest else path not in self._queue
            if is_due or path in behind:
                self._foresee(path)
                if path in to_recall:
                    self._imports[path] = recalled = self._new_import(path, None)
                    self._running[path] = self._spawn(self._recall(recalled, *to_recall[path]))
                else:
                    self._hurry(path)
                outdated += [path] if latest else []
        self._many.update(outdated if len(outdated) >= _MANY else ())
        if any(plan.is_airflow for plan in snapshot.plans.values()):
            self._announce_version()
        self._has_news.set()

    def follow(self) -> None:
        loop = asyncio.get_running_loop()
        notify = self._may_have_changed.set
        self._watcher = Watcher(self._snapshot, lambda: loop.call_soon_threadsafe(notify))
        self._spawn(self._keep_looking())
        self._spawn(self._keep_rescanning())

    def value_changed(self, kind: str, name: str) -> None:
        for path, latest in self._imports.items():
            if latest.depends_on(kind, name):
                self._hurry(path)

    async def aclose(self) -> None:
        self._tree.forget(self._imports.keys() | self._queue.keys())
        self._imports.clear()
        for task in self._tasks:
            task.cancel()
        with anyio.CancelScope(shield=True):
            stopping = [asyncio.to_thread(self._watcher.close)] if self._watcher else []
            try:
                await asyncio.gather(*self._tasks, *stopping, return_exceptions=True)
            finally:
                await self._parsers.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self._fault = task.exception()
            self._has_news.set()

    def _foresee(self, path: str) -> None:
        """Which libraries are worth sharing depends on the files that are still to come."""
        plan, needs = self._snapshot.plans[path], self._snapshot.needs[path]
        version, zone = plan.version if plan.is_airflow else None, self._settings.default_timezone
        source = Source(path, self._snapshot.root, airflow=version, timezone=zone)
        names, is_kept = (
            (*needs.likely, *(needs.in_tasks or ())),
            self._keeps_warm and bool(version),
        )
        if path not in self._tree.wants and not plan.importer:
            self._tree.wants[path] = Want(source, names, is_kept=is_kept)

    def _abandon(self, path: str) -> None:
        self._queue.pop(path, None)
        if task := self._running.pop(path, None):
            task.cancel()
        self._wake_helpers(path)

    def _wake_helpers(self, path: str) -> None:
        if ended := self._awaited.pop(path, None):
            ended.set()

    async def _shown_by_importer(self, latest: Import) -> Result | None:
        """An importer has no importer of its own, so no two wait for each other."""
        if (path := latest.plan.importer) is None:
            return None
        while path in self._queue or path in self._running:
            await self._awaited.setdefault(path, asyncio.Event()).wait()
        return latest.follow(self._imports[path]) if path in self._imports else None

    def _hurry(self, path: str) -> None:
        self._abandon(path)
        self._queue[path] = None
        self._queue.move_to_end(path, last=False)
        self._has_work.set()

    async def _keep_looking(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_UNPROMPTED_LOOK):
                    await self._may_have_changed.wait()
            self._may_have_changed.clear()
            await self.look()
            await asyncio.sleep(_PAUSE)

    async def _keep_rescanning(self) -> None:
        """For inputs that no event tells of, such as the time or a query."""
        while True:
            await asyncio.sleep(self._settings.rescan_interval)
            self._queue.update((path, None) for path in self._imports if path not in self._running)
            self._has_work.set()

    async def _dispatch(self) -> None:
        while True:
            await self._has_work.wait()
            await self._parsers.room()
            if not self._queue:
                self._has_work.clear()
                continue
            path, _ = self._queue.popitem(last=False)
            before = self._imports.get(path)
            latest = self._new_import(path, before)
            self._many.discard(path)
            self._imports[path] = latest
            self._running[path] = self._spawn(self._import(latest, before))
            await asyncio.sleep(0)  # Let it take its place before room is counted again.

    def _new_import(self, path: str, before: Import | None) -> Import:
        return Import(
            path,
            self._snapshot,
            self._settings,
            self._channel_for,
            is_one_of_many=path in self._many,
            keeps_output=self._watcher is None,
            was_swaying=bool(before and before.may_sway_libraries),
        )

    async def _recall(self, latest: Import, earlier: EarlierImport, age: float) -> None:
        path, snapshot = latest.source.path, self._snapshot
        try:
            result = await latest.recall(earlier, snapshot, self._installation, self._capturer)
        except Exception:
            log.exception("The stored import of %s cannot be used.", path)
            result = None
        if result is None:
            del self._running[path], self._imports[path]
        else:
            latest.take_record(self._installation)  # It is stored already.
            self._take(result, latest, None, snapshot.target)
        # Or a process that restarts more often than it rescans would never import the file.
        if result is None or age >= self._settings.rescan_interval:
            self._queue[path] = None
            self._queue.move_to_end(path, last=result is not None)
            self._has_work.set()

    async def _import(self, latest: Import, before: Import | None) -> None:
        path, target = latest.source.path, self._snapshot.target
        try:
            shown = await self._shown_by_importer(latest)
            result = shown or await latest.run(self._parsers, self._capturer)
        except Exception as error:
            log.exception("Loading %s failed.", path)
            result = Result(error=LoadError(path, f"The loader failed on this file: {error!r}"))
        record = latest.take_record(self._installation)
        if self._earlier:
            self._earlier.note(path, record)
        self._take(result, latest, before, target)
        if latest.may_pass_next_time and self._watcher:
            await asyncio.sleep(_RETRY)
            if self._imports.get(path) is latest:
                self._hurry(path)

    def _take(self, result: Result, latest: Import, before: Import | None, target: str) -> None:
        path, digests = latest.source.path, self._snapshot.digests
        if before and result.error:
            # It may not have got far enough to read what must be mended.
            latest.files = {f: digests[f] for f in before.files if f in digests} | latest.files
        elif before and before.source.revision != latest.source.revision:
            # This process may hold helper modules that read what has just changed.
            isolation.outdate(latest.files.keys() - {path})
        del self._running[path]
        self._wake_helpers(path)
        if target != self._snapshot.root:
            self._links.note(path, target, latest.files, result)
        self._owners.record(path, result)
        if result.dags:
            self._tree.settle(latest.want(is_kept=self._keeps_warm and bool(latest.source.airflow)))
        elif not (before and result.error):  # Otherwise its last good version goes on.
            self._tree.forget([path])
        self._has_news.set()
        if latest.source.airflow:
            self._announce_version()
        if self._watcher and latest.warnings != (before.warnings if before else []):
            for warning in latest.warnings:
                log.warning("%s", warning)
        has_moved = target != self._snapshot.target
        if has_moved or any(digests.get(file) != seen for file, seen in latest.files.items()):
            self._may_have_changed.set()

    def _announce_version(self) -> None:
        version, reason = self._snapshot.verdict
        if self._settings.airflow or self._announced == version:
            return
        self._announced, root = version, self._snapshot.root
        if version:
            log.info("Loading the Airflow files in %s as Airflow %d: %s.", root, version, reason)
        else:
            log.warning(
                "Pass --airflow 2 or 3 to schedule the Airflow files in %s: %s.", root, reason
            )
