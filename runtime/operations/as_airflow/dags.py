"""DAGs and their tasks in the forms that Airflow gives them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING

from runtime.errors import InvalidInput
from runtime.operations.about import a_dag, their_dags
from runtime.operations.as_airflow.values import (
    DEFAULT_POOL,
    Json,
    time_delta,
    unknown,
    uuid_for,
)
from runtime.operations.dags import every_dag
from runtime.operations.declaring import VIEWER, operation
from runtime.queries.records import DagView, VersionView, when
from runtime.sdk.spec import AssetCondition, DagSpec, TaskSpec

if TYPE_CHECKING:
    from runtime.operations import Operations
    from runtime.sdk.timetables.rules import Tick

BUNDLE = "dags-folder"


@operation(role=VIEWER, about=a_dag)
async def describe(operations: Operations, major: int, dag_id: str) -> Json:
    return (await described(operations, major, [await operations.get_dag(dag_id)]))[0]


@operation(role=VIEWER, about=their_dags)
async def describe_all(operations: Operations, major: int) -> list[Json]:
    return await described(operations, major, await every_dag(operations))


async def described(operations: Operations, major: int, dags: list[DagView]) -> list[Json]:
    broken = {error.file for error in await operations.list_load_errors()}
    return [
        dag_form(major, dag, await operations.get_spec(dag.dag_id), dag.file in broken)
        for dag in dags
    ]


def dag_form(major: int, dag: DagView, spec: DagSpec, is_broken: bool = False) -> Json:
    tick = next(_coming(dag, spec), None)
    is_periodic = spec.schedule.timetable is not None
    name = spec.display_name or dag.dag_id
    form: Json = {
        "dag_id": dag.dag_id,
        "dag_display_name": name,
        "is_paused": dag.paused,
        "fileloc": dag.file,
        "file_token": dag.dag_id,
        "owners": owners_of(dag),
        "description": dag.description,
        "timetable_description": dag.schedule,
        "max_active_tasks": spec.max_active_tasks or 0,
        "max_active_runs": spec.max_active_runs,
        "max_consecutive_failed_dag_runs": spec.max_consecutive_failed_dag_runs or 0,
        "has_task_concurrency_limits": any(
            task.max_active_tis_per_dag or task.max_active_tis_per_dagrun for task in spec.tasks
        ),
        "has_import_errors": is_broken,
        "next_dagrun_data_interval_start": dag.next_logical_date,
        "next_dagrun_data_interval_end": when(tick.end) if tick else None,
        **unknown("last_parsed_time last_expired"),
    }
    if major == 2:
        return form | {
            "is_active": not dag.retired,
            "is_subdag": False,
            "default_view": "grid",
            "schedule_interval": _schedule_interval(spec),
            "tags": [{"name": tag} for tag in dag.tags],
            "next_dagrun": dag.next_logical_date,
            "next_dagrun_create_after": dag.next_run_after,
            **unknown("root_dag_id last_pickled scheduler_lock pickle_id"),
        }
    return form | {
        "is_stale": dag.retired,
        "last_parse_duration": dag.parse_seconds,
        "bundle_name": BUNDLE,
        "timetable_summary": dag.schedule if is_periodic or spec.schedule.assets else None,
        "timetable_partitioned": dag.partitions in ("cron", "assets"),
        "timetable_periodic": is_periodic,
        "is_backfillable": is_periodic,
        "tags": [{"name": tag, "dag_id": dag.dag_id, "dag_display_name": name} for tag in dag.tags],
        "next_dagrun_logical_date": dag.next_logical_date,
        "next_dagrun_run_after": dag.next_run_after,
        **unknown("bundle_version relative_fileloc allowed_run_types"),
    }


def owners_of(dag: DagView) -> list[str]:
    return dag.owner.split(", ") if dag.owner else []


async def details(operations: Operations, major: int, dag_id: str) -> Json:
    spec, declared = await operations.get_spec(dag_id), await operations.params_schema(dag_id)
    schedule, timeout = spec.schedule, spec.dagrun_timeout
    params = {
        name: {
            "value": schema.get("default"),
            "description": schema.get("description"),
            "schema": {key: schema[key] for key in schema.keys() - {"default", "description"}},
        }
        for name, schema in declared.get("properties", {}).items()
    }
    form = await describe(operations, major, dag_id) | {
        "catchup": schedule.catchup,
        "concurrency": spec.max_active_tasks or 0,
        "doc_md": spec.doc,
        "start_date": when(schedule.start_date),
        "end_date": when(schedule.end_date),
        "is_paused_upon_creation": spec.paused_upon_creation,
        "params": params,
        "timezone": schedule.timezone,
        **unknown("template_search_path last_parsed render_template_as_native_obj"),
    }
    condition = _expression(major, schedule.assets) if schedule.assets else None
    if major == 2:
        return form | {"dag_run_timeout": time_delta(timeout), "dataset_expression": condition}
    return form | {
        "dag_run_timeout": None if timeout is None else timedelta(seconds=timeout),
        "asset_expression": condition,
        "default_args": None,
        "render_template_as_native_obj": False,
        "latest_dag_version": version_form(spec, await operations.get_version(dag_id)),
    }


def version_form(spec: DagSpec, version: VersionView) -> Json:
    return {
        "id": uuid_for(spec.dag_id, version.version, version.digest),
        "version_number": version.version,
        "dag_id": spec.dag_id,
        "dag_display_name": spec.display_name or spec.dag_id,
        "bundle_name": BUNDLE,
        "bundle_version": version.commit,
        "bundle_url": None,
        "created_at": version.created_at,
    }


@operation(role=VIEWER, about=a_dag)
async def tasks(operations: Operations, major: int, dag_id: str) -> list[Json]:
    spec, below = await operations.get_spec(dag_id), defaultdict(list)
    for task in spec.tasks:
        for upstream in task.upstream:
            below[upstream].append(task.task_id)
    return [_task_form(major, spec, task, sorted(below[task.task_id])) for task in spec.tasks]


@operation(role=VIEWER, about=a_dag)
async def next_runs(operations: Operations, dag_id: str, count: int) -> list[Json]:
    """Fewer than `count` if the schedule ends."""
    dag, spec = await operations.get_dag(dag_id), await operations.get_spec(dag_id)
    if spec.schedule.is_custom and dag.next_run_after:
        if count > 1:
            raise InvalidInput(
                f"The timetable of {dag_id!r} is code, so only its next run is known here. "
                "See the others with `runtime check --runs`."
            )
        return [{"logical_date": dag.next_logical_date, "run_after": dag.next_run_after}]
    ticks = islice(_coming(dag, spec), count)
    if dag.partitions == "cron":
        return [_of_partition(spec, tick.run_after) for tick in ticks]
    return [
        {
            "logical_date": when(tick.start),
            "data_interval.start": when(tick.start),
            "data_interval.end": when(tick.end),
            "run_after": when(tick.run_after),
        }
        for tick in ticks
    ]


def _of_partition(spec: DagSpec, due: float) -> Json:
    from runtime.sdk.partitions.keys import CronKeys

    assert spec.schedule.partitions
    key, date = CronKeys(spec.schedule.partitions).of_run(due)
    return {"partition_key": key, "partition_date": when(date), "run_after": when(due)}


def _coming(dag: DagView, spec: DagSpec) -> Iterator[Tick]:
    from msgspec.structs import replace

    from runtime.sdk.timetables.schedule import Schedule

    if dag.next_logical_date is None or spec.schedule.is_custom:
        return
    first = dag.next_logical_date.timestamp()
    schedule = Schedule(replace(spec.schedule, start_date=first, catchup=True), first)
    tick = schedule.on(first)
    while tick:
        yield tick
        tick = schedule.next(tick, tick.run_after)


def _schedule_interval(spec: DagSpec) -> Json | None:
    rule = (spec.schedule.timetable or {}).get("rule") or {}
    if seconds := rule.get("points", {}).get("seconds"):
        return time_delta(seconds)
    if spec.schedule.timetable is None and spec.schedule.assets is None:
        return None
    return {"__type": "CronExpression", "value": spec.schedule.summary}


def _expression(major: int, condition: AssetCondition | str) -> Json | str:
    if isinstance(condition, str):
        return condition if major == 2 else {"asset": {"uri": condition}}
    return {condition.how: [_expression(major, part) for part in condition.parts]}


def _task_form(major: int, dag: DagSpec, task: TaskSpec, below: list[str]) -> Json:
    backoff = 0.0 if task.retry_backoff == 1 else task.retry_backoff
    form: Json = {
        "task_id": task.task_id,
        "task_display_name": task.display_name or task.task_id,
        "class_ref": {"class_name": task.operator},
        "owner": task.owner or "",
        "start_date": when(task.start_date or dag.schedule.start_date),
        "end_date": when(task.end_date or dag.schedule.end_date),
        "trigger_rule": task.trigger_rule,
        "depends_on_past": task.depends_on_past,
        "wait_for_downstream": task.wait_for_downstream,
        "is_mapped": task.expand is not None,
        "retries": task.retries,
        "retry_delay": time_delta(task.retry_delay),
        "retry_exponential_backoff": bool(backoff) if major == 2 else backoff,
        "execution_timeout": time_delta(task.execution_timeout),
        "queue": task.queue or "default",
        "pool": task.pool or DEFAULT_POOL,
        "pool_slots": task.pool_slots,
        "priority_weight": task.priority_weight,
        "weight_rule": task.weight_rule,
        "downstream_task_ids": below,
        "doc_md": task.doc,
        "extra_links": [],
    }
    if major == 2:
        return form | {"executor": task.executor}
    rest = unknown("ui_color ui_fgcolor template_fields params")
    return form | rest | {"operator_name": task.operator}
