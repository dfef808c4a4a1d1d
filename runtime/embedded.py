"""`Runtime`: a client that also loads DAGs, and leads whenever no other process does."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import anyio

from runtime.client import Client
from runtime.clock import Clock
from runtime.engine.deployment import Deployment
from runtime.engine.dispatcher import Dispatcher, create_executors
from runtime.engine.process_services import ProcessServices
from runtime.engine.role import LEADER, SOLO
from runtime.engine.supervisor import Supervisor
from runtime.errors import InvalidInput, NotRunning
from runtime.executors.hosting import Hosting, Middleware
from runtime.settings import Settings

if TYPE_CHECKING:
    from runtime.sdk import DAG
    from runtime.sdk.protocol import CallOperation

    Deployable = DAG | str | os.PathLike[str]


class Runtime(Client):
    """Runs DAGs on the caller's event loop. Use it with `async with`.

    `dags` are DAG objects, or paths of files and folders. `previous` are earlier forms of those
    objects, kept for the runs that began with them. A task in this process gets one of the
    `resources` by naming it as a parameter, and runs inside each `async def around(context, call)`
    of `middleware`. While another process on this machine leads, this one takes tasks from it,
    unless `run_tasks` is false. Other keyword arguments are settings.
    """

    _role = LEADER
    _patience = 2.0  # How long `start` waits for DAG files. Slower ones go live as they load.

    def __init__(
        self,
        db: str | None = None,
        dags: Deployable | Iterable[Deployable] = (),
        *,
        previous: DAG | Iterable[DAG] = (),
        resources: Mapping[str, object] | None = None,
        middleware: Iterable[Middleware] = (),
        run_tasks: bool = True,
        clock: Clock | None = None,
        settings: Settings | None = None,
        **overrides: Any,
    ) -> None:
        super().__init__(db, clock=clock, settings=settings, **overrides)
        self._dags, self._previous = _listed(dags), _listed(previous)
        self._hosting = Hosting(resources, middleware)
        if not isinstance(run_tasks, bool):
            raise InvalidInput(f"run_tasks is {run_tasks!r:.80}. Give True or False.")
        self._run_tasks = run_tasks
        self._supervisor: Supervisor | None = None
        self._closing = AsyncExitStack()
        self._stopping: asyncio.Task[None] | None = None

    @property
    def is_leader(self) -> bool:
        """Whether this process schedules. From then on, its DAGs are the ones in force."""
        supervisor = self._supervisor
        if supervisor is None or supervisor.session.pid != os.getpid():
            return False
        return supervisor.deployment.is_installed

    @property
    def supervisor(self) -> Supervisor:
        if self._supervisor is None:
            raise NotRunning("This Runtime is not started. Use `async with`, or await start().")
        return self._supervisor

    @property
    def database_name(self) -> str:
        return self.session.db.name

    def local_dispatcher(self) -> Dispatcher | None:
        """For the execution API: what has the workers' attempts, if this process leads."""
        engine = self.supervisor.services.engine
        return engine.dispatcher if engine else None

    async def start(self) -> None:
        # A follower, too, should hear of a wrong setting now.
        executors = create_executors(self.settings).values()
        await super().start()
        self._stopping = None
        self.session.call_operation = self._call_for_task
        try:
            await self.session.vault.check()
            if self._role.schedules:
                is_remote = any(each.capabilities.remote for each in executors)
                await self.session.vault.check_for_scheduler(signs_tokens=is_remote)
            if self.settings.openlineage_url:
                from runtime.engine.openlineage import endpoint

                endpoint(self.settings.openlineage_url)  # A follower refuses a bad one too.
            services = ProcessServices(self.session, self.observers, self._hosting)
            deployment = Deployment(
                services, self._dags, self._previous, imports_all=not self._role.schedules
            )
            self._supervisor = Supervisor(
                services, deployment, self._role, run_tasks=self._run_tasks
            )
            self.clock.attach(self._supervisor)
            await self._supervisor.start(self._patience)
        except BaseException:
            await self.stop()
            raise

    async def deploy(self, *dags: DAG) -> None:
        """Add DAG objects, or replace those with their ids. Runs under way keep the old ones."""
        self.supervisor.session.require_own_loop()
        await self.supervisor.deployment.deploy(dags)
        ids = {dag.dag_id for dag in dags}
        self._dags = [each for each in self._dags if getattr(each, "dag_id", None) not in ids]
        self._dags += dags  # For a later start.

    async def loaded(self) -> None:
        """Wait until every DAG file has been loaded once, or has failed to."""
        self.supervisor.session.require_own_loop()
        await self.supervisor.deployment.loaded()

    async def stop(self) -> None:
        """Hand over to the next leader, and let running tasks finish for `shutdown_grace`."""
        if self._supervisor:
            self._supervisor.session.require_own_loop()
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._stopping)

    def hurry(self) -> None:
        """Cut short the grace period of a stop: running tasks are interrupted at once."""
        if self._supervisor:
            self._supervisor.session.loop.call_soon_threadsafe(self._supervisor.services.hurry.set)

    async def _call_for_task(self, actor: str, ask: CallOperation) -> bytes:
        from runtime.operations.as_airflow.calls import answer

        return await answer(self, actor, ask)

    async def _stop(self) -> None:
        supervisor = self._supervisor
        try:
            if supervisor:
                self.clock.detach(supervisor)
                await supervisor.stop()
            await self._closing.aclose()
        finally:
            self._supervisor = None
            await super().stop()


class SoloRuntime(Runtime):
    """Runs only what it triggers itself, and refuses a database that has a leader."""

    _role = SOLO
    _migrates = False  # That would depose the leader first.
    _patience = float("inf")


def _listed(given: Any) -> list[Any]:
    is_one = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    return [given] if is_one else list(given)
