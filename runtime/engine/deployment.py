"""The DAGs that one runtime was given: kept current, and handed to its engine while it leads."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Awaitable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import anyio
from msgspec.structs import replace

from runtime.commands import Deploy, Deposed
from runtime.commands.load_report import FoundDag, LoadError, LoadReport
from runtime.core.dag_index import DagIndex
from runtime.core.placement import check_executors
from runtime.core.resources import check_resources
from runtime.engine.channel import ImportChannel
from runtime.engine.moved_folders import left_behind
from runtime.engine.version_files import save_files
from runtime.errors import Conflict, InvalidInput, OperationError
from runtime.lineage.sql_prefetch import read_ahead
from runtime.loading.git import commit_of
from runtime.loading.objects import describe
from runtime.loading.program import program_stamps
from runtime.queries.adopted import with_adopted_version
from runtime.sdk.decorators.dags import DAG
from runtime.sdk.spec import DagSpec
from runtime.sdk.workloads import Source
from runtime.stores.queries.dags import deployed_files_by_origin, find_dag, origins_loaded_on
from runtime.stores.queries.reader import PatientReader, patiently
from runtime.stores.tables.secrets import CONNECTION, VARIABLE

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.engine.process_services import ProcessServices
    from runtime.loading.folder import Folder

PROGRAM = "program"
"""The origin of DAG objects."""

REPLACED_KEPT = 16
"""How many replaced objects of a DAG stay though no run here uses them. A follower cannot tell."""

log = logging.getLogger("runtime")


class Deployment:
    """Owns the latest DAGs that this process has loaded, and hands them to each of its terms."""

    def __init__(
        self,
        services: ProcessServices,
        given: Sequence[Any],
        previous: Sequence[Any] = (),
        *,
        imports_all: bool = False,
    ) -> None:
        self._imports_all = imports_all  # Also the files whose stored imports still hold.
        self._installed: WeakSet[Engine] = WeakSet()
        self._services, self._session = services, services.session
        self._paths = [Path(each) for each in given if isinstance(each, str | os.PathLike)]
        self._loading = bool(self._paths)
        self.places = [os.path.abspath(path) for path in self._paths]
        self.objects: dict[str, Source] = {}  # The sources of the DAG objects, by id.
        self._arguments: dict[str, str] | None = None
        services.arguments = self._digest_arguments
        if services.can_share:  # Now, before a deploy replaces the files that were imported.
            services.program = program_stamps(self.places)
        self._news = asyncio.Condition()
        self._reports: dict[str, LoadReport] = {}  # The latest of each origin, without its DAGs.
        self._dags: dict[str, dict[str, FoundDag]] = {}
        self._known: dict[str, str] = {}  # The origin of each DAG that was handed on.
        self._stored: set[str] = set()
        objects = [each for each in given if not isinstance(each, str | os.PathLike)]
        self._keep(LoadReport(PROGRAM, self._describe(objects)))
        for dag in objects:
            services.code_cache.add(dag)
        self._deploying = asyncio.Lock()
        self._known = dict.fromkeys(self._dags[PROGRAM], PROGRAM)
        self._previous = self._compile_previous(previous)

    async def install(self, engine: Engine) -> None:
        """Give a new leader all that is loaded."""
        engine.core.placer.previous = self._previous
        await read_ahead(self._session.db, self._whole(PROGRAM))
        answers = {each: engine.inbox.submit(Deploy(self._whole(each))) for each in self._reports}
        await asyncio.gather(*map(_deployed, answers.values()))
        for refusal in answers[PROGRAM].result():
            raise InvalidInput(refusal.message)
        self._installed.add(engine)

    @property
    def is_installed(self) -> bool:
        """Whether this process leads, and its leader has been given what was loaded."""
        return self._services.engine in self._installed

    async def follow(self) -> None:
        """Load the files, and go on loading them as they change."""
        if not self._paths:
            return
        from runtime.loading.earlier_imports import EarlierImports
        from runtime.loading.folder import Folder

        db, settings, folders = PatientReader(self._session.db), self._session.settings, []
        stored = await deployed_files_by_origin(db)
        # The other version would give the same files other intervals than their history has.
        settings = await with_adopted_version(db, settings)
        async with anyio.create_task_group() as group:
            for path in self._paths:
                known = stored.get(origin := os.path.abspath(path))
                earlier = None if self._imports_all else EarlierImports(self._session.db, origin)
                channel_for = partial(ImportChannel, self._services)
                tree = self._services.warm_tree
                folders.append(Folder(path, settings, channel_for, known, tree, earlier))
                group.start_soon(self._watch, folders[-1])
            group.start_soon(self._finish_loading, folders, stored)
            await self._watch_values(folders)

    @property
    def is_loading(self) -> bool:
        return self._loading

    async def loaded(self) -> None:
        await self._until(None)

    async def await_dag(self, dag_id: str) -> None:
        """Wait while a file that may define the DAG is loading, and see that it is stored."""
        await self._until(dag_id)
        while self._session.leader and not self.is_installed:  # A term has only just begun.
            await asyncio.sleep(0.005)
        origin = self._known.get(dag_id)
        found = origin and self._dags[origin].get(dag_id)
        if not origin or not found or self._session.leader or dag_id in self._stored:
            return
        if not await find_dag(self._session.db, dag_id):
            # A command is stored in clear, so the files do not travel in it.
            await save_files(self._session, found)
            alone = replace(self._reports[origin], dags=[replace(found, files={})], loaded=[])
            await read_ahead(self._session.db, alone)
            await self._session.submit(Deploy(alone))
        self._stored.add(dag_id)

    def own_code(self, spec: DagSpec) -> DAG | None:
        """The DAG, if it is loaded here and has that version's params."""
        for dags in self._dags.values():
            if (found := dags.get(spec.dag_id)) and found.spec.params == spec.params:
                return self._services.code_cache.get(found.source, spec.dag_id, even_outdated=True)
        return None

    async def deploy(self, objects: Sequence[Any]) -> None:
        """Add DAG objects, or put them in the place of those with their ids."""
        cache = self._services.code_cache
        async with self._deploying:
            described = self._describe(objects)
            for found in described:
                self._check_added(found)
            for dag, found in zip(objects, described, strict=True):
                if old := self._dags[PROGRAM].get(dag.dag_id):
                    self._keep_replaced(old, found)
                cache.add(dag)
                self._known[dag.dag_id] = PROGRAM
            self._keep(report := LoadReport(PROGRAM, described))
            await read_ahead(self._session.db, report)
            if engine := self._services.engine:
                with contextlib.suppress(Deposed):  # Then its next term is given them.
                    for refusal in await engine.submit(Deploy(report)):
                        raise InvalidInput(refusal.message)
            for found in described:
                await self.await_dag(found.spec.dag_id)

    def _digest_arguments(self) -> dict[str, str]:
        if self._arguments is None:
            from runtime.loading.arguments import given_digest

            cache = self._services.code_cache
            dags = (cache.get(source, dag_id) for dag_id, source in self.objects.items())
            self._arguments = {dag.dag_id: given_digest(dag) for dag in dags if dag is not None}
        return self._arguments

    def _check_added(self, found: FoundDag) -> None:
        dag_id = found.spec.dag_id
        check_executors(found.spec, self._session.settings)
        if engine := self._services.engine:
            engine.core.placer.check_resources(found.spec, found.source)
        for origin, dags in self._dags.items():
            if origin != PROGRAM and dag_id in dags:
                path = dags[dag_id].source.path
                raise Conflict(f"The DAG id {dag_id!r} is used by {path}. Rename one of them.")

    def _keep_replaced(self, old: FoundDag, new: FoundDag) -> None:
        """The runs that began with an object finish with it."""
        if old.source == new.source:
            return
        cache, dag_id = self._services.code_cache, old.spec.dag_id
        kept = self._previous.setdefault(dag_id, [])
        kept.insert(0, DagIndex(old.spec, 0, cache.set_aside(old.source, dag_id)))
        in_use = {source.revision for source in cache.sources_in_use()}
        for index in kept[REPLACED_KEPT:]:
            if index.source.revision not in in_use:
                kept.remove(index)
                cache.drop_previous(index.source, dag_id)

    def doubt_store(self) -> None:
        """The database has lost commits, and with them perhaps DAGs that we had stored."""
        self._stored.clear()

    async def _until(self, dag_id: str | None) -> None:
        if self._loading and dag_id not in self._known:
            async with self._news:
                await self._news.wait_for(lambda: not self._loading or dag_id in self._known)

    def _whole(self, origin: str) -> LoadReport:
        return replace(self._reports[origin], dags=list(self._dags[origin].values()))

    def _describe(self, objects: Sequence[Any]) -> list[FoundDag]:
        settings, found = self._session.settings, dict[str, FoundDag]()
        for dag in objects:
            if not isinstance(dag, DAG):
                hint = " Call a @dag function to get its DAG." if callable(dag) else ""
                raise InvalidInput(f"{dag!r:.100} in `dags` is neither a DAG nor a path.{hint}")
            if dag.dag_id in found:
                raise InvalidInput(f"Two DAGs in `dags` have the id {dag.dag_id!r}. Rename one.")
            found[dag.dag_id] = describe(dag, settings.default_timezone)
            found[dag.dag_id].built_at = self._session.clock.now()
            check_resources(found[dag.dag_id].spec, self._services.hosting.resources)
            if (count := len(found[dag.dag_id].spec.tasks)) > settings.max_tasks:
                raise InvalidInput(
                    f"DAG {dag.dag_id!r} has {count:,} tasks, over the limit of "
                    f"{settings.max_tasks:,}. Split it, or raise the max_tasks setting."
                )
        return list(found.values())

    def _compile_previous(self, objects: Sequence[Any]) -> dict[str, list[DagIndex]]:
        indexes: dict[str, list[DagIndex]] = {}
        timezone = self._session.settings.default_timezone
        for dag in objects:
            if not isinstance(dag, DAG):
                raise InvalidInput(
                    f"{dag!r:.100} in `previous` is not a DAG object. Files need no `previous`: "
                    "their earlier versions are stored."
                )
            if dag.dag_id not in self._known and not self._paths:
                raise InvalidInput(
                    f"DAG {dag.dag_id!r} is in `previous`, but no DAG in `dags` has that id. "
                    "Keep it in `dags` until its runs have ended."
                )
            found = self._services.code_cache.add_previous(dag, timezone)
            check_executors(found.spec, self._session.settings)
            indexes.setdefault(dag.dag_id, []).append(DagIndex(found.spec, 0, found.source))
        return indexes

    def _keep(self, found: LoadReport) -> None:
        dags, loaded = self._dags.setdefault(found.origin, {}), set(found.loaded)
        if found.files is not None:
            files = set(found.files) - loaded
            for dag_id in [key for key, each in dags.items() if each.source.path not in files]:
                del dags[dag_id]
        dags |= {each.spec.dag_id: each for each in found.dags}
        if found.origin == PROGRAM:
            self.objects = {dag_id: each.source for dag_id, each in dags.items()}
            self._arguments = None
        if earlier := self._reports.get(found.origin):
            loaded |= set(earlier.loaded) & set(found.files or ())
        broken = {error.file for error in found.errors}
        self._reports[found.origin] = replace(found, dags=[], loaded=list(loaded - broken))

    async def _watch(self, folder: Folder) -> None:
        async with contextlib.aclosing(folder.watch()) as reports:
            async for report in reports:
                commit = await commit_of(report.origin) if report.dags else None
                for each in report.dags:
                    each.commit = commit
                found = await self._with_code(report)
                try:
                    await read_ahead(self._session.db, found)
                except Exception:  # The leader then reads each DAG's SQL, and blames the right one.
                    log.exception("The SQL in %s cannot be read ahead.", found.origin)
                await self._hand_on(found)
                self._known |= {each.spec.dag_id: found.origin for each in found.dags}
                async with self._news:
                    self._news.notify_all()

    async def _hand_on(self, found: LoadReport) -> None:
        self._keep(found)
        if leader := self._session.leader:
            with contextlib.suppress(Deposed):
                await _deployed(leader.submit(Deploy(found)))

    async def _with_code(self, found: LoadReport) -> LoadReport:
        """Import the files whose code is called here: a timetable, a mapper, a param's class."""
        errors = {}
        for each in found.dags:
            if each.spec.schedule.needs_code or any(
                p.needs_code for p in each.spec.params.values()
            ):
                channel = ImportChannel(self._services, each.source.semantics)
                try:
                    await self._services.code_cache.load_found(each, channel)
                except Exception as error:
                    errors[each.source.path] = LoadError(each.source.path, str(error))
        return replace(found, errors=[*found.errors, *errors.values()]) if errors else found

    async def _finish_loading(
        self, folders: list[Folder], stored: dict[str, dict[str, str]]
    ) -> None:
        try:
            for folder in folders:
                await folder.loaded.wait()
            reports = [self._reports[folder.origin] for folder in folders]
            ids = {dag_id for folder in folders for dag_id in self._dags[folder.origin]}
            local = await origins_loaded_on(PatientReader(self._session.db), socket.gethostname())
            for found in await asyncio.to_thread(list, left_behind(stored, reports, ids, local)):
                await self._hand_on(found)
        finally:
            self._loading = False
            with anyio.CancelScope(shield=True):
                async with self._news:
                    self._news.notify_all()

    async def _watch_values(self, folders: list[Folder]) -> None:
        """Shared variables and connections are inputs of the files that read them at import."""

        async def read() -> set[tuple[str, str, float]]:
            return {
                (kind, name, stamp)
                for kind, table in (("variable", VARIABLE), ("connection", CONNECTION))
                for name, stamp in (await self._session.vault.stamps(table)).items()
            }

        seen = await patiently(read)
        async for _ in self._session.db.hints():
            stamps = await patiently(read)
            for kind, name, _stamp in stamps ^ seen:
                for folder in folders:
                    folder.value_changed(kind, name)
            seen = stamps
            await asyncio.sleep(0.25)  # On SQLite every commit is a hint.


async def _deployed(answer: Awaitable[list[LoadError]]) -> None:
    """The leader logs a deployment that fails, and goes on with the DAGs that it has."""
    with contextlib.suppress(OperationError):
        await answer
