"""Wires the core, the tick and the parts of a leader together, and gives the order of a tick."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from runtime.core.changes import Changes
from runtime.core.core import BUDGET, Core
from runtime.engine.catalog import Catalog
from runtime.engine.clock_steps import ClockSteps
from runtime.engine.dispatcher import Dispatcher
from runtime.engine.inbox import CommandInbox
from runtime.engine.lapses import Lapses
from runtime.engine.logs import Logs
from runtime.engine.observed_edges import record_observed
from runtime.engine.outdating import outdate
from runtime.engine.pacing import Pacer
from runtime.engine.partitions import Partitions
from runtime.engine.queued_runs import reload
from runtime.engine.rebuilding import resume_teardowns
from runtime.engine.recovery import recover
from runtime.engine.repairs import Repairs
from runtime.engine.role import Role
from runtime.engine.salvage import Salvage
from runtime.engine.sharing.followers import Followers
from runtime.engine.spans import Spans
from runtime.engine.steps import Steps
from runtime.engine.stored_schedules import StoredSchedules
from runtime.engine.subscriptions import Subscriptions
from runtime.engine.tallier import Tallier
from runtime.engine.tick import Tick
from runtime.sdk import masking
from runtime.session.statistics import Statistics
from runtime.stores.errors import BatchRefused, StoreError
from runtime.stores.queries.reader import PatientReader, patiently
from runtime.stores.table import Batch
from runtime.stores.tables.tallies import UNTALLIED

if TYPE_CHECKING:
    from runtime.commands import Command
    from runtime.engine.openlineage import Emitter
    from runtime.engine.process_services import ProcessServices
    from runtime.sdk.spec import DagSpec
    from runtime.sdk.timetables.schedule import Schedule
    from runtime.stores.lease import Lease

T = TypeVar("T")

PORTION = 128
"""Tasks that one tick starts, so that half the loop's slots run while the others are committed."""

SLOW_COMMIT = 0.015
"""Seconds from which a second commit would cost more than that overlap saves."""


class Engine:
    """Owns the core and all else that lasts for one term. It is its session's `LocalLeader`."""

    def __init__(self, services: ProcessServices, lease: Lease, role: Role) -> None:
        self.services = services
        self.settings, self.clock = services.settings, services.clock
        self.db = PatientReader(services.db)
        self.role = role
        has_objects = self.settings.object_storage is not None
        self.xcom_limit = (
            self.settings.max_object_size if has_objects else self.settings.max_xcom_size
        )
        self.lease = lease
        self.dispatcher = Dispatcher(self)
        self.core = Core(self.settings, self.dispatcher.slots(), lease.term)
        self.core.schedules_runs = role.schedules
        self.tick = Tick(self.core, self.clock, self._commit_and_act)
        self.catalog = Catalog(self)
        self.clock_steps = ClockSteps(self)
        self.pacer = Pacer(self)
        self.inbox = CommandInbox(self)
        self.logs = Logs(self)
        self.tick.before_commit.append(self.logs.flush)
        self.tick.before_commit.append(self.core.children.review)
        self.spans = Spans(self)
        self.tick.before_commit.append(self.spans.look)
        self.followers = Followers(self)
        self.tick.before_commit.append(self.followers.share_if_busy)
        self.subscriptions = Subscriptions(self)
        self.steps = Steps(self)
        self.repairs = Repairs(self)
        self.lapses = Lapses(self)
        self.partitions = Partitions(self)
        self.stored_schedules = StoredSchedules(self)
        self.tallier = Tallier(services.db)
        self.emitter: Emitter | None = None
        if role.executes and self.settings.openlineage_url:
            from runtime.engine import openlineage

            self.emitter = openlineage.Emitter(self)
        self.statistics = Statistics(self.core, self.dispatcher.executors)
        self._commit_seconds = 0.0  # How long the latest commit took.
        self._commits_ahead = False  # The next tick's commit goes out before new tasks begin.

    def submit(self, command: Command[T], command_id: str | None = None) -> asyncio.Future[T]:
        return self.inbox.submit(command, command_id)

    def live_spec(self, dag_id: str, version: int | None) -> DagSpec | None:
        dag = self.core.dags.get(dag_id)
        index = dag.dag_index if dag and dag.source else None
        return index.spec if index and version in (None, index.version) else None

    def asset_uri(self, name: str) -> str:
        return self.core.assets.uri_of(name)

    def is_live(self, run_key: int) -> bool:
        return run_key in self.core.runs.live or self.core.queue.is_unloaded(run_key)

    def schedule(self, dag_id: str) -> Schedule | None:
        return dag.schedule if (dag := self.core.dags.get(dag_id)) else None

    async def prepare(self) -> None:
        self.core.now = self.clock.now()
        if self.role.executes:
            vault = self.services.session.vault
            for step in vault.check, vault.mask_live_runs:
                await patiently(step)
            await self.dispatcher.start()
        with suppress(StoreError):  # A damaged secret fails only the tasks that read it.
            await self.services.session.vault.mask_all()
        if self.emitter:
            await self.emitter.recover()
        await recover(self)

    async def run(self) -> None:
        try:
            while True:
                await self.run_tick()
                if self._commits_ahead:
                    continue
                await self.tick.rest(has_commands=bool(self.inbox.waiting))
                if self.followers.helpers:
                    await self.followers.catch_up()
        finally:
            self.tick.close()

    async def run_tick(self, *, within_command: bool = False) -> None:
        """A large command has ticks run between its slices. Other commands then wait for it."""
        self.tick.begin()
        self.pacer.work = 0
        if self.clock.stepped != self.clock_steps.followed:
            await self.clock_steps.follow()
        if self.stored_schedules.is_due:
            await self.stored_schedules.fire()
        self.tick.apply_events()
        if self.core.assets.observed:
            await record_observed(self)
        if self.core.runs.to_rebuild and not within_command:
            await resume_teardowns(self)
        if self.inbox.waiting:
            await (self.inbox.serve_triggers() if within_command else self.inbox.serve())
        if self.core.assets.with_news and not within_command:
            await self.partitions.look()
        queue = self.core.queue
        if queue.due:
            await reload(self, queue.take_due())
        self.core.call_runs()
        if queue.called:
            await reload(self, [place.run for place, _ in queue.called])
        self.core.start_work(PORTION if self._can_overlap else BUDGET)
        await self.tick.flush()

    @property
    def _can_overlap(self) -> bool:
        """Followers get tasks by how late the loop is with a whole batch."""
        is_quick = self._commit_seconds < SLOW_COMMIT
        return self.services.session.db.commits_apart and is_quick and not self.followers.helpers

    async def _commit_and_act(self, changes: Changes) -> None:
        has_outdated = await outdate(self, changes)
        try:
            batch = changes.seal()
        except Exception:
            batch = Salvage(self, changes).seal()
        if batch:
            try:
                await self.commit(batch)
            except BatchRefused:
                await Salvage(self, changes).commit()
            if UNTALLIED in batch.puts:
                self.tallier.has_news.set()
            if self.spans.tracer:
                self.spans.committed(changes)
            if self.emitter:
                self.emitter.committed(changes)
            self.services.committed(changes, at=self.core.now, seconds=self._commit_seconds)
            self.tick.attempt(self.subscriptions.publish, changes)
        self.dispatcher.act(changes)
        self._commits_ahead = bool(batch) and len(changes.starts) == PORTION and self._can_overlap
        self.subscriptions.watch_past(changes.past)
        self.steps.waits.committed(changes)
        self.repairs.committed(changes, has_outdated=has_outdated)
        self.core.queue.unload()

    async def commit(self, batch: Batch) -> None:
        if masking.known:
            await self.services.secrets.add_to(batch)
        began = time.monotonic()
        await patiently(self.lease.commit, batch)
        self._commit_seconds = time.monotonic() - began
        if self._commit_seconds > self.settings.lease_duration / 2:
            await patiently(self.lease.renew)  # We may have been frozen, and replaced since.
