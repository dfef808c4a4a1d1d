"""Every way in which an Airflow file behaves differently from one written for `runtime.sdk`.

Code asks for a flag, never whether a file is Airflow's. A DAG has the flags that were in force as
it was built, with the team's settings. `Source.semantics` has them without those settings.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace


class Semantics(Struct, frozen=True, kw_only=True):
    """Owns the rules of one kind of DAG file. Each default is ours, and its comment says why.

    It is no part of `DagSpec`, whose bytes are a DAG's version: a new flag would make new versions.
    """

    airflow: Literal[2, 3] | None = None  # Only for `runtime.airflow`, to offer a version's names.
    airflow_folder: str = ""  # The DAG folder, by which `Source.semantics` leads to airflow.cfg.

    # What an argument means when it is left out.
    timezone: str = "UTC"  # A naive date must mean the same on every machine.
    catchup: bool = False  # An old start_date should not start a flood of runs.
    paused_upon_creation: bool = False  # A DAG is deployed in order to run.
    sensor_mode: Literal["poke", "reschedule"] = "reschedule"  # Waiting should hold no slot.
    sensor_timeout: float = 7 * 24 * 3600.0  # A forgotten sensor must end some day.
    restart_if_interrupted: bool = True  # A crash is not the task's fault, so it costs no try.
    max_active_runs: int | None = None  # Executors and pools already bound the work.
    max_active_tasks: int | None = None  # As above.
    max_failed_runs: int | None = None  # A DAG that pauses itself is a surprise.
    max_downstream_keys: int = 1000  # A mapper that makes more of one event is most likely wrong.
    owner: str = ""  # Nobody is named unless the author names them.
    queue: str | None = None  # The executor has a default of its own.
    default_args_params_win: bool = False  # A DAG's own argument is closer than a shared dict.
    task_arguments: dict[str, Any] = {}  # A team's settings lie under each DAG's `default_args`.

    # What is refused. A file that Airflow loads must still load, so there it is at most a warning.
    refuse_no_effect: bool = True  # What would do nothing is most likely a mistake.
    refuse_unused_default_args: bool = True  # A key that no task takes is most likely misspelt.
    refuse_testing_outputs: bool = True  # `if output:` would be true in every run.
    refuse_unknown_schema_keywords: bool = True  # A misspelt one in a `Param` checks nothing.
    refuse_missing_output_keys: bool = True  # None would hide a misspelt key.
    refuse_repeated_keys: bool = True  # An hour that comes twice would overwrite its partition.
    annotations_bind_conf: bool = True  # A `@dag` function's parameters say what a run takes.
    refuse_unused_op_kwargs: bool = True  # A key that the function lacks is most likely misspelt.
    check_templates_at_load: bool = True  # A bad template is better found before a run.
    not_followed: tuple[str, ...] = ()  # Warnings of lost settings that change no result.
    modernise: Callable[[type, dict[str, Any]], None] | None = None
    """Rewrites in place an operator's keywords, which may have older names, before their check."""

    # Schedules and dates.
    cron_intervals: bool = True  # A run works on the span that has just ended.
    delta_intervals: bool = True  # As above, for a timedelta.
    waits_for_first_tick: bool = True  # Deploying a DAG should not run a tick that has passed.
    dates_in_dag_timezone: bool = True  # `ds` is the author's day, which may not be UTC's.
    sensor_times_in_dag_timezone: bool = True  # A naive time reads as the DAG's schedule does.
    asset_runs_have_dates: bool = True  # Templates that use `ds` work in every run.
    asset_run_type: str = "asset_triggered"  # As it is stored. Only a query of runs may differ.
    chosen_date_starts_interval: bool = True  # A run by hand for a date is that date's run.
    halted_past_blocks: bool = True  # Work that a halt skipped is undone, for `depends_on_past`.
    backfills_start_afresh: bool = False  # A task's start date and its past hold in every run.
    reset_run_takes_new_conf: bool = True  # Or the caller's conf would be dropped in silence.
    cancels_awaited_runs: bool = True  # Nobody wants a run whose waiting task was stopped.
    one_run_per_date: bool = False  # A task may start many runs for a date, each with its conf.
    no_dates_are_met: bool = True  # A sensor that is given no dates has nothing to wait for.
    teardowns_hide_failures: bool = False  # Work that failed is not made good by cleaning up.
    follows_slas: bool = False  # A deadline does their work.
    may_have_run_elsewhere: bool = False  # Catchup in a new DAG of ours repeats nothing.

    # Values that pass between tasks.
    conf_overrides_params: bool = True  # That is how a run is given its params.
    normalises_asset_uris: bool = False  # Only its owner knows which spellings are the same.
    returned_assets_are_outlets: bool = False  # The lineage knows only those that are declared.
    sensors_push_run_ids: bool = False  # The lineage has them, at no cost to the sensor.
    triggered_date_keys: tuple[str, ...] = ()  # A triggered run's id is enough to find it.
    result_from_any_return: bool = True  # What a `@dag` function returns is meant as its result.
    formatted_outputs_are_wired: bool = True  # An output in an f-string is as one that is passed.
    zip_by_index: bool = True  # Passing over an instance without a value would shift the pairs.
    empty_group_gives_none: bool = False  # An empty list can be looped over, as a mapped task's.
    renders_plain_text: bool = False  # Jinja would drop a final newline, and rewrite others.

    # How a task runs.
    async_tasks_on_loop: bool = True  # Whoever writes them for this loop knows not to block it.
    process_per_task: bool = False  # Reuse is faster, but Airflow's tasks may leave state behind.
    children_may_ask: bool = False  # A reused worker would hand one task's access to the next.
    child_path: str = ""  # A folder that other Pythons import from first. Ours need none.
    link_program: Callable[[Mapping[str, Any]], AbstractContextManager[Any]] | None = None
    """Gives a program's environment an `airflow` command. Our own DAGs may drive a real one."""
    exports_run_to_environment: bool = False  # Only Airflow's scripts read `AIRFLOW_CTX_*`.
    environment_prefixes: tuple[str, ...] = ("RUNTIME_",)  # A host's `AIRFLOW_*` are not for us.
    has_full_context: bool = False  # Some of Airflow's keys mean nothing in our own DAGs.
    exit_zero_succeeds: bool = False  # A task that calls `sys.exit` has not finished its work.
    skipping_ends_task: bool = True  # The skip is then stored with the task's success.


NATIVE = Semantics()
_AIRFLOW = Semantics(
    cancels_awaited_runs=False,
    paused_upon_creation=True,
    sensor_mode="poke",
    restart_if_interrupted=False,
    max_active_runs=16,
    max_active_tasks=16,
    owner="airflow",
    refuse_no_effect=False,
    refuse_unused_default_args=False,
    refuse_testing_outputs=False,
    refuse_unknown_schema_keywords=False,
    refuse_missing_output_keys=False,
    refuse_unused_op_kwargs=False,
    refuse_repeated_keys=False,
    annotations_bind_conf=False,
    check_templates_at_load=False,
    queue="default",
    default_args_params_win=True,
    one_run_per_date=True,
    may_have_run_elsewhere=True,
    normalises_asset_uris=True,
    returned_assets_are_outlets=True,
    waits_for_first_tick=False,
    dates_in_dag_timezone=False,
    sensor_times_in_dag_timezone=False,
    chosen_date_starts_interval=False,
    halted_past_blocks=False,
    backfills_start_afresh=True,
    teardowns_hide_failures=True,
    reset_run_takes_new_conf=False,
    result_from_any_return=False,
    formatted_outputs_are_wired=False,
    zip_by_index=False,
    empty_group_gives_none=True,
    renders_plain_text=True,
    async_tasks_on_loop=False,
    process_per_task=True,
    children_may_ask=True,
    has_full_context=True,
    exports_run_to_environment=True,
    environment_prefixes=("RUNTIME_", "AIRFLOW_"),
)
BY_AIRFLOW_VERSION = {
    None: NATIVE,
    2: replace(
        _AIRFLOW,
        airflow=2,
        catchup=True,
        asset_run_type="dataset_triggered",
        follows_slas=True,
        triggered_date_keys=("trigger_logical_date_iso", "trigger_execution_date_iso"),
        exit_zero_succeeds=True,
        skipping_ends_task=False,
    ),
    3: replace(
        _AIRFLOW,
        airflow=3,
        cron_intervals=False,
        delta_intervals=False,
        asset_runs_have_dates=False,
        no_dates_are_met=False,
        sensors_push_run_ids=True,
    ),
}


@functools.lru_cache(maxsize=64)
def of_airflow_folder(version: Literal[2, 3], folder: str) -> Semantics:
    return replace(BY_AIRFLOW_VERSION[version], airflow_folder=folder)


class _CurrentSemantics:
    """A context variable, whose value where none is set is what `outside` gives."""

    def __init__(self) -> None:
        self._variable = ContextVar[Semantics]("current_semantics")
        self.set, self.reset = self._variable.set, self._variable.reset
        self.outside: Callable[[], Semantics] = lambda: NATIVE
        """A test imports DAG files itself, with no loader to say what kind each is."""

    def get(self) -> Semantics:
        return self._variable.get(None) or self.outside()


current_semantics = _CurrentSemantics()
