"""Handlers of Airflow's routes for runs."""

from __future__ import annotations

from datetime import date, datetime, time
from typing import Any, ClassVar

from msgspec import field

from runtime.errors import InvalidInput
from runtime.operations import Operations
from runtime.operations.as_airflow import runs
from runtime.operations.as_airflow.values import STATES_OF_RUNS, Json, our_states
from runtime.operations.run import Run
from runtime.states import FAILED, QUEUED, SUCCESS
from runtime.web.airflow.dags import Fields
from runtime.web.airflow.forms import Given
from runtime.web.airflow.instances import NewNote, touched_forms
from runtime.web.airflow.listing import Count, Paged, only, same


class RunQuery(Paged, kw_only=True):
    """Which runs, in a query or in the body of a batch."""

    bounded = ("logical_date", "run_after", "start_date", "end_date", "duration", "updated_at")
    searched = ("run_id", "dag_id", "partition_key")
    known_as: ClassVar = same(
        "id state dag_id run_id logical_date run_after duration updated_at "
        "partition_key partition_date"
    ) | {
        "dag_run_id": "run_id",
        "execution_date": "logical_date",
        "start_date": "started_at",
        "end_date": "ended_at",
        "queued_at": "created_at",
        "run_type": "kind",
        "data_interval_start": "interval_start",
        "data_interval_end": "interval_end",
    }

    dag_ids: list[str] | None = None
    state: list[str | None] | None = None
    run_type: list[str] = field(default_factory=list)
    dag_version: list[Count] = field(default_factory=list)
    partition_date_gte: date | None = None
    partition_date_lte: date | None = None
    fields: list[str] = field(default_factory=list)


class NewRun(Given, kw_only=True):
    """A run to trigger."""

    dag_run_id: str | None = None
    logical_date: str | None = None
    run_after: str | None = None
    data_interval_start: str | None = None
    data_interval_end: str | None = None
    partition_key: str | None = None
    conf: dict[str, Any] | None = None
    note: str | None = None


class NewState(Given, kw_only=True):
    """What to mark a run as, and its note. An empty one removes it."""

    state: str | None = None
    note: str | None = None


class Clearing(Given, kw_only=True):
    """How to clear a run."""

    dry_run: bool = True
    only_failed: bool = False
    run_on_latest_version: bool | None = None
    note: str | None = None


async def list_runs(operations: Operations, major: int, dag_id: str, query: RunQuery) -> Json:
    if dag_id != "~":
        await operations.get_dag(dag_id)
    conditions = query.conditions(
        operations,
        dag_id=query.dag_ids if dag_id == "~" else [dag_id],
        state=our_states(query.state or (), STATES_OF_RUNS),
        kind=[kind.replace("dataset", "asset") for kind in query.run_type],
        version=query.dag_version,
    )
    if query.partition_date_gte or query.partition_date_lte:
        since = query.partition_date_gte and datetime.combine(query.partition_date_gte, time.min)
        until = query.partition_date_lte and datetime.combine(query.partition_date_lte, time.max)
        conditions += await runs.of_partitions(operations, dag_id, since, until)
    found = await operations.search_runs(
        conditions, query.order(), offset=query.offset, limit=query.size(major)
    )
    forms = await runs.run_forms(operations, major, found.items)
    return {"dag_runs": [only(query.fields, form) for form in forms], "total_entries": found.total}


async def list_batch(operations: Operations, major: int, dag_id: str, body: RunQuery) -> Json:
    body.limit = 100 if body.limit is None else body.limit
    return await list_runs(operations, major, dag_id, body)


async def trigger(operations: Operations, major: int, dag_id: str, body: NewRun) -> Json:
    given: Json = {"run_id": body.dag_run_id, "conf": body.conf, "logical_date": body.logical_date}
    given["note"] = body.note
    given["interval"] = body.data_interval_start, body.data_interval_end
    given["partition_key"] = body.partition_key
    return await runs.trigger(operations, major, dag_id, run_after=body.run_after, **given)


async def get_run(run: Run, major: int, query: Fields) -> Json:
    return only(query.fields, (await runs.run_forms(run._operations, major, [run.details]))[0])


async def mark(run: Run, major: int, body: NewState) -> Json:
    if body.state is None and body.note is None:
        raise InvalidInput("There is nothing to change. Give a state or a note.")
    if body.state not in (SUCCESS, FAILED, None):
        raise InvalidInput(
            f"Setting a run's state to {body.state!r:.80} is not supported. Use success or "
            "failed, or clear the run to queue it again."
        )
    state: Any = body.state
    if body.note is not None:
        await run._operations.set_note(run.dag_id, run.run_id, body.note)
    if state is not None:
        await run._operations.mark(run.dag_id, run.run_id, None, state)
    return await get_run(await run.refresh(), major, Fields())


async def set_note(run: Run, major: int, body: NewNote) -> Json:
    await run._operations.set_note(run.dag_id, run.run_id, body.note)
    return await get_run(await run.refresh(), major, Fields())


async def clear(run: Run, major: int, body: Clearing) -> Json:
    touched = await runs.clear(
        run._operations,
        run.dag_id,
        run_id=run.run_id,
        only_failed=body.only_failed,
        keep_version=body.run_on_latest_version is False,
        note=body.note,
        dry_run=body.dry_run,
    )
    if body.dry_run:
        return await touched_forms(run._operations, major, touched)
    return await get_run(await run.refresh(), major, Fields())


async def delete(run: Run) -> None:
    if run.state == QUEUED:
        await run.cancel()
    await run._operations.delete_run(run.dag_id, run.run_id)
