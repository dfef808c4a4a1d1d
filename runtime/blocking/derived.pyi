# `make docs` writes this file.

from datetime import datetime, timedelta
from typing import Any, Generic, Self

from runtime.blocking.deriving import Blocking
from runtime.blocking.signatures import blocks, gives_run, iterates
from runtime.operations import Operations
from runtime.operations.run import Run
from runtime.queries.records import RunView
from runtime.sdk.support.typed import Result
from runtime.states import RunState

class BlockingOperations(Blocking):
    list_dags = blocks(Operations.list_dags)
    get_dag = blocks(Operations.get_dag)
    dag_roles = blocks(Operations.dag_roles)
    get_spec = blocks(Operations.get_spec)
    list_load_errors = blocks(Operations.list_load_errors)
    pause = blocks(Operations.pause)
    unpause = blocks(Operations.unpause)
    delete_dag = blocks(Operations.delete_dag)
    list_versions = blocks(Operations.list_versions)
    get_version = blocks(Operations.get_version)
    get_source = blocks(Operations.get_source)
    compare_versions = blocks(Operations.compare_versions)
    compare_versions_in_full = blocks(Operations.compare_versions_in_full)
    trigger = gives_run(Operations.trigger)
    get_run = gives_run(Operations.get_run)
    find_run = gives_run(Operations.find_run)
    list_runs = blocks(Operations.list_runs)
    cancel = blocks(Operations.cancel)
    preview_cancel = blocks(Operations.preview_cancel)
    clear = blocks(Operations.clear)
    upgrade = blocks(Operations.upgrade)
    mark = blocks(Operations.mark)
    set_note = blocks(Operations.set_note)
    delete_run = blocks(Operations.delete_run)
    search_logs = blocks(Operations.search_logs)
    search_runs = blocks(Operations.search_runs)
    search_tasks = iterates(Operations.search_tasks)
    search_asset_events = blocks(Operations.search_asset_events)
    every_pool = blocks(Operations.every_pool)
    airflow_version = blocks(Operations.airflow_version)
    set_schedule = blocks(Operations.set_schedule)
    delete_schedule = blocks(Operations.delete_schedule)
    get_schedule = blocks(Operations.get_schedule)
    list_schedules = blocks(Operations.list_schedules)
    backfill = blocks(Operations.backfill)
    get_backfill = blocks(Operations.get_backfill)
    list_backfills = blocks(Operations.list_backfills)
    cancel_backfill = blocks(Operations.cancel_backfill)
    signal = blocks(Operations.signal)
    list_signals = blocks(Operations.list_signals)
    emit_asset_event = blocks(Operations.emit_asset_event)
    list_asset_events = blocks(Operations.list_asset_events)
    list_starting_events = blocks(Operations.list_starting_events)
    list_pending_keys = blocks(Operations.list_pending_keys)
    why_partition = blocks(Operations.why_partition)
    get_asset = blocks(Operations.get_asset)
    list_partitions = blocks(Operations.list_partitions)
    list_freshness = blocks(Operations.list_freshness)
    list_waiting = blocks(Operations.list_waiting)
    get_approval = blocks(Operations.get_approval)
    decide = blocks(Operations.decide)
    upstream = blocks(Operations.upstream)
    downstream = blocks(Operations.downstream)
    impact = blocks(Operations.impact)
    cause = blocks(Operations.cause)
    stale = blocks(Operations.stale)
    why_stale = blocks(Operations.why_stale)
    repair = blocks(Operations.repair)
    lineage_diff = blocks(Operations.lineage_diff)
    rebuild_lineage = blocks(Operations.rebuild_lineage)
    overview = blocks(Operations.overview)
    dag_board = blocks(Operations.dag_board)
    grid = blocks(Operations.grid)
    run_summary = blocks(Operations.run_summary)
    run_stretches = blocks(Operations.run_stretches)
    graph = blocks(Operations.graph)
    params_schema = blocks(Operations.params_schema)
    conf_to_repeat = blocks(Operations.conf_to_repeat)
    pool_usage = blocks(Operations.pool_usage)
    list_assets = blocks(Operations.list_assets)
    task_history = blocks(Operations.task_history)
    slowest_tasks = blocks(Operations.slowest_tasks)
    most_retried_tasks = blocks(Operations.most_retried_tasks)
    newly_slower_tasks = blocks(Operations.newly_slower_tasks)
    failure_groups = blocks(Operations.failure_groups)
    critical_path = blocks(Operations.critical_path)
    run_calendar = blocks(Operations.run_calendar)
    runs_on_day = blocks(Operations.runs_on_day)
    set_pool = blocks(Operations.set_pool)
    set_pools = blocks(Operations.set_pools)
    update_pool = blocks(Operations.update_pool)
    delete_pool = blocks(Operations.delete_pool)
    list_pools = blocks(Operations.list_pools)
    get_variable = blocks(Operations.get_variable)
    set_variable = blocks(Operations.set_variable)
    delete_variable = blocks(Operations.delete_variable)
    list_variables = blocks(Operations.list_variables)
    get_connection = blocks(Operations.get_connection)
    set_connection = blocks(Operations.set_connection)
    delete_connection = blocks(Operations.delete_connection)
    list_connections = blocks(Operations.list_connections)
    store_secrets = blocks(Operations.store_secrets)
    list_masked_variables = blocks(Operations.list_masked_variables)
    get_masked_variable = blocks(Operations.get_masked_variable)
    update_variable = blocks(Operations.update_variable)
    list_masked_connections = blocks(Operations.list_masked_connections)
    get_masked_connection = blocks(Operations.get_masked_connection)
    update_connection = blocks(Operations.update_connection)
    create_token = blocks(Operations.create_token)
    create_sign_in_link = blocks(Operations.create_sign_in_link)
    list_tokens = blocks(Operations.list_tokens)
    revoke_token = blocks(Operations.revoke_token)
    leader = blocks(Operations.leader)
    list_audit = blocks(Operations.list_audit)
    clean = blocks(Operations.clean)

class BlockingRun(Blocking, Generic[Result]):
    list_steps = blocks(Run[Any].list_steps)
    list_children = blocks(Run[Any].list_children)
    list_questions = blocks(Run[Any].list_questions)
    answer = blocks(Run[Any].answer)
    stream = iterates(Run[Any].stream)
    stream_events = iterates(Run[Any].stream_events)
    @property
    def dag_id(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def state(self) -> RunState: ...
    @property
    def conf(self) -> dict[str, Any]: ...
    @property
    def logical_date(self) -> datetime | None: ...
    @property
    def key(self) -> str | None: ...
    @property
    def details(self) -> RunView: ...
    def refresh(self) -> Self: ...
    def wait(self, timeout: timedelta | float | None = None) -> Self: ...
    def result(self, timeout: timedelta | float | None = None) -> Result: ...
    cancel = blocks(Run[Any].cancel)
    spec = blocks(Run[Any].spec)
    xcom = blocks(Run[Any].xcom)
    list_xcoms = blocks(Run[Any].list_xcoms)
    tasks = blocks(Run[Any].tasks)
    list_tasks = blocks(Run[Any].list_tasks)
    task = blocks(Run[Any].task)
    attempts = blocks(Run[Any].attempts)
    rendered = blocks(Run[Any].rendered)
    links = blocks(Run[Any].links)
    log = blocks(Run[Any].log)
    read_log = blocks(Run[Any].read_log)
    follow_log = iterates(Run[Any].follow_log)
    why = blocks(Run[Any].why)
