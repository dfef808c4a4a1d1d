"""A leader's orderly stop, up to its last commit.

With a follower that can lead, it keeps its running tasks and finishes them as that one's follower.
Otherwise it waits for them, and meanwhile starts only work that outlives it.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from math import inf
from typing import TYPE_CHECKING

import anyio

from runtime.core.model import Dispatch, Instance
from runtime.sdk.workloads import ExecuteCallback, ExecuteTask
from runtime.states import QUEUED, RUNNING
from runtime.stores.errors import StoreError

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.engine.sharing.follower import Follower

HANDOVER = 5.0
"""How long the last commit and the release of the lease may each take."""

log = logging.getLogger("runtime")


async def step_down(engine: Engine) -> None:
    core, services = engine.core, engine.services
    engine.dispatcher.is_stopping = True
    has_durable = any(each.durable for each in core.placer.executors.values())
    core.schedules_runs &= has_durable or engine.followers.heir() is not None
    _admit(engine, has_heir=False)
    with anyio.move_on_after(services.grace_left()):
        await _let_finish(engine)
    with anyio.move_on_after(HANDOVER):  # Those that ended here while nobody led.
        while services.follower and services.follower.has_news:
            await asyncio.sleep(0.01)
    if engine.emitter:
        await engine.emitter.finish()
    with anyio.move_on_after(HANDOVER) as last_commit:
        await _commit_last(engine)
    if last_commit.cancelled_caught:
        log.warning("Stopping without the database. The next leader recovers what was running.")
    else:
        with anyio.move_on_after(HANDOVER), contextlib.suppress(StoreError):
            await engine.logs.copier.finish()


def _admit(engine: Engine, *, has_heir: bool) -> None:
    """Start only what can go on under the next leader, and callbacks if none is in sight."""
    executors = engine.core.placer.executors.values()
    closed = {e for e in executors if not (e.durable or (has_heir and e.immediate))}
    engine.core.placer.close(closed, to_callbacks=has_heir)
    engine.tick.wake()


async def _let_finish(engine: Engine) -> None:
    active = engine.core.dispatches.active
    while engine.services.grace_left():
        await engine.tick.settled()
        heir = engine.followers.heir()
        can_move = heir is not None and not heir.offer.is_loading
        if not any(_is_worth_waiting_for(engine, each, can_move) for each in active.values()):
            return
        _admit(engine, has_heir=heir is not None)
        await asyncio.sleep(0.01)


def _is_worth_waiting_for(engine: Engine, dispatch: Dispatch, can_move: bool) -> bool:
    if dispatch.stopped or isinstance(dispatch.workload, ExecuteCallback):
        return not dispatch.stopped
    if not _is_task_of_this_machine(engine, dispatch):
        return False
    return not (can_move and dispatch.instance.state == RUNNING)


def _is_task_of_this_machine(engine: Engine, dispatch: Dispatch) -> bool:
    """Not a sensor, which loses nothing by an interruption."""
    if dispatch.stopped or not isinstance(dispatch.workload, ExecuteTask):
        return False
    is_durable = engine.core.placer.executors[dispatch.executor].durable
    return not is_durable and dispatch.instance.task.indexed.spec.sensor is None


async def _commit_last(engine: Engine) -> None:
    services, dispatcher = engine.services, engine.dispatcher
    engine.core.admission.worst_rank = -inf
    engine.followers.stop_lending()
    follower = None
    if engine.followers.heir() and services.grace_left():
        await dispatcher.all_begun()
        with anyio.move_on_after(min(HANDOVER / 2, services.grace_left())):
            while dispatcher.uploading:
                await asyncio.sleep(0.01)
        follower = _keep_running_tasks(engine)
    engine.tick.post(_record_the_rest, engine, follower)
    await engine.tick.settled()
    await services.secrets.look_back()
    dispatcher.has_stepped_down = True
    services.session.mark = engine.lease.mark() if services.follower else None


def _keep_running_tasks(engine: Engine) -> Follower | None:
    """In one step: what a task said before is in the last commit, and the rest is the heir's."""
    dispatcher = engine.dispatcher
    running = [
        dispatch.workload
        for key, dispatch in engine.core.dispatches.active.items()
        if _is_task_of_this_machine(engine, dispatch) and dispatch.instance.state == RUNNING
        if dispatch.holder is None and key in dispatcher.tasks and key not in dispatcher.uploading
    ]
    if follower := engine.services.follow() if running else None:
        for workload in running:
            assert isinstance(workload, ExecuteTask)
            dispatcher.move(workload, follower)
    return follower


def _record_the_rest(engine: Engine, follower: Follower | None) -> None:
    """Record where each task goes on, or that it is cut off, which then counts as no crash."""
    core = engine.core
    for key, dispatch in list(core.dispatches.active.items()):
        instance = dispatch.owner
        if not isinstance(instance, Instance) or dispatch.stopped:
            continue
        if follower and key in follower.attempts and dispatch.holder is None:
            engine.followers.hand(dispatch, follower.holder)
        elif instance.state in (QUEUED, RUNNING) and not _outlives_the_term(engine, dispatch):
            core.attempts.interrupt(instance, crashed=False)


def _outlives_the_term(engine: Engine, dispatch: Dispatch) -> bool:
    if dispatch.holder:
        return engine.followers.can_go_on(dispatch.holder)
    return engine.core.placer.executors[dispatch.executor].durable
