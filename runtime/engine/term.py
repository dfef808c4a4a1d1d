"""One term of leadership: the services that run beside the tick, and the orderly stop."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from math import inf
from typing import TYPE_CHECKING, Any

import anyio

from runtime.core.admission import CALLBACK_RANK
from runtime.core.model import Dispatch, Instance
from runtime.engine.cut_off import CutOffGuard
from runtime.engine.engine import Engine
from runtime.engine.process_services import ProcessServices
from runtime.engine.role import COMMANDS_ONLY
from runtime.sdk.workloads import ExecuteCallback, ExecuteTask
from runtime.states import QUEUED, RUNNING
from runtime.stores.background import keep_running
from runtime.stores.errors import StoreError
from runtime.stores.lease import Lease
from runtime.stores.queries.reader import patiently

if TYPE_CHECKING:
    from runtime.session.session import Session

HANDOVER = 5.0
"""How long the last commit and the release of the lease may each take."""

log = logging.getLogger("runtime")


def first_error(error: BaseException) -> BaseException:
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def serve(
    engine: Engine, stop: asyncio.Event, duties: Callable[[Engine], Coroutine[Any, Any, None]]
) -> None:
    """Lead until `stop` is set and the work has drained. Raises LeaseLost if deposed."""
    session, secrets, guard = engine.services.session, engine.services.secrets, CutOffGuard(engine)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_renew, engine)
            if await _unless(stop, engine.prepare()):
                session.leader = engine.services.engine = engine
                tasks.start_soon(duties, engine)
                tasks.start_soon(engine.run)
                tasks.start_soon(engine.inbox.listen)
                tasks.start_soon(engine.dispatcher.tidy_objects)
                tasks.start_soon(keep_running, "runtime secrets", secrets.keep_looking_back)
                tasks.start_soon(keep_running, "runtime logs", engine.logs.copier.keep_copying)
                tasks.start_soon(keep_running, "runtime history", engine.tallier.keep_counting)
                tasks.start_soon(keep_running, "runtime freshness", engine.lapses.keep_explaining)
                tasks.start_soon(keep_running, "runtime index", engine.logs.indexer.keep_indexing)
                tasks.start_soon(guard.look_for_standbys)
                tasks.start_soon(guard.watch)
                await stop.wait()
                await _drain(engine)
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise first_error(group) from None
    finally:
        session.leader = engine.services.engine = None
        engine.inbox.close()
        with anyio.CancelScope(shield=True):
            await _hand_over(engine)


async def serve_commands_only(session: Session, lease: Lease) -> None:
    """Apply the commands that are waiting, and let go again."""
    engine = Engine(ProcessServices(session, []), lease, COMMANDS_ONLY)
    try:
        await engine.prepare()
        await engine.inbox.collect()
        while engine.inbox.waiting or engine.core.has_work:
            await engine.run_tick()
    finally:
        with anyio.CancelScope(shield=True):
            await _hand_over(engine)


async def _unless(stop: asyncio.Event, work: Coroutine[Any, Any, None]) -> bool:
    """Await the work, unless `stop` is set first. Return whether it finished."""
    task, stopped = asyncio.create_task(work), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([task, stopped], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
        return task.done()
    finally:
        task.cancel()
        stopped.cancel()


async def _renew(engine: Engine) -> None:
    while True:
        await asyncio.sleep(engine.settings.lease_duration / 4)
        await patiently(engine.lease.renew)


async def _drain(engine: Engine) -> None:
    core = engine.core
    core.schedules_runs, core.admission.worst_rank = False, CALLBACK_RANK
    with anyio.move_on_after(engine.settings.shutdown_grace):
        await _unless(engine.services.hurry, _let_finish(engine))
    with anyio.move_on_after(HANDOVER) as last_commit:
        engine.tick.post(_interrupt, engine)
        await engine.tick.settled()
        await engine.services.secrets.look_back()
    if last_commit.cancelled_caught:
        log.warning("Stopping without the database. The next leader recovers what was running.")
    else:
        with anyio.move_on_after(HANDOVER), contextlib.suppress(StoreError):
            await engine.logs.copier.finish()


async def _let_finish(engine: Engine) -> None:
    active = engine.core.dispatches.active
    await engine.tick.settled()
    while any(_is_worth_waiting_for(engine, each) for each in active.values()):
        await asyncio.sleep(0.01)
        await engine.tick.settled()


def _is_worth_waiting_for(engine: Engine, dispatch: Dispatch) -> bool:
    if dispatch.stopped or isinstance(dispatch.workload, ExecuteCallback):
        return not dispatch.stopped
    if not isinstance(dispatch.workload, ExecuteTask):
        return False
    is_durable = engine.core.placer.executors[dispatch.executor].durable
    return not is_durable and dispatch.instance.task.indexed.spec.sensor is None


def _interrupt(engine: Engine) -> None:
    """Record that what still runs here is being cut off, so that it does not count as a crash."""
    core = engine.core
    core.admission.worst_rank = -inf
    for dispatch in list(core.dispatches.active.values()):
        instance = dispatch.owner
        if isinstance(instance, Instance) and not dispatch.stopped:
            is_durable = core.placer.executors[dispatch.executor].durable
            if instance.state in (QUEUED, RUNNING) and not is_durable:
                core.attempts.interrupt(instance, crashed=False)


async def _hand_over(engine: Engine) -> None:
    try:
        await engine.subscriptions.close()
        await engine.dispatcher.stop()
    finally:
        engine.services.xcom_cache.clear()
        with anyio.move_on_after(HANDOVER), contextlib.suppress(StoreError):
            await engine.lease.release()
