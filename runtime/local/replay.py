"""Rebuilds an attempt of a deployed run: its version's code, its context and its inputs."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from runtime.engine.sealing import Sealer
from runtime.errors import InvalidInput, NotFound, unknown_run
from runtime.loading.code_cache import DagCodeCache, LoadFailed
from runtime.local.channel import LocalChannel
from runtime.local.deployed import DeployedStore
from runtime.local.instances import first_try
from runtime.local.store import Store
from runtime.operations.runs import LATEST
from runtime.principal import EVERY_DAG
from runtime.queries import listings
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.steps import FAILED, REPLAY, Step
from runtime.sdk.workloads import ExecuteTask, Resume, Source
from runtime.stores.errors import StoreError
from runtime.stores.queries import dags, runs
from runtime.stores.queries.steps import record_of
from runtime.stores.signing import stored_signing_key
from runtime.stores.tables.runs import RunRow, TaskDetail

if TYPE_CHECKING:
    from runtime.sdk.decorators.dags import DAG

ANOTHER_TRY = -(2**31)


class Replay:
    """Owns what is read of one run."""

    def __init__(self, store: DeployedStore, dag_id: str, run_id: str) -> None:
        self._store = store
        self.run, self.version, self.source = store.call(self._read(dag_id, run_id))

    async def _read(self, dag_id: str, run_id: str) -> tuple[RunRow, int, Source]:
        session = self._store.session
        dag = await session.dag(dag_id)
        row = await runs.find_run(session.db, dag_id, run_id)
        if row is None and run_id == LATEST:
            row = next(
                iter(await listings.runs(session.db, EVERY_DAG, 1, None, dag_id=dag_id)), None
            )
        if row is None:
            raise unknown_run(dag_id, run_id)
        await session.vault.mask_run(row.id)
        follows_newest = (await session.spec(dag_id)).follows_newest
        number = dag.version if follows_newest else row.version
        version = await dags.find_version(session.db, dag_id, number)
        if version is None:
            raise NotFound(f"Version {number} of DAG {dag_id!r} is no longer stored.")
        return row, number, dags.source_of(version)

    def load(self, path: str) -> DAG:
        """The stored code. `path` is its file or folder here, for the files that are not stored."""
        source = self.source.moved_to(self.folder_here(path))
        channel = LocalChannel(source.semantics, store=self._store)
        try:
            return DagCodeCache(owns_process=True).load_blocking(source, self.run.dag_id, channel)
        except LoadFailed as error:
            raise InvalidInput(str(error)) from None

    def folder_here(self, path: str) -> str:
        if os.path.isdir(path):
            return path
        inside = os.sep + os.path.relpath(self.source.path, self.source.folder)
        return path.removesuffix(inside) if path.endswith(inside) else os.path.dirname(path)

    def attempt(self, dag: BaseDAG, task_id: str, map_index: int | None) -> ExecuteTask:
        """The task's last try. Of a mapped task, by default that of the first index that failed."""
        rows = [row for row in self._store.contents(self.run.id)[0] if row.task_id == task_id]
        lengths = self._store.lengths(self.run.id)
        if map_index is None:
            failed = (row.map_index for row in rows if row.state in ("failed", "up_for_retry"))
            map_index = next(failed, -1)
        row = next((row for row in rows if row.map_index == map_index), None)
        if row is None and map_index >= 0:
            raise NotFound(f"Task {task_id!r} has no index {map_index} in run {self.run.run_id!r}.")
        work = first_try(dag, self.run.info(), task_id, map_index)
        detail = row.decode_detail() if row else TaskDetail()
        work.try_number = max(row.try_number if row else 1, 1)
        work.max_tries += detail.free_tries
        work.clears, work.lengths = detail.clears, lengths
        if detail.has_steps:
            work.resume = Resume(REPLAY)
        self._store.replayed = task_id, map_index
        return work


async def recorded_steps(store: Store, work: ExecuteTask) -> list[Step]:
    """The task's record, without the failure of a step that ended a try: that runs again."""
    sealer = Sealer(partial(stored_signing_key, store.db, store.settings.secret_key))
    rows = await record_of(store.db, (work.run.key, work.task_id, work.map_index))
    steps = [Step(*astuple(row)[4:]) for row in rows]
    for step in steps:
        if step.kind == "step" and step.ended_try is not None:
            step.ended_try = ANOTHER_TRY
        elif step.state == FAILED:
            try:
                step.value = await sealer.open_value(step.value)
            except StoreError as error:
                raise InvalidInput(f"The error of {step.name!r} cannot be read. {error}") from None
    return steps


def refuse_child(child: str | BaseDAG, conf: object) -> bytes:
    dag_id = getattr(child, "dag_id", child)
    raise InvalidInput(
        f"The record has no end of this call of {dag_id!r}, and a replay starts no run. "
        "Leave out --from-run to run both here."
    )
