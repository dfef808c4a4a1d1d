"""Carries a run's rows over to another version of its DAG."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import msgpack
from msgspec.structs import replace

from runtime.core.dag_index import DagIndex
from runtime.core.moving import as_version, has_place
from runtime.sdk import codec
from runtime.sdk.spec import EVERY_INSTANCE
from runtime.states import CANCELLED, FINISHED
from runtime.stores.tables.runs import ATTEMPT, EXPANSION, RENDERED, TASK, XCOM, AttemptRow
from runtime.stores.tables.steps import STEP

if TYPE_CHECKING:
    from runtime.core.core import Core
    from runtime.core.model import LiveRun
    from runtime.core.selection import StoredRun
    from runtime.engine.engine import Engine
    from runtime.stores.tables.runs import Edit, TaskRow


async def adapt_results(
    engine: Engine, stored: StoredRun, version: DagIndex, edit: Edit
) -> list[TaskRow]:
    """The finished rows that stay, and that must say more in the new version. It changes nothing.

    A task that others are now mapped over needs its lengths, and a branch that has chosen turns
    down the tasks that were added below it.
    """
    adapted, old = [], stored.dag_index.tasks
    cleared = {task_id: set(indexes) for task_id, indexes in edit.cleared.items()}
    for row in as_version(stored, version).tasks:
        if row.state not in FINISHED or row.map_index in cleared.get(row.task_id, ()):
            continue
        task, detail = version.tasks[row.task_id], row.decode_detail()
        before = detail.lengths, detail.skip
        for key in set(task.mapped_keys) - {*old[row.task_id].mapped_keys, EVERY_INSTANCE}:
            value = await engine.services.xcom_cache.get(row.run, row.task_id, row.map_index, key)
            if value is not None:
                detail.lengths = (detail.lengths or {}) | {key: _length(value)}
        if detail.skip:
            detail.skip += tuple(each.task_id for each in task.children if each.task_id not in old)
        if (detail.lengths, detail.skip) != before:
            adapted.append(replace(row, detail=msgpack.encode(detail)))
    return adapted


def move(
    core: Core, run: LiveRun, stored: StoredRun, version: DagIndex, adapted: list[TaskRow]
) -> StoredRun:
    """Give the run its version, and the rows to rebuild it from. All of it is in one commit."""
    for instance in run.live_instances():
        if not has_place(version, *instance.key[1:]):
            core.attempts.detach(instance, "user")
            core.dispatches.forget_late_pushes(instance.key)
    for row in stored.tasks:
        if not has_place(version, row.task_id, row.map_index):
            _remove(core, row)
    for expansion in stored.expansions:
        if not has_place(version, expansion.task_id, 0):
            core.changes.batch.delete(EXPANSION, run=run.key, task_id=expansion.task_id)
    for row in adapted:
        core.changes.put(TASK, row)
    core.runs.move(run, version)
    moved, newer = as_version(stored, version), {(r.task_id, r.map_index): r for r in adapted}
    moved.tasks = [newer.get((row.task_id, row.map_index), row) for row in moved.tasks]
    return moved


def _remove(core: Core, row: TaskRow) -> None:
    """Its attempts and logs stay, and its tries go on from there if a rollback brings it back."""
    key, detail = (row.run, row.task_id, row.map_index), row.decode_detail()
    if row.started_at is not None and not detail.archived:
        attempt = AttemptRow(
            *key,
            try_number=row.try_number,
            state=row.state if row.state in FINISHED else CANCELLED,
            started_at=row.started_at,
            ended_at=row.ended_at or core.now,
            error=msgpack.encode(detail.error) if detail.error else None,
        )
        core.changes.put(ATTEMPT, attempt)
    for table in (TASK, XCOM, RENDERED, STEP):
        core.changes.drop(table, key)


def _length(value: bytes) -> int:
    try:
        return len(codec.split(value))
    except codec.CodecError:
        return -1
