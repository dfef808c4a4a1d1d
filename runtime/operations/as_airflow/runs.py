"""Runs and task instances in the forms that Airflow gives them, and triggering and clearing."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from runtime.commands import Touched
from runtime.commands.notes import note_text
from runtime.errors import InvalidInput
from runtime.operations.about import a_dag
from runtime.operations.as_airflow.dags import version_form
from runtime.operations.as_airflow.values import (
    DEFAULT_POOL,
    Json,
    moment,
    seconds_between,
    state_of,
    unknown,
    uuid_for,
)
from runtime.operations.base import When
from runtime.operations.declaring import OPERATOR, operation
from runtime.operations.run import Run
from runtime.operations.runs import trigger_command
from runtime.queries.records import RunView, when
from runtime.queries.search import Condition, FoundTask, Order
from runtime.states import RUNNING

if TYPE_CHECKING:
    from runtime.operations import Operations

ALL = 2**31 - 1

_TRIGGERED_BY = {"scheduled": "timetable", "backfill": "backfill", "asset_triggered": "asset"}


async def run_forms(operations: Operations, major: int, runs: Sequence[RunView]) -> list[Json]:
    if major == 2:
        return [_run_of_2(run) for run in runs]
    versions = {
        name: version_form(await operations.get_spec(*name), await operations.get_version(*name))
        for name in {(run.dag_id, run.version) for run in runs}
    }
    return [_run_of_3(run, versions[run.dag_id, run.version]) for run in runs]


def _run(run: RunView) -> Json:
    return {
        "dag_id": run.dag_id,
        "dag_run_id": run.run_id,
        "state": state_of(run.state),
        "conf": run.conf,
        "logical_date": run.logical_date,
        "data_interval_start": run.data_interval_start,
        "data_interval_end": run.data_interval_end,
        "start_date": run.started_at,
        "end_date": run.ended_at,
        "note": run.user_note and run.user_note.text,
        "last_scheduling_decision": None,
    }


def execution_date(run: RunView) -> datetime:
    """Every run of Airflow 2 has one."""
    return run.logical_date or run.run_after


def _run_of_2(run: RunView) -> Json:
    return _run(run) | {
        "execution_date": execution_date(run),
        "logical_date": execution_date(run),
        "run_type": run.kind.replace("asset", "dataset"),
        "external_trigger": run.kind == "manual",
    }


def _run_of_3(run: RunView, version: Json) -> Json:
    return _run(run) | {
        "run_type": run.kind,
        "run_after": run.run_after,
        "queued_at": run.created_at,
        "duration": seconds_between(run.started_at, run.ended_at),
        "triggered_by": _TRIGGERED_BY.get(run.kind),
        "dag_versions": [version],
        "dag_display_name": version["dag_display_name"],
        "bundle_version": version["bundle_version"],
        "partition_key": run.partition_key,
        "partition_date": run.partition_date,
        **unknown("triggering_user_name"),
    }


def instance_form(major: int, found: FoundTask) -> Json:
    run, dag, spec, view = found
    form: Json = {
        "dag_id": run.dag_id,
        "dag_run_id": run.run_id,
        "task_id": view.task_id,
        "task_display_name": spec.display_name or spec.task_id,
        "map_index": view.map_index,
        "rendered_map_index": view.rendered_map_index,
        "state": state_of(view.state),
        "start_date": view.started_at,
        "end_date": view.ended_at,
        "duration": seconds_between(view.started_at, view.ended_at),
        "try_number": view.try_number,
        "max_tries": spec.retries,
        "pool": spec.pool or DEFAULT_POOL,
        "pool_slots": spec.pool_slots,
        "queue": spec.queue or "default",
        "priority_weight": spec.priority_weight,
        "operator": spec.operator,
        "executor": spec.executor,
        "executor_config": "{}",
        "hostname": "",
        "unixname": "",
        "note": view.user_note and view.user_note.text,
        "rendered_fields": {},
        **unknown("queued_when pid trigger triggerer_job"),
    }
    if major == 2:
        return form | {"execution_date": execution_date(run), "sla_miss": None}
    return form | {
        "logical_date": run.logical_date,
        "run_after": run.run_after,
        "dag_display_name": dag.display_name or dag.dag_id,
        "operator_name": spec.operator,
        **unknown("scheduled_when dag_version"),
    }


def with_id(major: int, form: Json) -> Json:
    """Apart from the form, which is made for every instance that a listing passes over."""
    names = form["dag_id"], form["dag_run_id"], form["task_id"], form["map_index"]
    return form if major == 2 else form | {"id": uuid_for(*names, form["try_number"])}


def of_run(dag_id: str, run_id: str) -> list[Condition]:
    return [Condition("dag_id", "in", [dag_id]), Condition("run_id", "in", [run_id])]


async def of_partitions(
    operations: Operations, dag_id: str, since: When | None, until: When | None
) -> list[Condition]:
    """Unlike logical dates, Airflow reads these in the zone of the DAG's partitions."""
    if dag_id == "~" or not await has_dated_partitions(operations, dag_id):
        raise InvalidInput(f"Dates of partitions need one DAG that has them, not {dag_id!r:.80}.")
    first, last = await operations._span(dag_id, since, until)
    bounds = Condition("partition_date", ">=", first), Condition("partition_date", "<=", last)
    return [bound for bound in bounds if bound.value is not None]


async def has_dated_partitions(operations: Operations, dag_id: str) -> bool:
    return (await operations.get_dag(dag_id)).partitions in ("cron", "assets")


@operation(role=OPERATOR, about=a_dag)
async def trigger(
    operations: Operations,
    major: int,
    dag_id: str,
    *,
    run_id: str | None,
    conf: dict[str, Any] | None,
    logical_date: str | None,
    run_after: str | None = None,
    interval: tuple[str | None, str | None] = (None, None),
    partition_key: str | None = None,
    whole_seconds: bool = False,
    is_command: bool = False,
    note: str | None = None,
) -> Json:
    """With no date, the run has the present in Airflow 2, and none in Airflow 3."""
    date = moment(operations, "logical_date", logical_date)
    if date is None and major == 2:
        date = when(operations.session.clock.now())
    if date and whole_seconds:
        date = date.replace(microsecond=0)
    if date and not run_id:
        run_id = f"manual__{date.isoformat()}"
    is_now = logical_date is None and major == 2 and not whole_seconds
    command = await trigger_command(
        operations,
        dag_id,
        conf,
        run_id or None,
        ... if is_now else date,
        exist_ok=False,
        run_after=moment(operations, "run_after", run_after),
        partition_key=partition_key,
    )
    command.note, command.must_have_new_date = note_text(note), logical_date is not None
    command.interval = _own_interval(operations, *interval)
    if command.interval and date is None:
        raise InvalidInput("A run with no logical date has no data interval. Give a logical_date.")
    if is_command and major == 3 and date:  # Its REST API asks for the logical date's.
        command.interval_at = round(operations.session.clock.now(), 6)
    run = Run(operations, await operations.session.submit(command))
    return (await run_forms(operations, major, [run.details]))[0]


def _own_interval(
    operations: Operations, start: str | None, end: str | None
) -> tuple[float, float] | None:
    first = moment(operations, "data_interval_start", start)
    last = moment(operations, "data_interval_end", end)
    if first is None and last is None:
        return None
    if first is None or last is None:
        raise InvalidInput("Give both data_interval_start and data_interval_end, or neither.")
    if first > last:
        raise InvalidInput("data_interval_start is after data_interval_end. Swap them.")
    return first.timestamp(), last.timestamp()


@operation(role=OPERATOR, about=a_dag)
async def clear(
    operations: Operations,
    dag_id: str,
    *,
    run_id: str | None = None,
    since: str | None = None,
    until: str | None = None,
    partition_key: str | None = None,
    partition_dates: tuple[str | None, str | None] = (None, None),
    tasks: Sequence[str | tuple[str, int]] | None = None,
    upstream: bool = False,
    downstream: bool = False,
    only_failed: bool = False,
    only_running: bool = False,
    keep_version: bool = False,
    note: str | None = None,
    dry_run: bool = False,
) -> list[Touched]:
    """With no run and no dates, every run is meant. A task may come with a map index."""
    if partition_key is not None:
        spans = await _each_run(
            operations, dag_id, Condition("partition_key", "in", [partition_key])
        )
    elif any(partition_dates):
        bounds = await of_partitions(operations, dag_id, *partition_dates)
        spans = await _each_run(operations, dag_id, *bounds)
    else:
        spans = await _spans(operations, dag_id, run_id, since, until)
    whole = None if tasks is None else [task for task in tasks if isinstance(task, str)]
    parts: list[tuple[list[str] | None, int | None]] = [] if whole == [] else [(whole, None)]
    parts += [([task[0]], task[1]) for task in tasks or () if not isinstance(task, str)]
    touched: dict[tuple[str, str, int], Touched] = {}
    for span in spans:
        for task_ids, index in parts:
            found = await operations.clear(
                **span,
                task_ids=task_ids,
                map_index=index,
                upstream=upstream,
                downstream=downstream,
                only_failed=only_failed,
                keep_version=keep_version,
                note=note,
                dry_run=dry_run or only_running,
            )
            for each in found:
                if not only_running or each.state == RUNNING:
                    touched.setdefault((each.run_id, each.task_id, each.map_index), each)
    if only_running and not dry_run:
        for run, task_id, index in touched:
            await operations.clear(
                dag_id, run, task_id, map_index=index, keep_version=keep_version, note=note
            )
    return list(touched.values())


async def _spans(
    operations: Operations, dag_id: str, run_id: str | None, since: str | None, until: str | None
) -> list[Json]:
    if run_id is not None:
        return [{"dag_id": dag_id, "run_id": run_id}]
    first, last = moment(operations, "start_date", since), moment(operations, "end_date", until)
    if first or last:
        return [{"dag_id": dag_id, "since": first, "until": last}]
    return await _each_run(operations, dag_id)


async def _each_run(operations: Operations, dag_id: str, *conditions: Condition) -> list[Json]:
    await operations.get_dag(dag_id)
    own = Condition("dag_id", "in", [dag_id])
    found = await operations.search_runs([own, *conditions], limit=ALL)
    return [{"runs": [(dag_id, run.run_id) for run in found.items]}] if found.items else []


async def find(
    operations: Operations, dag_id: str, run_id: str | None, date: datetime | None
) -> Run | None:
    """The run with that id, or else the newest with that logical date."""
    await operations.get_dag(dag_id)
    own, newest = Condition("dag_id", "in", [dag_id]), [Order("id", is_descending=True)]
    ways = [] if run_id is None else [Condition("run_id", "in", [run_id])]
    ways += [Condition("logical_date", "in", [date.timestamp()])] if date else []
    for way in ways:
        for run in (await operations.search_runs([own, way], newest, limit=1)).items:
            return await operations.get_run(dag_id, run.run_id)
    return None
