"""One term of leadership: the services that run beside the tick, and letting go."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import anyio

from runtime.engine.cut_off import CutOffGuard
from runtime.engine.engine import Engine
from runtime.engine.process_services import ProcessServices
from runtime.engine.role import COMMANDS_ONLY
from runtime.engine.stepping_down import HANDOVER, step_down
from runtime.stores.background import keep_running
from runtime.stores.errors import StoreError
from runtime.stores.lease import Lease
from runtime.stores.queries.reader import patiently

if TYPE_CHECKING:
    from runtime.session.session import Session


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
            if await _prepare(engine, stop):
                session.mark = None
                session.leader = engine.services.engine = engine
                tasks.start_soon(duties, engine)
                tasks.start_soon(engine.run)
                tasks.start_soon(engine.inbox.listen)
                tasks.start_soon(engine.followers.listen)
                tasks.start_soon(engine.dispatcher.tidy_objects)
                tasks.start_soon(keep_running, "runtime secrets", secrets.keep_looking_back)
                tasks.start_soon(keep_running, "runtime logs", engine.logs.copier.keep_copying)
                tasks.start_soon(keep_running, "runtime history", engine.tallier.keep_counting)
                tasks.start_soon(keep_running, "runtime freshness", engine.lapses.keep_explaining)
                tasks.start_soon(keep_running, "runtime index", engine.logs.indexer.keep_indexing)
                if engine.emitter:
                    tasks.start_soon(keep_running, "runtime lineage", engine.emitter.keep_sending)
                tasks.start_soon(guard.look_for_standbys)
                tasks.start_soon(guard.watch)
                await stop.wait()
                await step_down(engine)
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


async def _prepare(engine: Engine, stop: asyncio.Event) -> bool:
    """A process that is stopping leads only to record the ends of the tasks that it still has."""
    follower = engine.services.follower
    if not (follower and follower.attempts):
        return await _unless(stop, engine.prepare())
    preparing = asyncio.create_task(engine.prepare())
    try:
        if not await _unless(stop, asyncio.wait([preparing])):
            await asyncio.wait([preparing], timeout=engine.services.grace_left() + HANDOVER)
        if preparing.done():
            preparing.result()
        return preparing.done()
    finally:
        preparing.cancel()


async def _unless(stop: asyncio.Event, work: Coroutine[Any, Any, object]) -> bool:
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


async def _hand_over(engine: Engine) -> None:
    try:
        await engine.subscriptions.close()
        await engine.dispatcher.stop()
        if engine.dispatcher.has_stepped_down:
            await engine.followers.bequeath()
        if engine.emitter:
            await engine.emitter.close()
    finally:
        await engine.followers.close()
        engine.services.xcom_cache.clear()
        with anyio.move_on_after(HANDOVER), contextlib.suppress(StoreError):
            await engine.lease.release()
