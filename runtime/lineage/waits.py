"""Reads what the tasks of a past or live run waited for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import msgspec

from runtime.sdk import codec
from runtime.sdk.operators.external import CONDITION_KEY, RUN_ID_KEY, ExternalDependency
from runtime.sdk.spec import TaskSpec
from runtime.stores.queries import xcoms
from runtime.stores.tables.runs import RunRow
from runtime.triggers.external import Condition, Need

if TYPE_CHECKING:
    from runtime.session.session import Session


def date_of(run: RunRow) -> float:
    return run.run_after if run.logical_date is None else run.logical_date


async def recorded(session: Session, run: int, task_id: str) -> dict[int, Condition]:
    """By map index, for the instances whose links do not say all."""
    found = {}
    for index in await xcoms.indexes(session.db, run, task_id, CONDITION_KEY):
        if condition := await _condition(session, run, task_id, index):
            found[index] = condition
    return found


async def awaited(session: Session, run: RunRow, task: TaskSpec, index: int) -> Condition:
    """What one task instance needs of other DAGs, if anything."""
    if any(link.kind == "marker" for link in task.links):
        return Condition("all", ())
    if condition := await _condition(session, run.id, task.task_id, index):
        return condition
    needs = []
    for link in task.links:
        if link.kind != "trigger":
            dependency = msgspec.convert(link.detail, ExternalDependency)
            if dependency.need and not dependency.match.is_computed:
                needs.append(dependency.at(date_of(run)))
        elif link.detail.get("waits"):
            run_id = await _xcom(session, run.id, task.task_id, index, RUN_ID_KEY)
            needs += [Need(link.dag_id, run_id=run_id)] if isinstance(run_id, str) else []
    return Condition("all", tuple(needs))


async def _condition(session: Session, run: int, task_id: str, index: int) -> Condition | None:
    try:
        return msgspec.convert(await _xcom(session, run, task_id, index, CONDITION_KEY), Condition)
    except msgspec.ValidationError:  # There is none, or it is an author's own of that name.
        return None


async def _xcom(session: Session, run: int, task_id: str, index: int, key: str) -> Any:
    data = await session.values.get(run, task_id, index, key)
    return None if data is None else codec.readable(data)
