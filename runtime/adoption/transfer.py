"""The steps of an adoption, in their order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from runtime.adoption import assets, configuration
from runtime.adoption.history import History, tick_of
from runtime.adoption.logs import LogFolder
from runtime.adoption.report import AdoptedDag, Adoption
from runtime.commands import Command, Deploy
from runtime.commands.adoption import BeginAdoption, FinishAdoption
from runtime.commands.load_report import FoundDag, LoadReport
from runtime.core.assets import uris
from runtime.core.dag_index import DagIndex
from runtime.engine.sealing import Sealer
from runtime.engine.secret_recorder import SecretRecorder
from runtime.engine.version_files import save_files
from runtime.errors import Conflict, NotFound, suggestion
from runtime.lineage.sql_prefetch import read_ahead
from runtime.queries.history.counting import catch_up
from runtime.queries.records import when
from runtime.sdk import masking
from runtime.sdk.spec import DagSpec
from runtime.sdk.timetables.schedule import Schedule, Tick
from runtime.session.session import Session, local_actor
from runtime.stores.airflow_history import runs, state
from runtime.stores.airflow_history.schema import AirflowDatabase
from runtime.stores.queries.adoption import adopted_one, new_uses, takes_paused_flag
from runtime.stores.queries.dags import find_dag, find_version, source_of, spec_of
from runtime.stores.queries.reader import patiently
from runtime.stores.signing import signing_key
from runtime.stores.table import Batch
from runtime.stores.tables.adoption import ADOPTED, AdoptedRow

T = TypeVar("T")

ALIVE_FOR = 60.0
"""How long after its last heartbeat one of Airflow's processes is taken to be running."""

DAGS_AT_ONCE = 200
MANUAL_RUNS_AHEAD = 1000

Progress = Callable[[str, int, int], None]
"""Is told what is being copied, and how many runs of how many are done."""


class Transfer:
    """Owns the two open databases and the report. After a dry run nothing has been written."""

    def __init__(
        self, airflow: AirflowDatabase, session: Session, progress: Progress, *, dry_run: bool
    ) -> None:
        self.airflow, self.session, self.db = airflow, session, session.db
        self.report = Adoption(airflow.major, dry_run)
        self.began_at = session.clock.now()
        self.users: dict[str, str] = {}
        self.event_keys = assets.EventKeys()
        self._secrets = SecretRecorder(session.db, session.vault)
        self._sealer = Sealer(partial(patiently, signing_key, self.db, session.settings.secret_key))
        self._progress, self._subject, self._done, self._total = progress, "", 0, 0
        self._actor = local_actor()
        self._last_dates: dict[str, float] = {}
        self._specs: list[DagSpec] = []  # Of all that the folder loads, chosen or not.

    async def write(self, batch: Batch) -> None:
        if batch and not self.report.dry_run:
            if masking.known:
                await self._secrets.add_to(batch)
            await patiently(self.db.write, batch)

    async def seal(self, data: bytes) -> bytes:
        """Airflow encrypts the arguments of every trigger, so any may be a secret."""
        return data if self.report.dry_run else await self._sealer.seal_value(data)

    async def submit(self, command: Command[T]) -> T:
        command.actor = self._actor
        return await self.session.submit(command)

    def advance(self, count: int) -> None:
        self._done += count
        self._progress(self._subject, self._done, self._total)

    async def begin(self, dag_ids: Sequence[str]) -> None:
        """Before anything slow, so that no interruption leaves a DAG free to repeat intervals."""
        dates = await runs.last_dates(self.airflow)
        self._last_dates = {name: dates[name] for name in dag_ids or dates if name in dates}
        await self.submit(BeginAdoption([], self._last_dates))

    async def choose(self, found: LoadReport, dag_ids: Sequence[str]) -> list[FoundDag]:
        """The DAGs that were asked for, or else all that both Airflow and the folder have."""
        theirs, ours = await state.dags(self.airflow), {d.spec.dag_id: d for d in found.dags}
        self.report.errors += found.errors
        self._specs = [each.spec for each in found.dags]
        if not theirs:
            raise NotFound(f"Airflow's database {self.airflow.name} has no DAG. Check its URL.")
        for dag_id in dag_ids:
            if dag_id not in theirs:
                remedy = suggestion(dag_id, theirs, "See `airflow dags list`.")
                raise NotFound(f"Airflow's database has no DAG {dag_id!r}. {remedy}")
            if dag_id not in ours:
                remedy = f"See `runtime check {found.origin} --airflow {self.airflow.major}`."
                raise NotFound(f"No file in {found.origin} loads with DAG {dag_id!r}. {remedy}")
        for dag_id in () if dag_ids else sorted(theirs.keys() - ours.keys()):
            if theirs[dag_id].is_active:
                self.report.leave("DAGs that Airflow has, and the folder does not load", dag_id)
            else:
                self.report.leave("DAGs whose files are gone from Airflow too", dag_id)
        return [ours[dag_id] for dag_id in sorted(set(dag_ids) or theirs.keys() & ours.keys())]

    async def copy(
        self,
        origin: str,
        dags: list[FoundDag],
        *,
        logs: Path | None = None,
        most_runs: int | None = None,
    ) -> None:
        """With `most_runs` it is only for looking at, so what Airflow still works on comes too."""
        airflow = self.airflow
        self.users = await state.user_names(airflow)
        theirs, counts = await state.dags(airflow), await runs.count_runs(airflow)
        holds = {} if most_runs else await self._holds(theirs)
        versions = await self._deploy(origin, dags)
        self._total = sum(counts.get(dag_id, 0) for dag_id in versions)
        await configuration.copy_pools(self)
        await configuration.copy_asset_states(self)
        await assets.copy_events(self)
        for dag_id, version in versions.items():
            self._subject = dag_id
            self.report.dags.append(dag := AdoptedDag(dag_id, held_because=holds.get(dag_id)))
            schedule = await self._schedule(version.spec)
            await History(self, version, schedule, dag).copy(most_runs)
            await self._finish(dag, version.spec, schedule, is_paused=theirs[dag_id].is_paused)
            self.report.copied.update({"run": dag.runs, "task instance": dag.task_instances})
        if logs and self.report.dry_run:
            self.report.warnings.append("A dry run does not read the logs, so it counts none.")
        elif logs:
            folder = LogFolder(self, logs, await state.log_templates(airflow))
            self._done = 0
            for dag_id in versions:
                self._subject = f"the logs of {dag_id}"
                await folder.copy(dag_id)
            if self.report.copied["task instance"] and not self.report.copied["log"]:
                self.report.warnings.append(
                    f"{logs} holds no log of these runs. Give Airflow's base_log_folder."
                )
        if not self.report.dry_run:
            await catch_up(self.db)
        staying = holds.keys() | await self._not_adopted(theirs.keys() - versions.keys())
        self._warn_of_links(set(versions), staying & theirs.keys())

    async def _not_adopted(self, dag_ids: set[str]) -> set[str]:
        return {dag_id for dag_id in dag_ids if not await adopted_one(self.db, "dag", dag_id)}

    async def _holds(self, dags: dict[str, state.AirflowDag]) -> dict[str, str]:
        """Why, by the id of each DAG that Airflow still works on."""
        since, holds = self.began_at - ALIVE_FOR, {}
        for dag_id, at in (await state.task_heartbeats(self.airflow)).items():
            if at > since:
                holds[dag_id] = (
                    "One of its tasks is still running in Airflow. Let it end, and run "
                    "`runtime adopt` again."
                )
        scheduler = await state.scheduler_heartbeat(self.airflow)
        for dag in dags.values():
            if scheduler and scheduler.at > since and dag.is_active and not dag.is_paused:
                holds[dag.dag_id] = (
                    f"Airflow's scheduler on {scheduler.host} still schedules it, and both would "
                    "run it. Stop that scheduler or pause the DAG there, and run `runtime adopt` "
                    "again. One that was killed counts as alive for a minute."
                )
        return holds

    async def _deploy(self, origin: str, dags: list[FoundDag]) -> dict[str, DagIndex]:
        """The versions that the runs get. A leader that has loaded a DAG keeps its own."""
        if self.report.dry_run:
            return {each.spec.dag_id: DagIndex(each.spec, 1, each.source) for each in dags}
        versions: dict[str, DagIndex] = {}
        batch = Batch()
        batch.put(ADOPTED, AdoptedRow("", "version", "", theirs=str(self.session.settings.airflow)))
        await self.write(batch)
        for start in range(0, len(dags), DAGS_AT_ONCE):
            part = dags[start : start + DAGS_AT_ONCE]
            for each in part:  # A command is stored in clear, so the files do not travel in it.
                await save_files(self.session, each)
            found = LoadReport(origin, [replace(each, files={}) for each in part])
            await read_ahead(self.db, found)
            self.report.errors += await self.submit(Deploy(found))
            stored = {each.spec.dag_id: await self._stored_version(each) for each in part}
            deployed = {dag_id: version for dag_id, version in stored.items() if version}
            dates = {name: self._last_dates[name] for name in deployed.keys() & self._last_dates}
            await self.submit(BeginAdoption(list(deployed), dates))
            versions |= deployed
        return versions

    async def _stored_version(self, found: FoundDag) -> DagIndex | None:
        dag = await find_dag(self.db, found.spec.dag_id)
        if not (row := dag and await find_version(self.db, dag.dag_id, dag.version)):
            return None
        source, wanted = source_of(row), found.source.airflow
        if source.airflow and wanted and source.airflow != wanted:
            raise Conflict(
                f"The running server loads {source.path} as Airflow {source.airflow}, and the "
                f"history is of Airflow {wanted}, whose schedules differ. Restart it, and adopt "
                f"again. It will then load the folder as Airflow {wanted}, unless told otherwise."
            )
        return DagIndex(spec_of(row), row.version, source)

    async def _schedule(self, spec: DagSpec) -> Schedule | None:
        """None also for a timetable that is the team's own code."""
        if spec.schedule.timetable is None or spec.schedule.is_custom:
            return None
        row = await find_dag(self.db, spec.dag_id)
        return Schedule(spec.schedule, row.created_at if row else self.began_at)

    async def _finish(
        self, dag: AdoptedDag, spec: DagSpec, schedule: Schedule | None, *, is_paused: bool
    ) -> None:
        tick = await last_tick(self.airflow, dag.dag_id, schedule, self.began_at)
        if spec.schedule.partitions:
            await assets.note_inputs(self, dag.dag_id)
        events = () if dag.held_because else await state.pending_events(self.airflow, dag.dag_id)
        aliases = await assets.aliases_for(self, spec, [event[0] for event in events])
        uses = assets.asset_uses(self.event_keys, spec, events, aliases)
        pending = await new_uses(self.db, dag.dag_id, uses)
        self.report.copied["unconsumed event"] += len(pending)
        if self.report.dry_run:
            if row := await find_dag(self.db, dag.dag_id):
                is_paused = is_paused if await takes_paused_flag(self.db, row) else row.paused
                ours = Tick(row.last_run_after or 0, row.last_start or 0, row.last_end or 0)
                tick = ours if ours.start > (tick.start if tick else 0) else tick
            dag.paused = is_paused or bool(dag.held_because)
            following = schedule and schedule.next(tick, self.began_at)
            dag.next_logical_date = when(following.start if following else None)
            return
        dag.paused = await self.submit(
            FinishAdoption(
                dag_id=dag.dag_id,
                last_tick=tick,
                pending=pending,
                is_paused=is_paused,
                held_because=dag.held_because,
            )
        )
        dag.next_logical_date = when((await self.session.dag(dag.dag_id)).next_logical_date)

    def _warn_of_links(self, adopted: set[str], staying: set[str]) -> None:
        """Neither system sees what the other does from now on."""
        producers: dict[str, set[str]] = {}
        for spec in self._specs:
            for uri in {uri for task in spec.tasks for uri in task.outlets}:
                producers.setdefault(uri, set()).add(spec.dag_id)
        for spec in self._specs:
            linked = {link.dag_id for task in spec.tasks for link in task.links}
            linked.update(*(producers.get(uri, ()) for uri in uris(spec.schedule.assets)))
            for other in sorted(linked):
                pair = {spec.dag_id, other}
                if len(pair) == 2 and len(pair & staying) == 1 and pair & adopted:
                    [stays] = pair & staying
                    self.report.warnings.append(
                        f"{spec.dag_id} waits for or starts {other}, but {stays} stays in Airflow "
                        "for now, and neither will see the other's new runs. Move them together."
                    )


async def last_tick(
    airflow: AirflowDatabase, dag_id: str, schedule: Schedule | None, now: float
) -> Tick | None:
    """The last tick that Airflow has dealt with, from which it would itself go on."""
    latest = await runs.latest_runs(airflow, dag_id, runs.kinds_of_ticks(airflow), 1)
    tick = Tick(*tick_of(latest[0], schedule)) if latest else None
    due = await runs.last_partition_due(airflow, dag_id)
    if due is not None and (tick is None or due > tick.run_after):
        return Tick.exact(due)
    # Airflow has one run for a logical date, so one that was started by hand takes its tick.
    by_hand = await runs.latest_runs(airflow, dag_id, ["manual"], MANUAL_RUNS_AHEAD)
    dates = {run.logical_date for run in by_hand}
    while dates and schedule and (following := schedule.next(tick, now)):
        if following.start not in dates:
            break
        dates.remove(following.start)
        tick = following
    return tick
