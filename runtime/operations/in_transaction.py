"""Triggers a run in the caller's own transaction, and gives a handle before the run exists."""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from runtime.commands import Trigger
from runtime.commands.triggers import require_same, start_of
from runtime.errors import InvalidInput, retired_dag
from runtime.operations.run import Run
from runtime.queries.records import Page, XComView
from runtime.sdk.spec import DagSpec
from runtime.sdk.support.dates import to_seconds
from runtime.session.promises import Promise, find_committed, send_within
from runtime.states import QUEUED
from runtime.stores.queries.runs import find_run
from runtime.stores.tables.dags import DagRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from runtime.operations import Operations


async def trigger_within(
    self: Operations, connection: object, command: Trigger, *, is_named: bool
) -> Run:
    """Whatever the leader could refuse is refused here, while the caller can still roll back."""
    session, dag_id = self.session, command.dag_id
    if command.debounce is not None:
        raise InvalidInput(
            "debounce cannot be used with connection, as the run that it joins may start before "
            "the commit. Leave out one of them."
        )
    if command.key is not None and (await session.spec(dag_id)).on_key_conflict == "reject":
        raise InvalidInput(
            f'DAG {dag_id!r} has on_key_conflict="reject", which cannot be used with connection: '
            "the answer would come after your commit. Trigger it without a connection."
        )
    if (dag := await session.dag(dag_id)).retired:
        raise retired_dag(dag_id, dag.file)
    if is_named and (existing := await find_run(session.db, dag_id, command.run_id)):
        require_same(existing, command)
        return Run(self, existing)
    command.is_promised, command.id_is_new = True, not is_named
    return _promised(self, await send_within(session, connection, command), command, dag.version)


async def just_committed(self: Operations, dag: DagRow, run_id: str) -> Run | None:
    """A run that was not found, though its caller may have committed it and told its id."""
    if found := await find_committed(self.session, dag.dag_id, run_id):
        return _promised(self, *found, dag.version)
    row = await find_run(self.session.db, dag.dag_id, run_id)  # It may have been made meanwhile.
    return Run(self, row) if row else None


def _promised(self: Operations, promise: Promise, command: Trigger, version: int) -> Run:
    now = self.session.clock.now()
    foreseen = RunRow(
        id=0,
        dag_id=command.dag_id,
        run_id=command.run_id,
        version=version,
        kind="manual",
        state=QUEUED,
        conf=command.conf,
        created_at=now,
        run_after=start_of(command, now),
        logical_date=command.logical_date,
        user_key=command.key,
        partition_key=command.partition_key,
    )
    return PromisedRun(self, foreseen, promise, command)


class PromisedRun(Run):
    """Reads as a queued run with no history until the leader has made it, and then as that run.

    After a rollback, whatever reads it raises `NotFound`. Reads of tasks all go through `spec`.
    """

    __slots__ = ("_promise", "_trigger")

    def __init__(
        self, operations: Operations, foreseen: RunRow, promise: Promise, trigger: Trigger
    ) -> None:
        super().__init__(operations, foreseen)
        self._promise, self._trigger = promise, trigger

    async def refresh(self) -> Self:
        return await super().refresh() if await self._is_stored() else self

    async def wait(self, timeout: timedelta | float | None = None) -> Self:
        seconds = None if timeout is None else to_seconds(timeout)
        if not await self._is_stored():
            try:
                async with asyncio.timeout(seconds) as limit:
                    self._row = await self._promise.wait_for_run(self._trigger)
            except TimeoutError:
                name = f"Run {self.run_id!r} of {self.dag_id!r}"
                message = f"{name} is not made after {seconds} s. {self._why_not_made}"
                raise TimeoutError(message) from None
            if (deadline := limit.when()) is not None:
                seconds = round(max(deadline - asyncio.get_running_loop().time(), 0), 3)
        return await super().wait(seconds)

    async def why(self, task_id: str | None = None, map_index: int | None = None) -> str:
        if await self._is_stored():
            return await super().why(task_id, map_index)
        return self._why_not_made

    async def spec(self) -> DagSpec:
        await self._is_stored()
        return await super().spec()

    async def xcom(self, *arguments: Any, **options: Any) -> Any:
        await self._is_stored()
        return await super().xcom(*arguments, **options)

    async def list_xcoms(self, *arguments: Any, **options: Any) -> Page[XComView]:
        await self._is_stored()
        return await super().list_xcoms(*arguments, **options)

    @property
    def _why_not_made(self) -> str:
        commit = "for its transaction to commit, and " if self._promise.transaction else ""
        return f"It waits {commit}for a scheduler to take it up."

    async def _is_stored(self) -> bool:
        if not self._row.id and (row := await self._promise.run_of(self._trigger)):
            self._row = row
        return bool(self._row.id)
