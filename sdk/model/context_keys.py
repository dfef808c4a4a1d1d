"""The keys of the context, and how each is computed."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from runtime.sdk.model.argument_copier import ArgumentCopier
from runtime.sdk.model.asset_events import InletEvents, OutletEvents, TriggeringEvents
from runtime.sdk.model.context import Context, Key
from runtime.sdk.model.instance import date_in, previous_run
from runtime.sdk.model.state_store import AssetStateStores, TaskStateStore, has_assets
from runtime.sdk.model.task_runtime import TaskRuntime
from runtime.sdk.workloads import ExecuteCallback


def is_dated(runtime: TaskRuntime) -> bool:
    return runtime.workload.run.logical_date is not None


def has_task(runtime: TaskRuntime) -> bool:
    return runtime.task is not None


def _of_task(name: str) -> Key:
    return Key(lambda context: getattr(context.runtime.task, name, None), has_task)


def _of_run(name: str) -> Key:
    return Key(lambda context: getattr(context["dag_run"], name), is_dated)


def formatted(source: str, pattern: str) -> Key:
    """A key that is another key's date as text; None where that date is."""
    return Key(lambda context: context[source] and context[source].strftime(pattern), is_dated)


def _instance(context: Context) -> Any:
    runtime = context.runtime
    assert runtime.task is not None
    return runtime.dag.task_instance_class(runtime, runtime.task.task_id)


def _dag_run(context: Context) -> Any:
    runtime, workload = context.runtime, context.runtime.workload
    if isinstance(workload, ExecuteCallback) and workload.task_id is None:
        return runtime.dag.dag_run_class(runtime, workload.run, workload.state, workload.ended_at)
    return runtime.dag.dag_run_class(runtime, workload.run)


def _params(context: Context) -> dict[str, Any]:
    """The run's conf over the task's params over the DAG's."""
    runtime = context.runtime
    declared = runtime.task.params if runtime.task else copy.deepcopy(runtime.dag.params)
    if runtime.dag.semantics.conf_overrides_params:
        declared.update(context["dag_run"].conf)
    copier = ArgumentCopier(declared.validate())
    params: dict[str, Any] = copier.make(copier.references)
    return params


def _key_text(context: Context) -> str:
    ti = context["ti"]
    return f"{ti.dag_id}__{ti.task_id}__{context.get('ds_nodash', ti.run_id)}"


def _accessor(name: str) -> Key:
    def compute(context: Context) -> Any:
        from runtime.sdk.templating import accessors

        return accessors(name)

    return Key(compute)


def _of_last_success(name: str) -> Callable[[Context], Any]:
    return lambda context: getattr(context["prev_dag_run_success"], name, None)


def _neighbour(direction: str) -> Key:
    def compute(context: Context) -> Any:
        step = getattr(context.runtime.dag.ticks(), direction)
        return date_in(context.runtime, step(context.runtime.workload.run.logical_date))

    return Key(compute, is_dated)


KEYS: dict[str, Key] = {
    "dag": Key(lambda context: context.runtime.dag),
    "dag_run": Key(_dag_run),
    "run_id": Key(lambda context: context.runtime.workload.run.run_id),
    "params": Key(_params),
    "var": _accessor("var"),
    "conn": _accessor("conn"),
    "macros": _accessor("macros"),
    "task": Key(lambda context: context.runtime.task, has_task),
    "ti": Key(_instance, has_task),
    "task_instance": Key(lambda context: context["ti"], has_task),
    "task_instance_key_str": Key(_key_text, has_task),
    "task_reschedule_count": Key(lambda context: getattr(context.runtime.workload, "checks", 0)),
    "map_index_template": _of_task("map_index_template"),
    "templates_dict": _of_task("templates_dict"),
    "inlets": _of_task("inlets"),
    "outlets": _of_task("outlets"),
    "outlet_events": Key(lambda context: OutletEvents()),
    "inlet_events": Key(lambda context: InletEvents(context.runtime)),
    "triggering_asset_events": Key(lambda context: TriggeringEvents(context.runtime)),
    "task_state_store": Key(lambda context: TaskStateStore(context.runtime), has_task),
    "asset_state_store": Key(lambda context: AssetStateStores.of_task(context.runtime), has_assets),
    "logical_date": _of_run("logical_date"),
    "data_interval_start": _of_run("data_interval_start"),
    "data_interval_end": _of_run("data_interval_end"),
    "ds": formatted("logical_date", "%Y-%m-%d"),
    "ds_nodash": formatted("logical_date", "%Y%m%d"),
    "ts": Key(lambda context: context["logical_date"].isoformat(), is_dated),
    "ts_nodash": formatted("logical_date", "%Y%m%dT%H%M%S"),
    "ts_nodash_with_tz": formatted("logical_date", "%Y%m%dT%H%M%S%z"),
    "prev_dag_run_success": Key(lambda context: previous_run(context.runtime, "success")),
    "prev_start_date_success": Key(_of_last_success("start_date")),
    "prev_end_date_success": Key(_of_last_success("end_date")),
    "prev_data_interval_start_success": Key(_of_last_success("data_interval_start"), is_dated),
    "prev_data_interval_end_success": Key(_of_last_success("data_interval_end"), is_dated),
}
"""What Airflow 2 and 3 both have."""

PARTITION_KEYS: dict[str, Key] = {
    "partition_key": Key(lambda context: context["dag_run"].partition_key),
    "partition_date": Key(lambda context: context["dag_run"].partition_date),
}

NATIVE_KEYS: dict[str, Key] = KEYS | {
    **PARTITION_KEYS,
    "prev_logical_date": _neighbour("previous"),
    "next_logical_date": _neighbour("following"),
    "prev_ds": formatted("prev_logical_date", "%Y-%m-%d"),
    "next_ds": formatted("next_logical_date", "%Y-%m-%d"),
    "prev_ds_nodash": formatted("prev_logical_date", "%Y%m%d"),
    "next_ds_nodash": formatted("next_logical_date", "%Y%m%d"),
}
"""With the schedule's neighbouring dates, which Airflow 3 dropped."""
