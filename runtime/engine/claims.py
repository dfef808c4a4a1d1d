"""Decides which remote worker begins a workload, when several may have been sent it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.core.model import Dispatch
from runtime.sdk.workloads import ExecuteTask, Workload
from runtime.states import QUEUED
from runtime.stores.queries.reader import row_with
from runtime.stores.tables.workers import CLAIM, ClaimRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


async def claim(engine: Engine, workload: Workload, claimant: str) -> bool:
    """True for the first to ask, once that is committed, and again if it gives the same name."""
    dispatch = engine.core.dispatches.active.get(workload.id)
    if dispatch is None or dispatch.stopped:
        return False
    if dispatch.began or dispatch.announced:
        return bool(claimant) and await _has_claimed(engine, workload, claimant)
    dispatch.announced = True
    engine.tick.post(_begin, engine, dispatch, claimant)
    await engine.tick.settled()
    return not dispatch.stopped


def expect_later(engine: Engine, workload: Workload) -> None:
    """Begin again the time within which a worker must claim it."""
    core = engine.core
    dispatch = core.dispatches.active.get(workload.id)
    is_waiting = dispatch and not dispatch.began and not dispatch.stopped
    if dispatch and is_waiting and isinstance(workload, ExecuteTask):
        core.timers.cancel(dispatch.timer)
        core.dispatches.expect_start(dispatch)


def _begin(engine: Engine, dispatch: Dispatch, claimant: str) -> None:
    workload = dispatch.workload
    is_task = claimant and isinstance(workload, ExecuteTask) and not dispatch.stopped
    if is_task and dispatch.instance.state == QUEUED:  # A sensor's later checks write nothing.
        engine.core.changes.put(CLAIM, ClaimRow(*dispatch.instance.key, workload.id, claimant))
    engine.dispatcher.notices.began(workload)


async def _has_claimed(engine: Engine, workload: Workload, claimant: str) -> bool:
    if not isinstance(workload, ExecuteTask):
        return False
    await engine.tick.settled()
    key = workload.run.key, workload.task_id, workload.map_index
    row = await row_with(engine.db, CLAIM, run=key[0], task_id=key[1], map_index=key[2])
    return row == ClaimRow(*key, workload.id, claimant)
