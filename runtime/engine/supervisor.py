"""Owns a runtime's services, in one task of its own, and leads whenever the lease is free."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from functools import partial
from math import inf
from typing import TYPE_CHECKING

import anyio

from runtime.engine import term
from runtime.engine.engine import Engine
from runtime.engine.role import Role
from runtime.engine.stepping_down import HANDOVER
from runtime.errors import Conflict, NotRunning
from runtime.executors.watchdog import Watchdog
from runtime.stores.background import keep_running
from runtime.stores.candidate import Candidate
from runtime.stores.errors import CommitsLost, CutOff, LeaseLost, StoreUnavailable
from runtime.stores.lease import Lease, leader
from runtime.stores.queries.leader import forget_replies, forget_standbys
from runtime.stores.queries.reader import row_with
from runtime.stores.tables.commands import REPLY_LIFE
from runtime.stores.tables.lineage import OWED, REBUILD

if TYPE_CHECKING:
    from runtime.engine.deployment import Deployment
    from runtime.engine.process_services import ProcessServices
    from runtime.engine.sharing.follower import Follower

STANDBY_POLL = 0.25
HEIR_PATIENCE = 1.0  # How long a process that is stopping leaves a free lease to the others.
RETENTION_INTERVAL = 3600.0

log = logging.getLogger("runtime")


class Supervisor:
    """Owns the task in which the runtime stands by or leads, with a new engine for each term."""

    def __init__(
        self, services: ProcessServices, deployment: Deployment, role: Role, *, run_tasks: bool
    ) -> None:
        self.services, self.deployment = services, deployment
        self.session = services.session
        self.watchdog = Watchdog(services.settings)
        self.ended = asyncio.Event()  # Set after a stop, and after a fatal error.
        self._role, self._run_tasks = role, run_tasks
        services.can_share &= role.schedules
        services.follow = self._follow
        self._candidate = Candidate(
            self.session.db, "runtime", services.settings.lease_duration, deployment.doubt_store
        )
        self._last_id = 0
        self._stop = asyncio.Event()
        self._ready = asyncio.Event()
        self._error: BaseException | None = None
        self._task: asyncio.Task[None] | None = None

    async def start(self, patience: float) -> None:
        self.session.can_lead = True
        self.session.await_dag = self.deployment.await_dag
        self.session.own_code = self.deployment.own_code
        self._task = asyncio.create_task(self._run(), name="runtime")
        await self._ready.wait()
        if self._error is None:
            with anyio.move_on_after(patience):
                await self.deployment.loaded()
        if self._error:
            raise self._error

    async def drain(self) -> None:
        """Let running tasks finish and give up the lease. Operations go on working meanwhile."""
        services = self.services
        if not self._stop.is_set():
            services.grace_ends = self.session.loop.time() + services.settings.shutdown_grace
        self._stop.set()
        services.vacancy.set()
        if services.follower:
            services.follower.leave()
        if self._task:
            await self._task

    async def stop(self) -> None:
        await self.drain()
        await self.services.blocking_requests.close()
        self.services.code_cache.close()

    async def _run(self) -> None:
        """A fatal error makes operations raise. It never reaches the host's tasks."""
        self.watchdog.start()
        try:
            async with anyio.create_task_group() as tasks:
                if self._role.leads:
                    tasks.start_soon(self.deployment.follow)
                await self._lead_or_stand_by()
                if self.services.follower:
                    await self._finish_held(self.services.follower)
                tasks.cancel_scope.cancel()
        except Exception as error:
            self._error = cause = term.first_error(error)
            if self._ready.is_set():
                log.critical("The runtime has stopped on an error.", exc_info=cause)
            failure = NotRunning(f"The runtime has stopped on an error: {cause!r}")
            failure.__cause__ = cause
            self.session.fail(failure)
        finally:
            if self.services.follower:
                await self.services.follower.close()
            self.watchdog.stop()
            self._ready.set()
            self.ended.set()

    async def _lead_or_stand_by(self) -> None:
        while not self._stop.is_set():
            self.session.clock.now()  # A clock that nobody looks at cannot tell when it stepped.
            self.services.vacancy.clear()
            if self._role.leads and (lease := await self._acquire()):
                await self._lead(lease)
                continue
            if not self._role.schedules:
                await self._refuse_beside_leader()
            else:
                if not self.services.follower and (follower := self._follow()):
                    await follower.look()
                self._ready.set()
            with anyio.move_on_after(STANDBY_POLL):
                await self.services.vacancy.wait()
        await self._candidate.withdraw()

    def _follow(self) -> Follower | None:
        services = self.services
        if services.follower is None and services.can_share:
            from runtime.engine.sharing.follower import Follower

            with contextlib.suppress(OSError):  # The system has no such sockets.
                services.follower = Follower(
                    services, self.deployment, runs_tasks=self._run_tasks, leads=self._role.leads
                )
                if self._stop.is_set():
                    services.follower.leave()
        return services.follower

    async def _finish_held(self, follower: Follower) -> None:
        """Let the tasks that run here for others end. If nobody else will record that, lead."""
        loop = self.session.loop
        began = linked_at = loop.time()
        while self.services.grace_left() and (
            follower.has_work or (follower.expects_work and loop.time() < began + HEIR_PATIENCE)
        ):
            if follower.is_linked and follower.bequeathed is None:
                linked_at = loop.time()
            elif loop.time() > linked_at + HEIR_PATIENCE or follower.bequeathed:
                await self._lead_to_record(follower)
                linked_at = loop.time() - HEIR_PATIENCE + STANDBY_POLL
            await asyncio.sleep(0.01)
        await follower.stop_attempts()
        await self._lead_to_record(follower)

    async def _lead_to_record(self, follower: Follower) -> None:
        lease = None
        if follower.attempts:
            with anyio.move_on_after(HANDOVER):
                lease = await self._acquire()
        if lease:
            await self._lead(lease)

    async def _acquire(self) -> Lease | None:
        try:
            follower = self.services.follower
            lease = await self._candidate.acquire(follower.take_bequest() if follower else None)
            if lease and follower:
                follower.begin_to_lead()
            elif lease is None and self._role.schedules and not self._stop.is_set():
                await self._candidate.stand_by()
            return lease
        except StoreUnavailable as error:
            self.services.warn_once(f"Waiting for the database: {error}")
            return None

    async def _refuse_beside_leader(self) -> None:
        holder = await leader(self.session.db)
        if holder and holder.holder == "runtime":
            raise Conflict(
                f"{self.session.db.name} has a leader: process {holder.pid} on {holder.host}. "
                "Use `runtime dags trigger` to run it there, or choose another database."
            )

    async def _lead(self, lease: Lease) -> None:
        engine = Engine(self.services, lease, self._role)
        engine.core.last_id = self._last_id  # Callers may hold keys that the database has lost.
        try:
            await term.serve(engine, self._stop, self._take_up)
        except LeaseLost as loss:
            if not self._role.schedules:
                raise
            _report(loss)
            if isinstance(loss, CommitsLost):
                self.deployment.doubt_store()
        finally:
            self._last_id = engine.core.last_id
            self.session.run_waiters.look()

    async def _take_up(self, engine: Engine) -> None:
        """What a leader does beside its ticks."""
        await self.deployment.install(engine)
        self.session.run_waiters.look()
        self._ready.set()
        if self._role.schedules:
            await self.deployment.loaded()
            engine.tick.post(_warn_of_dags_without_code, engine)
            await keep_running("runtime cleaning", partial(self._keep_tidying, engine))

    async def _keep_tidying(self, engine: Engine) -> None:
        while True:
            await asyncio.sleep(1.0)
            with contextlib.suppress(StoreUnavailable):
                await self._tidy(engine)
                await self._rebuild_lineage_if_owed(engine)
            await engine.clock.sleep(RETENTION_INTERVAL)
            with contextlib.suppress(StoreUnavailable):  # A standby that lives has spoken by now.
                await forget_standbys(self.session.db, before_term=engine.lease.term)

    async def _rebuild_lineage_if_owed(self, engine: Engine) -> None:
        if await row_with(self.session.db, REBUILD, id=OWED):
            from runtime.lineage.rebuild import rebuild

            await rebuild(self.session.db, engine.clock.now())

    async def _tidy(self, engine: Engine) -> None:
        db, days = self.session.db, self.session.settings.retention_days
        before = engine.clock.now() - (inf if days is None else days * 24 * 3600)
        if not engine.clock_steps.may_delete(before):
            return
        await forget_replies(db, before=time.time() - REPLY_LIFE)
        if days is not None:
            from runtime.lineage.staleness import built_on_stale
            from runtime.stores.care import clean

            await clean(db, before, built_on=await built_on_stale(db))


def _report(loss: LeaseLost) -> None:
    if isinstance(loss, CommitsLost):
        log.critical(
            "%s This process has stopped its tasks, and work goes on from what is stored. Tasks "
            "may run again, and the latest triggers, signals and other calls must be repeated.",
            loss,
        )
    elif isinstance(loss, CutOff):
        log.error("%s It has stopped its tasks, since a standby may begin them.", loss)
    else:
        log.warning("Another process has taken over. This one has stopped its tasks.")


def _warn_of_dags_without_code(engine: Engine) -> None:
    if names := engine.core.schedules.flag_those_without_code():
        log.warning(
            "These DAGs get no scheduled runs, since this process does not load them: %.500s. "
            "Deploy them here, or pause or delete them.",
            ", ".join(sorted(names)),
        )
