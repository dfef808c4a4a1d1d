"""The one set of operations behind `Runtime`, `Client`, the command line, the API and the pages."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self, TypeVar

from msgspec.structs import replace

from runtime.commands import Command
from runtime.errors import InvalidInput, NotRunning, require_name
from runtime.operations import (
    approvals,
    assets,
    backfills,
    configuration,
    dags,
    edits,
    events,
    history,
    lineage,
    log_search,
    notes,
    partitions,
    pools,
    repairs,
    runs,
    schedules,
    search,
    secrets,
    summaries,
    tokens,
    upkeep,
    versions,
    waiting,
)
from runtime.operations.base import EARLIEST, LATEST, When
from runtime.principal import Principal, Scope
from runtime.sdk.support.dates import to_moment
from runtime.session.stream_watch import StreamWatch
from runtime.stores.audit import record

if TYPE_CHECKING:
    from runtime.session.commit import Observer
    from runtime.session.session import Session
    from runtime.settings import Settings

T = TypeVar("T")


class Operations:
    """Owns the session and who is asking. Each operation is in a topic module.

    Reads go to the store. Changes go to the leader, and return once they are committed.
    """

    __slots__ = ("__dict__", "__weakref__", "_principal")  # `acting_as` shares all but the last.

    _session: Session | None = None
    _streams: StreamWatch | None = None
    _principal: Principal
    settings: Settings
    observers: list[Observer]
    """Called on the loop after each commit that this process makes. They must be quick."""

    list_dags = dags.list_dags
    get_dag = dags.get_dag
    dag_roles = dags.dag_roles
    get_spec = dags.get_spec
    list_load_errors = dags.list_load_errors
    pause = dags.pause
    unpause = dags.unpause
    delete_dag = dags.delete_dag

    list_versions = versions.list_versions
    get_version = versions.get_version
    get_source = versions.get_source
    compare_versions = versions.compare_versions
    compare_versions_in_full = versions.compare_versions_in_full

    trigger = runs.trigger
    get_run = runs.get_run
    find_run = runs.find_run
    list_runs = runs.list_runs
    cancel = runs.cancel
    preview_cancel = runs.preview_cancel
    clear = edits.clear
    upgrade = runs.upgrade
    mark = edits.mark
    set_note = notes.set_note
    delete_run = runs.delete_run

    search_logs = log_search.search_logs
    search_runs = search.search_runs
    search_tasks = search.search_tasks
    search_asset_events = search.search_asset_events
    every_pool = search.every_pool
    airflow_version = search.airflow_version

    set_schedule = schedules.set_schedule
    delete_schedule = schedules.delete_schedule
    get_schedule = schedules.get_schedule
    list_schedules = schedules.list_schedules

    backfill = backfills.backfill
    get_backfill = backfills.get_backfill
    list_backfills = backfills.list_backfills
    cancel_backfill = backfills.cancel_backfill

    signal = events.signal
    list_signals = events.list_signals
    emit_asset_event = events.emit_asset_event
    list_asset_events = events.list_asset_events
    list_starting_events = events.list_starting_events

    list_pending_keys = partitions.list_pending_keys
    why_partition = partitions.why_partition

    get_asset = assets.get_asset
    list_partitions = assets.list_partitions
    list_freshness = assets.list_freshness

    list_waiting = waiting.list_waiting
    get_approval = approvals.get_approval
    decide = approvals.decide

    upstream = lineage.upstream
    downstream = lineage.downstream
    impact = lineage.impact
    cause = lineage.cause
    stale = repairs.stale
    why_stale = repairs.why_stale
    repair = repairs.repair
    lineage_diff = lineage.lineage_diff
    rebuild_lineage = lineage.rebuild_lineage

    overview = summaries.overview
    dag_board = summaries.dag_board
    grid = summaries.grid
    run_summary = summaries.run_summary
    run_stretches = summaries.run_stretches
    graph = summaries.graph
    params_schema = summaries.params_schema
    pool_usage = summaries.pool_usage
    list_assets = summaries.list_assets

    task_history = history.task_history
    slowest_tasks = history.slowest_tasks
    most_retried_tasks = history.most_retried_tasks
    newly_slower_tasks = history.newly_slower_tasks
    failure_groups = history.failure_groups
    critical_path = history.critical_path
    run_calendar = history.run_calendar
    runs_on_day = history.runs_on_day

    set_pool = pools.set_pool
    update_pool = pools.update_pool
    delete_pool = pools.delete_pool
    list_pools = pools.list_pools

    get_variable = configuration.get_variable
    set_variable = configuration.set_variable
    delete_variable = configuration.delete_variable
    list_variables = configuration.list_variables
    get_connection = configuration.get_connection
    set_connection = configuration.set_connection
    delete_connection = configuration.delete_connection
    list_connections = configuration.list_connections
    store_secrets = configuration.store_secrets

    list_masked_variables = secrets.list_masked_variables
    get_masked_variable = secrets.get_masked_variable
    update_variable = secrets.update_variable
    list_masked_connections = secrets.list_masked_connections
    get_masked_connection = secrets.get_masked_connection
    update_connection = secrets.update_connection

    create_token = tokens.create_token
    create_sign_in_link = tokens.create_sign_in_link
    list_tokens = tokens.list_tokens
    revoke_token = tokens.revoke_token

    leader = upkeep.leader
    list_audit = upkeep.list_audit
    clean = upkeep.clean

    @property
    def session(self) -> Session:
        session = self._session
        if session is None or session.closed:
            name = type(self).__name__
            raise NotRunning(f"This {name} is not started. Use `async with`, or await start().")
        session.require_own_loop()
        if session.failure:
            raise session.failure
        return session

    @property
    def streams(self) -> StreamWatch:
        if self._streams is None or self._streams.session is not self.session:
            self._streams = StreamWatch(self.session, self.observers)
        return self._streams

    def acting_as(self, actor: str | Principal) -> Self:
        """The same operations, audited under another name or held to a principal's roles."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__  # So that it follows a later start or stop.
        if not isinstance(actor, Principal):
            actor = replace(self._principal, name=require_name("actor", actor), is_token=False)
        other._principal = actor
        return other

    @property
    def _actor(self) -> str:
        return self._principal.actor

    @property
    def _scope(self) -> Scope:
        """The DAGs that the principal may see."""
        return self._principal.scope()

    @property
    def _trusted(self) -> Self:
        """For the inner calls of an operation that has made its own check."""
        return self.acting_as(replace(self._principal, role="admin"))

    async def _submit(self, command: Command[T]) -> T:
        command.actor = self._actor
        return await self.session.submit(command)

    async def _span(
        self, dag_id: str | None, since: When | None, until: When | None
    ) -> tuple[float | None, float | None]:
        """Bounds on logical dates, which are read in the time zone of their DAG."""
        zone = await self._zone(dag_id) if dag_id is not None and (since or until) else None
        return self._moment("since", since, zone), self._moment("until", until, zone)

    async def _zone(self, dag_id: str) -> str:
        from runtime.sdk.timetables.compiling import zone_of

        return zone_of((await self.session.spec(dag_id)).schedule)

    def _moment(self, name: str, value: When | None, zone: str | None = None) -> float | None:
        return None if value is None else self._given_moment(name, value, zone)

    def _given_moment(self, name: str, value: When, zone: str | None = None) -> float:
        try:
            moment = to_moment(value, zone or self.session.settings.default_timezone)
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidInput(f"{name}: {error}") from None
        if not EARLIEST <= moment <= LATEST:
            raise InvalidInput(f"{name} is {value}. Give a date in the years 1000 to 9000.")
        return moment

    async def _audit(self, action: str, detail: str) -> None:
        """Record a change that does not go through the leader."""
        await record(self.session.db, self.session.clock.now(), self._actor, action, detail)
