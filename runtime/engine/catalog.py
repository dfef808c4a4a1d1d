"""Stores the DAGs that were loaded as versions, and gives the core their plans and code."""

from __future__ import annotations

import logging
import socket
from copy import copy
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from msgspec import msgpack
from msgspec.structs import astuple, replace

from runtime.commands.load_report import FoundDag, LoadError, LoadReport
from runtime.commands.versions import steady_start, version_digest
from runtime.core.assets import uris
from runtime.core.containment import contain, describe
from runtime.core.dag_index import DagIndex
from runtime.core.model import LiveDag
from runtime.core.placement import check_executors
from runtime.engine.lineage_recorder import Recorder
from runtime.engine.pacing import RUN_WORK
from runtime.engine.version_files import FileKeeper
from runtime.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    OperationError,
    retired_dag,
    unknown_dag,
)
from runtime.lineage.sql_prefetch import has_sql, tables_in
from runtime.principal import grants_column
from runtime.sdk.spec import DagSpec
from runtime.sdk.workloads import Source
from runtime.stores.dialect import storable_text
from runtime.stores.errors import NoSecretKey
from runtime.stores.queries.dags import find_version, source_of, spec_of
from runtime.stores.queries.leader import unconsumed_events
from runtime.stores.tables.dags import (
    FILE,
    LOAD_ERROR,
    SOURCE,
    VERSION,
    DagRow,
    LoadErrorRow,
    SourceRow,
    VersionRow,
)

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.sdk.timetables.schedule import Schedule, Tick

log = logging.getLogger("runtime")


class _Undo(NamedTuple):
    """How a DAG stood before a deployment that is not committed yet. A new one has no copies."""

    file: str
    dag: LiveDag | None
    row: DagRow | None


class Catalog:
    """Owns the indexes of versions in use, the load errors, and the undoing of a deployment."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.lineage = Recorder(engine)
        self._dag_indexes: WeakValueDictionary[tuple[str, int], DagIndex] = WeakValueDictionary()
        self._origins: set[str] = set()  # Those that this process loads.
        self._refused: dict[str, dict[str, LoadError]] = {}  # By origin and file.
        self._errors: dict[str, dict[str, LoadError]] = {}
        self._undo: dict[str, _Undo] = {}
        self._taken_back: list[LoadError] = []
        self._files = FileKeeper(engine.services.session.vault)
        hosting, placer = engine.services.hosting, engine.core.placer
        placer.resources, placer.has_middleware = set(hosting.resources), bool(hosting.middleware)
        engine.services.code_cache.sources_in_use = self._sources_in_use

    def stored(self, dag_id: str) -> LiveDag:
        dags = self._engine.core.dags
        if dag_id not in dags:
            raise unknown_dag(dag_id, dags)
        return dags[dag_id]

    def deployed(self, dag_id: str) -> LiveDag:
        dag = self.stored(dag_id)
        if dag.row.retired:
            raise retired_dag(dag_id, dag.row.file)
        return dag

    async def newest(self, dag: LiveDag) -> DagIndex:
        dag.dag_index = dag.dag_index or await self.dag_index(dag, dag.row.version)
        return dag.dag_index

    async def dag_index(self, dag: LiveDag, version: int) -> DagIndex:
        dag_id, db = dag.row.dag_id, self._engine.db
        if dag_index := self._dag_indexes.get((dag_id, version)):
            return dag_index
        row = await find_version(db, dag_id, version)
        if row is None:
            raise NotFound(f"Version {version} of DAG {dag_id!r} is no longer stored.")
        dag_index = DagIndex(spec_of(row), version, source_of(row))
        self._dag_indexes[dag_id, version] = dag_index
        return dag_index

    def schedule(self, dag: LiveDag) -> Schedule | None:
        """The DAG's timetable, unless it has none or it is custom code that is not here."""
        if dag.schedule or dag.dag_index is None:
            return dag.schedule
        return self._build_schedule(dag, dag.dag_index.spec, dag.source)

    def manual_tick(
        self, dag: LiveDag, date: float, stands_in: bool
    ) -> Tick | tuple[float, float, float]:
        """A run that `stands_in` for the scheduled one of its date covers what that would."""
        try:
            if (schedule := self.schedule(dag)) is None:
                return date, date, date
            return (stands_in and schedule.on(date)) or schedule.manual(date)
        except (Exception, SystemExit) as error:
            raise InvalidInput(
                f"The timetable of DAG {dag.row.dag_id!r} gives no interval for that logical "
                f"date: {type(error).__name__}: {error}"
            ) from error

    async def deploy(self, found: LoadReport, *, is_here: bool) -> list[LoadError]:
        """Store what was found. From another process, take only DAGs whose code we lack."""
        engine, work = self._engine, 0
        refused = self._taken_back = []
        await self._recall_asset_events(found)
        for each in found.dags:
            dag_id = each.spec.dag_id
            dag = engine.core.dags.get(dag_id)
            if not (is_here or dag is None or dag.source is None):
                continue
            self._undo[dag_id] = _Undo(each.source.path, copy(dag), copy(dag.row) if dag else None)
            try:
                await self._store(found.origin, each, is_here)
            except (OperationError, NoSecretKey) as refusal:
                self.take_back(dag_id, str(refusal))
            except Exception as error:
                if engine.tick.is_fatal(error):
                    raise
                log.exception("DAG %r cannot be deployed.", dag_id)
                self.take_back(dag_id, describe(error))
            work += RUN_WORK + len(each.spec.tasks)
            if work >= engine.pacer.size:
                work = 0
                await self._commit_stored()
                await engine.pacer.pause()
        await self._commit_stored()
        engine.core.freshness.forget_unbounded()
        if is_here:
            self._origins.add(found.origin)
            await self._store_errors(found, refused)
            await self._retire_missing(found)
            await self.lineage.write()
        return refused

    def take_back(self, dag_id: str, reason: str) -> bool:
        """If the DAG is being deployed, leave it as it was, and give its file a load error."""
        if (undo := self._undo.pop(dag_id, None)) is None:
            return False
        core = self._engine.core
        self._files.take_back(dag_id)
        self._taken_back.append(LoadError(undo.file, reason))
        if (dag := core.dags.get(dag_id)) is None:
            return True
        if undo.row is None or undo.row.version != dag.row.version:
            self._dag_indexes.pop((dag_id, dag.row.version), None)
            core.changes.rows.pop((VERSION, (dag_id, dag.row.version)), None)
        core.assets.subscribe(dag, undo.row.assets if undo.row else "")
        if undo.dag and undo.row:
            dag.row, dag.dag_index, dag.source = undo.row, undo.dag.dag_index, undo.dag.source
            dag.schedule = undo.dag.schedule
        else:
            dag.row.retired = True
            core.changes.dags.pop(dag_id, None)
            del core.dags[dag_id]
        core.timers.cancel(dag.timer)
        if undo.dag and dag.dag_index and dag.source:
            self._engine.tick.attempt(core.install, dag, dag.dag_index, dag.source)
        elif not undo.dag:
            core.assets.refresh(dag)
        return True

    async def use_stored_code(self, dag: LiveDag) -> None:
        """Let a DAG of ours whose file is gone or broken go on with the source that was kept."""
        row = dag.row
        is_broken = row.file in self._errors.get(row.origin, ())
        if row.origin in self._origins and (row.retired or is_broken):
            dag_index = await self.newest(dag)
            if dag_index.source.is_stored and dag.source is not dag_index.source:
                dag.schedule = self.schedule(dag)
                self._engine.core.install(dag, dag_index, dag_index.source)
                await self._engine.lapses.declare([dag])

    def forget(self, dag_id: str) -> None:
        self._files.forget(dag_id)
        for key in [key for key in self._dag_indexes if key[0] == dag_id]:
            del self._dag_indexes[key]

    def _sources_in_use(self) -> list[Source]:
        """Safe on any thread."""
        return [each.source for ref in self._dag_indexes.valuerefs() if (each := ref())]

    async def _commit_stored(self) -> None:
        """Before any tick can make a run of a version that the database may refuse."""
        try:
            await self.lineage.write()
            await self._engine.tick.flush()
            await self._engine.lapses.declare([self.stored(dag_id) for dag_id in self._undo])
        finally:
            self._undo.clear()
            self._files.committed()

    async def _recall_asset_events(self, found: LoadReport) -> None:
        """Give DAGs that come back the events that were stored for them while they were retired."""
        engine = self._engine
        known = (engine.core.dags.get(each.spec.dag_id) for each in found.dags)
        returning = [dag for dag in known if dag and dag.row.retired and dag.row.assets]
        if returning:
            await engine.tick.flush()
        for dag in returning:
            uses, dag.asset_events = await unconsumed_events(engine.db, dag.row.dag_id), {}
            for use in uses:
                dag.asset_events.setdefault(use.uri, []).append(use.event)

    async def _store(self, origin: str, found: FoundDag, is_here: bool) -> None:
        found = replace(found, spec=await self._engine.dispatcher.sealer.seal_spec(found.spec))
        core, spec, source = self._engine.core, found.spec, found.source
        dag = core.dags.get(spec.dag_id)
        if is_here:
            self._check(origin, found, dag)
        is_new = bool(found.files) and not (dag and dag.row.digest == version_digest(spec, source))
        for file in await self._files.rows(found, is_new=is_new, now=core.now):
            core.changes.put(FILE, file)
        if dag is None:
            row = DagRow(
                dag_id=spec.dag_id,
                version=0,
                origin="",
                file="",
                project="",
                schedule="",
                tags="",
                owner=None,
                description=None,
                created_at=core.now,
                paused=spec.paused_upon_creation,
            )
            dag = core.dags[spec.dag_id] = LiveDag(row)
        row, before = dag.row, astuple(dag.row)
        version, was_deployed = row.version, row.version > 0 and not row.retired
        spec = self._version(row, found)
        row.origin, row.file, row.retired = origin, source.path, False
        row.host = socket.gethostname() if is_here else None
        row.parse_seconds = found.parse_seconds
        _describe(row, spec)
        core.assets.subscribe(dag, "\n".join(sorted(set(uris(spec.schedule.assets)))))
        if astuple(row) != before:
            core.changes.dags[row.dag_id] = dag
        dag_index = self._dag_indexes.get((row.dag_id, row.version))
        if dag_index is None or dag_index.spec != spec:
            dag_index = DagIndex(spec, row.version, source)
        dag.dag_index = self._dag_indexes[row.dag_id, row.version] = dag_index
        if row.version != version or not was_deployed:
            # SQL was read beforehand, unless the DAG then seemed to be deployed as it is.
            tables = found.tables or (await tables_in([spec]) if has_sql(spec) else {})
            self.lineage.stored(row, spec, tables, was_deployed=was_deployed)
        if is_here:
            dag.schedule = self._safe_schedule(dag, spec, source)
            self._engine.tick.attempt(core.install, dag, dag_index, source)
            if not version and source.semantics.may_have_run_elsewhere and core.schedules_runs:
                core.schedules.warn_of_replay(dag)

    def _check_placement(self, spec: DagSpec, source: Source) -> None:
        check_executors(spec, self._engine.settings)
        self._engine.core.placer.check_resources(spec, source)

    def _check(self, origin: str, found: FoundDag, dag: LiveDag | None) -> None:
        self._check_placement(found.spec, found.source)
        if dag and dag.source and not dag.row.retired and dag.row.origin != origin:
            raise Conflict(
                f"The DAG id {dag.row.dag_id!r} is used by both {dag.row.file} and "
                f"{found.source.path}. Rename one of them."
            )

    def _version(self, row: DagRow, found: FoundDag) -> DagSpec:
        """Store a new version if the DAG has changed, and return the spec to go by."""
        core, spec = self._engine.core, found.spec
        new_digest, text_digest = version_digest(spec, found.source), found.source.text_digest
        built_at = found.built_at or core.now
        if new_digest == row.digest:
            spec = steady_start(spec, row, built_at)
        else:
            row.version, row.digest = row.version + 1, new_digest
            version = VersionRow(
                dag_id=row.dag_id,
                version=row.version,
                digest=new_digest,
                created_at=core.now,
                spec=msgpack.encode(spec),
                source=msgpack.encode(found.source),
                text_digest=text_digest or None,
                git_commit=found.commit,
            )
            core.changes.put(VERSION, version)
            if text_digest and (SOURCE, (text_digest,)) not in core.changes.rows:
                core.changes.put(SOURCE, SourceRow(text_digest, (found.text or "").encode()))
        row.start_date = spec.schedule.start_date
        if row.start_date is not None and row.start_date == found.spec.schedule.start_date:
            row.start_seen_at = built_at
        return spec

    def _safe_schedule(self, dag: LiveDag, spec: DagSpec, source: Source) -> Schedule | None:
        try:
            return self._build_schedule(dag, spec, source)
        except (Exception, SystemExit):
            log.exception("DAG %r gets no scheduled runs: its timetable failed.", spec.dag_id)
            return None

    def _build_schedule(
        self, dag: LiveDag, spec: DagSpec, source: Source | None
    ) -> Schedule | None:
        if spec.schedule.timetable is None:
            return None
        from runtime.sdk.timetables.schedule import Schedule

        if not spec.schedule.is_custom:
            return Schedule(spec.schedule, dag.row.created_at)
        code = source and self._engine.services.code_cache.get(
            source, spec.dag_id, even_outdated=True
        )
        return Schedule(spec.schedule, dag.row.created_at, code.timetable) if code else None

    async def _store_errors(self, found: LoadReport, refused: list[LoadError]) -> None:
        core, origin = self._engine.core, found.origin
        kept = self._refused.get(origin, {}).items()
        exists = set(found.files if found.files is not None else (file for file, _ in kept))
        standing = {f: error for f, error in kept if f in exists and f not in found.loaded}
        self._refused[origin] = standing | {error.file: error for error in refused}
        errors = self._refused[origin] | {error.file: error for error in found.errors}
        known = self._errors.get(origin)
        if errors == known:
            return
        await self._engine.tick.flush()
        self._errors[origin] = errors
        core.changes.batch.delete(LOAD_ERROR, origin=origin)
        for file, error in errors.items():
            name, message = storable_text(file), storable_text(error.message)
            core.changes.put(LOAD_ERROR, LoadErrorRow(origin, name, error.line, message, core.now))
            if (known or {}).get(file) != error:
                log.error("%s%s: %s", name, f":{error.line}" if error.line else "", message)

    async def _retire_missing(self, found: LoadReport) -> None:
        core, errors = self._engine.core, self._errors[found.origin]
        if found.files is None and not errors:
            return
        files, loaded = set(found.files or ()), set(found.loaded) - errors.keys()
        defined = {each.spec.dag_id for each in found.dags}
        with_callbacks = {callback.dag for callback in core.callbacks.pending.values()}
        for dag in [dag for dag in core.dags.values() if dag.row.origin == found.origin]:
            row = dag.row
            is_gone = row.file not in files or (row.file in loaded and row.dag_id not in defined)
            if is_gone and found.files is not None and not row.retired and core.schedules_runs:
                row.retired, dag.source = True, None
                self.lineage.gone(row)
                core.changes.dags[row.dag_id] = dag
                core.schedules.arm(dag)
                core.assets.refresh(dag)
            has_work = dag.runs or dag.unloaded or dag in with_callbacks
            is_needed = has_work if row.retired else row.file in errors
            if is_needed and (row.dag_id not in defined or dag.source is None):
                try:
                    if row.dag_id not in defined or await self._accepts_stored(dag):
                        await self.use_stored_code(dag)
                except Exception as error:
                    if self._engine.tick.is_fatal(error):
                        raise
                    contain(core, error, dag)

    async def _accepts_stored(self, dag: LiveDag) -> bool:
        """For a DAG that was refused: whether the version before it can run here."""
        stored = await self.newest(dag)
        try:
            self._check_placement(stored.spec, stored.source)
        except OperationError:
            return False
        return True


def _describe(row: DagRow, spec: DagSpec) -> None:
    row.project, row.owner, row.description = spec.project, spec.owner, spec.description
    row.schedule, row.grants = spec.schedule.summary, grants_column(spec.access)
    row.partitions = spec.schedule.partitions.kind if spec.schedule.partitions else None
    row.tags = "".join(f"\n{tag}" for tag in spec.tags) + "\n"
