"""The one set of operations behind `Runtime`, `Client`, the command line, the API and the pages."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self, TypeVar

from msgspec.structs import replace

from runtime.commands import Command
from runtime.errors import InvalidInput, NotRunning, require_name
from runtime.operations import topics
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
    """Owns the session and who is asking. Each operation is in a module of `topics`.

    Reads go to the store. Changes go to the leader, and return once they are committed.
    """

    __slots__ = ("__dict__", "__weakref__", "_principal")  # `acting_as` shares all but the last.

    _session: Session | None = None
    _streams: StreamWatch | None = None
    _principal: Principal
    settings: Settings
    observers: list[Observer]
    """Called on the loop after each commit that this process makes. They must be quick."""

    list_dags = topics.dags.list_dags
    get_dag = topics.dags.get_dag
    dag_roles = topics.dags.dag_roles
    get_spec = topics.dags.get_spec
    list_load_errors = topics.dags.list_load_errors
    pause = topics.dags.pause
    unpause = topics.dags.unpause
    delete_dag = topics.dags.delete_dag

    list_versions = topics.versions.list_versions
    get_version = topics.versions.get_version
    get_source = topics.versions.get_source
    compare_versions = topics.versions.compare_versions
    compare_versions_in_full = topics.versions.compare_versions_in_full

    trigger = topics.runs.trigger
    get_run = topics.runs.get_run
    find_run = topics.runs.find_run
    list_runs = topics.runs.list_runs
    cancel = topics.runs.cancel
    preview_cancel = topics.runs.preview_cancel
    clear = topics.edits.clear
    upgrade = topics.runs.upgrade
    mark = topics.edits.mark
    set_note = topics.notes.set_note
    delete_run = topics.runs.delete_run

    search_logs = topics.log_search.search_logs
    search_runs = topics.search.search_runs
    search_tasks = topics.search.search_tasks
    search_asset_events = topics.search.search_asset_events
    every_pool = topics.search.every_pool
    airflow_version = topics.search.airflow_version

    set_schedule = topics.schedules.set_schedule
    delete_schedule = topics.schedules.delete_schedule
    get_schedule = topics.schedules.get_schedule
    list_schedules = topics.schedules.list_schedules

    backfill = topics.backfills.backfill
    get_backfill = topics.backfills.get_backfill
    list_backfills = topics.backfills.list_backfills
    cancel_backfill = topics.backfills.cancel_backfill

    signal = topics.events.signal
    list_signals = topics.events.list_signals
    emit_asset_event = topics.events.emit_asset_event
    list_asset_events = topics.events.list_asset_events
    list_starting_events = topics.events.list_starting_events

    list_pending_keys = topics.partitions.list_pending_keys
    why_partition = topics.partitions.why_partition

    get_asset = topics.assets.get_asset
    list_partitions = topics.assets.list_partitions
    list_freshness = topics.assets.list_freshness

    list_waiting = topics.waiting.list_waiting
    get_approval = topics.approvals.get_approval
    decide = topics.approvals.decide

    upstream = topics.lineage.upstream
    downstream = topics.lineage.downstream
    impact = topics.lineage.impact
    cause = topics.lineage.cause
    stale = topics.repairs.stale
    why_stale = topics.repairs.why_stale
    repair = topics.repairs.repair
    lineage_diff = topics.lineage.lineage_diff
    rebuild_lineage = topics.lineage.rebuild_lineage

    overview = topics.summaries.overview
    dag_board = topics.summaries.dag_board
    grid = topics.summaries.grid
    run_summary = topics.summaries.run_summary
    run_stretches = topics.summaries.run_stretches
    graph = topics.summaries.graph
    params_schema = topics.summaries.params_schema
    conf_to_repeat = topics.summaries.conf_to_repeat
    pool_usage = topics.summaries.pool_usage
    list_assets = topics.summaries.list_assets

    task_history = topics.history.task_history
    slowest_tasks = topics.history.slowest_tasks
    most_retried_tasks = topics.history.most_retried_tasks
    newly_slower_tasks = topics.history.newly_slower_tasks
    failure_groups = topics.history.failure_groups
    critical_path = topics.history.critical_path
    run_calendar = topics.history.run_calendar
    runs_on_day = topics.history.runs_on_day

    set_pool = topics.pools.set_pool
    set_pools = topics.pools.set_pools
    update_pool = topics.pools.update_pool
    delete_pool = topics.pools.delete_pool
    list_pools = topics.pools.list_pools

    get_variable = topics.configuration.get_variable
    set_variable = topics.configuration.set_variable
    delete_variable = topics.configuration.delete_variable
    list_variables = topics.configuration.list_variables
    get_connection = topics.configuration.get_connection
    set_connection = topics.configuration.set_connection
    delete_connection = topics.configuration.delete_connection
    list_connections = topics.configuration.list_connections
    store_secrets = topics.configuration.store_secrets

    list_masked_variables = topics.secrets.list_masked_variables
    get_masked_variable = topics.secrets.get_masked_variable
    update_variable = topics.secrets.update_variable
    list_masked_connections = topics.secrets.list_masked_connections
    get_masked_connection = topics.secrets.get_masked_connection
    update_connection = topics.secrets.update_connection

    create_token = topics.tokens.create_token
    create_sign_in_link = topics.tokens.create_sign_in_link
    list_tokens = topics.tokens.list_tokens
    revoke_token = topics.tokens.revoke_token

    leader = topics.upkeep.leader
    list_audit = topics.upkeep.list_audit
    clean = topics.upkeep.clean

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
