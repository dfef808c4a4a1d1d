"""Answers the requests of running task code, from the store."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from runtime.commands import Clear, Selection
from runtime.engine import task_commands
from runtime.engine.task_commands import actor_of
from runtime.errors import Conflict, OperationError, of_project, unknown_run
from runtime.lineage.stored_dags import tasks_in
from runtime.queries.results import encoded_result
from runtime.sdk import codec, masking, protocol
from runtime.sdk.assets import BY_NAME
from runtime.sdk.protocol import AssetEventData, PastRun, Request, RequestFailed
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.workloads import RunInfo
from runtime.session.conf import encode_conf
from runtime.session.secret_resolver import SecretResolver
from runtime.stores.audit import record
from runtime.stores.errors import StoreError
from runtime.stores.queries import dags, runs, state, xcoms
from runtime.stores.queries.leader import asset_events, consumed_events
from runtime.stores.queries.reader import PatientReader, patiently, row_with
from runtime.stores.tables.events import AssetEventRow
from runtime.stores.tables.runs import TASK, RunRow, TaskRow
from runtime.stores.tables.secrets import VARIABLE
from runtime.stores.tables.steps import NO_RUN
from runtime.stores.vault import Vault
from runtime.triggers.host import ConnectionData, RunStatus

if TYPE_CHECKING:
    from runtime.session.session import Session
    from runtime.session.xcom_cache import XComCache
    from runtime.stores.database import Database

T = TypeVar("T")

OUTSIDE_A_RUN = (
    protocol.GetFiles,
    protocol.GetVariable,
    protocol.SetVariable,
    protocol.GetConnection,
    protocol.GetRuns,
    protocol.GetState,
    protocol.SetState,
    protocol.ReadTables,
)


class TaskRequests:
    """Each event loop that answers has its own, with its own connections."""

    def __init__(self, db: Database, values: XComCache, session: Session) -> None:
        self._db, self._writer = PatientReader(db), db
        self._values = values
        self._session = session
        self._vault = Vault(db, session.settings.secret_key)
        self.secrets = SecretResolver(session.settings.secrets_backend, self._vault)
        self._handlers: dict[type, Callable[[Any, Any, Semantics], Awaitable[Any]]] = {
            protocol.GetXCom: self._xcom,
            protocol.GetItem: self._item,
            protocol.ListXComs: self._indexes,
            protocol.GetMapLength: self._map_length,
            protocol.CountXComs: self._count,
            protocol.GetXComs: self._page,
            protocol.GetVariable: self._variable,
            protocol.SetVariable: self._set_variable,
            protocol.GetConnection: self._connection,
            protocol.GetState: self._state,
            protocol.SetState: self._set_state,
            protocol.GetFiles: self._files,
            protocol.GetPreviousRun: self._previous_run,
            protocol.GetRuns: self._runs,
            protocol.GetTaskIds: self._task_ids,
            protocol.GetAssetEvents: self._asset_events,
            protocol.CallOperation: partial(task_commands.call_operation, session),
            protocol.StartRun: self._start_run,
            protocol.GetResult: self._result,
            protocol.MarkTasks: partial(task_commands.mark, session),
            protocol.ClearTasks: partial(task_commands.clear, session),
            protocol.ReadNote: self._note,
            protocol.WriteNote: partial(task_commands.note, session),
            protocol.PauseDag: partial(task_commands.pause, session),
            protocol.ReadTables: self._read_tables,
            protocol.GetFreeTries: self._free_tries,
        }

    async def answer(self, request: Request[T], run: RunInfo | None, semantics: Semantics) -> T:
        """`run` and `semantics` are the caller's."""
        if run is None and not isinstance(request, OUTSIDE_A_RUN):
            raise RequestFailed("Only a running task can read XComs, or start or change a run.")
        try:
            answer: T = await self._handlers[type(request)](request, run, semantics)
            if _rests_on_absence(request, answer):
                await self.confirm_absence()
        except (StoreError, OperationError) as error:
            raise RequestFailed(str(error)) from error
        return answer

    async def confirm_absence(self) -> None:
        """Raise unless the database still has all that the leader committed."""
        leader = self._session.leader
        if (mark := leader.lease.mark() if leader else self._session.mark) is None:
            raise RequestFailed("The value cannot be read: this process no longer leads.")
        await mark.confirm(self._db)

    async def _key(self, run: RunInfo, dag_id: str | None, run_id: str | None) -> int | None:
        name = dag_id or run.dag_id, run_id or run.run_id
        if name == (run.dag_id, run.run_id):
            return run.key
        row = await runs.find_run(self._db, *name)
        if row:  # What is read from there may be logged here.
            await patiently(self._vault.mask_run, row.id)
        return row.id if row else None

    async def _xcom(self, ask: protocol.GetXCom, run: RunInfo, _: object) -> bytes | None:
        is_own = ask.dag_id is None and ask.run_id is None
        key = run.key if is_own else await self._key(run, ask.dag_id, ask.run_id)
        address = ask.task_id, ask.map_index, ask.key
        value = await self._values.get(key, *address) if key else None
        if value is not None or not ask.include_prior_dates:
            return value
        until = run.run_after if run.logical_date is None else run.logical_date
        if key and key != run.key:
            (other,) = await runs.runs_by_key(self._db, [key])
            until = other.logical_date or other.run_after
        stored = await xcoms.latest_value(self._db, ask.dag_id or run.dag_id, until, *address)
        return stored and await self._values.resolve(stored)

    async def _item(self, ask: protocol.GetItem, run: RunInfo, _: object) -> bytes:
        return await self._values.item(run.key, ask.task_id, ask.key, ask.position)

    async def _indexes(self, ask: protocol.ListXComs, run: RunInfo, _: object) -> list[int]:
        key = await self._key(run, ask.dag_id, ask.run_id)
        return await xcoms.indexes(self._db, key, ask.task_id, ask.key) if key else []

    async def _map_length(self, ask: protocol.GetMapLength, run: RunInfo, _: object) -> int:
        return await xcoms.map_length(self._db, run.key, ask.task_id)

    async def _count(self, ask: protocol.CountXComs, run: RunInfo, _: object) -> int:
        return await self._values.count_below(run.key, ask.task_id, ask.key, ask.below)

    async def _page(
        self, ask: protocol.GetXComs, run: RunInfo, _: object
    ) -> list[tuple[int, bytes]]:
        key = await self._key(run, ask.dag_id, ask.run_id)
        address = ask.task_id, ask.key, ask.first_index, ask.limit
        return await self._values.page(key, *address) if key else []

    async def _variable(
        self, ask: protocol.GetVariable, _: object, semantics: Semantics
    ) -> str | None:
        return await patiently(self.secrets.variable, ask.key, semantics, ask.project)

    async def _set_variable(
        self, ask: protocol.SetVariable, run: RunInfo | None, _: object
    ) -> None:
        project = await patiently(self._vault.home_of, VARIABLE, ask.key, ask.project)
        if ask.value is not None:
            masking.add_variable(ask.key, ask.value)
            await patiently(self._vault.set_variable, ask.key, ask.value, ask.description, project)
        elif not await patiently(self._vault.delete, VARIABLE, ask.key, project):
            return
        action = "delete variable" if ask.value is None else "set variable"
        now, detail = self._session.clock.now(), ask.key + of_project(project)
        write = partial(record, self._writer, now, action=action, detail=detail)
        if run:
            await patiently(
                partial(write, actor=actor_of(run), dag_id=run.dag_id, run_id=run.run_id)
            )
        else:
            await patiently(partial(write, actor="a DAG file"))

    async def _connection(
        self, ask: protocol.GetConnection, _: object, semantics: Semantics
    ) -> ConnectionData | None:
        return await patiently(self.secrets.connection, ask.conn_id, semantics, ask.project)

    async def _state(self, ask: protocol.GetState, run: RunInfo | None, _: object) -> bytes | None:
        return await state.read(self._db, run.key if run else NO_RUN, ask)

    async def _set_state(self, ask: protocol.SetState, run: RunInfo | None, _: object) -> None:
        """Not through the tick, so that a task on the loop may block on it."""
        batch = state.change(run.key if run else NO_RUN, ask, self._session.clock.now())
        await patiently(self._writer.write, batch)

    async def _files(self, ask: protocol.GetFiles, *_: object) -> dict[str, bytes]:
        return await patiently(self._vault.read_files, ask.digests)

    async def _previous_run(
        self, ask: protocol.GetPreviousRun, run: RunInfo, _: object
    ) -> PastRun | None:
        date = run.run_after if run.logical_date is None else run.logical_date
        row = await runs.previous_run(self._db, run.dag_id, date, state=ask.state)
        return PastRun(row.info(), row.state, row.ended_at) if row else None

    async def _runs(self, ask: protocol.GetRuns, *_: object) -> list[RunStatus]:
        rows = await runs.runs_between(self._db, ask.dag_id, ask.since, ask.until, ask.run_id)
        return await runs.statuses(self._db, rows, ask.task_ids)

    async def _read_tables(self, ask: protocol.ReadTables, _: object, file: Semantics) -> bytes:
        from runtime.stores.airflow.reading import AirflowTables

        return await AirflowTables(self._writer, self._vault).read(ask, file)

    async def _free_tries(self, ask: protocol.GetFreeTries, *_: object) -> int:
        run = await runs.find_run(self._db, ask.dag_id, ask.run_id)
        place = {"task_id": ask.task_id, "map_index": ask.map_index}
        row = run and await row_with(self._db, TASK, run=run.id, **place)
        return row.decode_detail().free_tries if row else 0

    async def _task_ids(
        self, ask: protocol.GetTaskIds, *_: object
    ) -> tuple[str, list[str] | None] | None:
        row = await dags.find_dag(self._db, ask.dag_id)
        version = row and await dags.find_version(self._db, ask.dag_id, row.version)
        if not (row and version):
            return None
        return row.project, tasks_in(dags.spec_of(version), ask.group_id)

    async def _asset_events(
        self, ask: protocol.GetAssetEvents, run: RunInfo, _: object
    ) -> list[AssetEventData]:
        if (uri := ask.uri) is None:
            return [_event_data(*each) for each in await consumed_events(self._db, run.key)]
        if uri.startswith(BY_NAME):
            leader = self._session.leader
            uri = leader.asset_uri(uri) if leader else uri.removeprefix(BY_NAME)
        events = await asset_events(self._db, uri, ask.partition_key, ask.since, ask.until)
        return [_event_data(uri, event) for event in events]

    async def _note(self, ask: protocol.ReadNote, *_: object) -> str | None:
        row: RunRow | TaskRow | None = await runs.find_run(self._db, ask.dag_id, ask.run_id)
        if isinstance(row, RunRow) and ask.task_id is not None:
            place = {"run": row.id, "task_id": ask.task_id, "map_index": ask.map_index}
            row = await row_with(self._db, TASK, **place)
        note = row.decode_detail().user_note if row else None
        return note.text if note else None

    async def _result(self, ask: protocol.GetResult, *_: object) -> bytes:
        if (row := await runs.find_run(self._db, ask.dag_id, ask.run_id)) is None:
            raise unknown_run(ask.dag_id, ask.run_id)
        return await encoded_result(self._session, row)

    async def _start_run(self, ask: protocol.StartRun, run: RunInfo, semantics: Semantics) -> bool:
        session, actor = self._session, actor_of(run)
        masking.keep_secret(run.conf, ask.conf)
        note = task_commands.note_from(run, ask.note)
        if ask.refuse_paused and (await session.dag(ask.dag_id)).paused:
            remedy = "Unpause it, or unset fail_when_dag_is_paused."
            raise RequestFailed(f"DAG {ask.dag_id!r} is paused. {remedy}")
        if row := await runs.find_run(self._db, ask.dag_id, ask.run_id):
            if ask.accepts(row.decode_detail().started_by, row.created_at):
                return True
            if ask.reset:
                clear = Clear([Selection(ask.dag_id, ask.run_id)], note=note, actor=actor)
                if semantics.reset_run_takes_new_conf:
                    spec = await session.spec(ask.dag_id)
                    clear.conf = await encode_conf(session, spec, codec.decode(ask.conf))
                await session.submit(clear)
            return ask.reset
        try:
            conf = codec.decode(ask.conf)
            command = await session.new_trigger(
                ask.dag_id,
                conf,
                ask.run_id,
                ask.logical_date,
                actor,
                started_by=ask.started_by,
                interval=ask.interval,
            )
            command.parent = ask.parent if ask.parent and ask.parent.run == run.key else None
            command.trace, command.run_after = run.trace, ask.run_after
            command.note = note
            await session.submit(command)
        except Conflict:
            if not await runs.find_run(self._db, ask.dag_id, ask.run_id):
                raise
            return False
        return True


def _rests_on_absence(request: Request[Any], answer: Any) -> bool:
    """Whether the answer would be wrong, and look right, if the database had lost XComs."""
    if isinstance(request, protocol.GetXCom):
        return answer is None
    if isinstance(request, protocol.GetXComs):  # Unless the page is full, and has no gap.
        wanted = range(request.first_index, request.first_index + request.limit)
        return len(answer) < len(wanted) or any(index not in wanted for index, _ in answer[-1:])
    return isinstance(request, protocol.ListXComs | protocol.CountXComs)


def _event_data(spelled: str, event: AssetEventRow) -> AssetEventData:
    uri, reference = (event.uri, spelled) if spelled.startswith(BY_NAME) else (spelled, None)
    by = event.dag_id, event.run_id, event.task_id, event.map_index
    return AssetEventData(uri, event.extra, event.at, *by, event.partition_key, reference)
