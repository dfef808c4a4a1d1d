"""Handlers of Airflow's routes that list, read, clear and mark task instances."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any, ClassVar

from msgspec import field
from msgspec.structs import replace

from runtime.commands import Touched
from runtime.errors import InvalidInput, NotFound
from runtime.operations import Operations
from runtime.operations.as_airflow import runs
from runtime.operations.as_airflow.values import (
    STATES_OF_TASKS,
    Json,
    all_pages,
    moment,
    our_states,
)
from runtime.operations.run import Run
from runtime.queries.records import RunView
from runtime.queries.search import Condition, FoundTask
from runtime.states import FAILED, NONE, SUCCESS
from runtime.web.airflow.forms import Given
from runtime.web.airflow.listing import Number, Paged, fits, only, page, put_in_order, same

OF_THE_RUN = ("dag_id", "run_id", "logical_date", "run_after")
STORED = {"start_date": "started_at", "end_date": "ended_at", "duration": "duration"}
REFERENCE = ["task_id", "dag_id", "dag_run_id", "execution_date"]
NOT_OF_A_TRY = {"id", "logical_date", "execution_date", "run_after", "note", "sla_miss"}
NOT_OF_A_TRY |= {"rendered_map_index", "rendered_fields", "trigger", "triggerer_job"}


class InstanceQuery(Paged, kw_only=True):
    """Which task instances, in a query or in the body of a batch."""

    bounded = ("logical_date", "run_after", "start_date", "end_date", "duration")
    searched = ("dag_id", "run_id", "task_display_name", "rendered_map_index")
    known_as: ClassVar = same(
        "state duration start_date end_date map_index try_number logical_date run_after task_id "
        "dag_id run_id operator rendered_map_index task_display_name"
    ) | {"execution_date": "logical_date", "id": "place"}

    dag_ids: list[str] | None = None
    dag_run_ids: list[str] | None = None
    task_ids: list[str] | None = None
    task_id: str | None = None
    state: list[str | None] | None = None
    pool: list[str] | None = None
    queue: list[str] | None = None
    executor: list[str] | None = None
    operator: list[str] = field(default_factory=list)
    try_number: list[int] = field(default_factory=list)
    map_index: list[int] = field(default_factory=list)


class Indexed(Given, kw_only=True):
    """Which instance of a mapped task."""

    map_index: Number | None = None


class TryQuery(Paged, kw_only=True):
    """Which tries of an instance."""

    known_as: ClassVar = same("try_number start_date end_date state")

    map_index: Number = -1


class Relatives(Given, kw_only=True):
    """What is changed together with the named tasks."""

    include_upstream: bool = False
    include_downstream: bool = False
    include_future: bool = False
    include_past: bool = False


class Clearing(Relatives, kw_only=True):
    """Which task instances of a DAG to clear."""

    dry_run: bool = True
    dag_run_id: str | None = None
    start_date: str | None = None
    end_date: str | None = None
    task_ids: list[str | tuple[str, int]] | None = None
    only_failed: bool = True
    only_running: bool = False
    run_on_latest_version: bool | None = None
    note: str | None = None


class Marking(Relatives, kw_only=True):
    """What to mark a task as. Only Airflow 2 makes a dry run unless it is told not to."""

    new_state: str | None = None
    note: str | None = None
    dry_run: bool | None = None


class NewNote(Given, kw_only=True):
    """An empty one removes it."""

    note: str | None


class MarkingByName(Marking, kw_only=True):
    """With the task, and its run by id or by date."""

    task_id: str
    dag_run_id: str | None = None
    logical_date: str | None = None


async def list_instances(
    operations: Operations, major: int, dag_id: str, run_id: str, query: InstanceQuery
) -> Json:
    if dag_id != "~":
        await (operations.get_dag(dag_id) if run_id == "~" else operations.get_run(dag_id, run_id))
    conditions = query.conditions(
        operations,
        dag_id=query.dag_ids if dag_id == "~" else [dag_id],
        run_id=query.dag_run_ids if run_id == "~" else [run_id],
        task_id=query.task_id or query.task_ids,
        our_state=our_states(query.state or (), STATES_OF_TASKS),
        **{name: getattr(query, name) for name in ("pool", "queue", "executor", "operator")},
        try_number=query.try_number,
        map_index=query.map_index,
    )
    of_runs = [each for each in conditions if each.field in OF_THE_RUN]
    of_tasks = [each for each in conditions if each.field not in OF_THE_RUN]
    order, wanted, total = query.order(), query.offset + query.size(major), 0
    kept: list[Json] = []
    async for found in operations.search_tasks(of_runs, _of_stored_rows(of_tasks)):
        item = runs.instance_form(major, found)
        item |= {"our_state": found.view.state, "run_id": found.run.run_id, "place": total}
        item |= {"logical_date": found.run.logical_date, "run_after": found.run.run_after}
        if fits(item, of_tasks):
            total += 1
            kept.append(item | {"found": found})
        if len(kept) > 2 * wanted + 1000:  # Memory follows the page, and not the history.
            put_in_order(kept, order)
            del kept[wanted:]
    put_in_order(kept, order)
    forms = [_form(major, item["found"]) for item in kept[query.offset : wanted]]
    return {"task_instances": forms, "total_entries": total}


def _of_stored_rows(conditions: list[Condition]) -> list[Condition]:
    """Those that an instance without a row never meets, so that they can rule out whole runs."""
    found = [each._replace(field=STORED[each.field]) for each in conditions if each.field in STORED]
    states = [each for each in conditions if each.field == "our_state" and NONE not in each.value]
    return found + [each._replace(field="state") for each in states]


async def list_batch(
    operations: Operations, major: int, dag_id: str, run_id: str, body: InstanceQuery
) -> Json:
    body.limit = 100 if body.limit is None else body.limit
    return await list_instances(operations, major, dag_id, run_id, body)


async def list_mapped(run: Run, major: int, task_id: str, query: InstanceQuery) -> Json:
    if (await run._task(task_id)).expand is None:
        raise NotFound(f"Task {task_id!r} is not mapped.")
    query.task_id = task_id
    return await list_instances(run._operations, major, run.dag_id, run.run_id, query)


async def find(run: Run, task_id: str, map_index: int) -> FoundTask:
    spec = await run._task(task_id)
    if map_index >= 0 and spec.expand is None:
        raise NotFound(f"Task {task_id!r} is not mapped, so it has no map index {map_index}.")
    return FoundTask(run.details, await run.spec(), spec, await run.task(task_id, map_index))


def _form(major: int, found: FoundTask) -> Json:
    return runs.with_id(major, runs.instance_form(major, found))


async def get_instance(run: Run, major: int, task_id: str, map_index: int = -1) -> Json:
    form = _form(major, await find(run, task_id, map_index))
    return form | {"rendered_fields": await run.rendered(task_id, map_index)}


async def list_tries(
    run: Run, major: int, task_id: str, query: TryQuery, map_index: int = -1
) -> Json:
    tries = await _tries(run, major, task_id, max(map_index, query.map_index))
    return page("task_instances_history" if major == 2 else "task_instances", tries, query, major)


async def get_try(
    run: Run, major: int, task_id: str, number: int, query: TryQuery, map_index: int = -1
) -> Json:
    for each in await _tries(run, major, task_id, max(map_index, query.map_index)):
        if each["try_number"] == number:
            return each
    raise NotFound(f"Task {task_id!r} has no try {number} in this run.")


async def _tries(run: Run, major: int, task_id: str, map_index: int) -> list[Json]:
    found, forms = await find(run, task_id, map_index), []
    for each in await run.attempts(task_id, map_index):
        times = {"started_at": each.started_at, "ended_at": each.ended_at}
        view = replace(found.view, try_number=each.try_number, state=each.state, **times)
        form = runs.instance_form(major, found._replace(view=view))
        forms.append({name: value for name, value in form.items() if name not in NOT_OF_A_TRY})
    return forms


async def touched_forms(operations: Operations, major: int, touched: Sequence[Touched]) -> Json:
    """The instances as they are now."""
    forms = []
    for name, group in groupby(touched, lambda each: (each.dag_id, each.run_id)):
        places = {(each.task_id, each.map_index) for each in group}
        forms += [
            _form(major, found)
            async for found in operations.search_tasks(runs.of_run(*name))
            if (found.view.task_id, found.view.map_index) in places
        ]
    if major == 2:
        forms = [only(REFERENCE, form) for form in forms]
    return {"task_instances": forms, "total_entries": len(forms)}


async def clear(operations: Operations, major: int, dag_id: str, body: Clearing) -> Json:
    run_id, since, until = body.dag_run_id, body.start_date, body.end_date
    if run_id is not None and (since or until):
        raise InvalidInput("Give either dag_run_id, or start_date and end_date.")
    if body.only_failed and body.only_running:
        raise InvalidInput("only_failed and only_running are both true. Choose one.")
    if body.task_ids == []:
        raise InvalidInput("task_ids is empty. Name some tasks, or leave it out for all.")
    if run_id is not None and (body.include_past or body.include_future):
        since = until = _date_of((await operations.get_run(dag_id, run_id)).details)
        run_id = None
    touched = await runs.clear(
        operations,
        dag_id,
        run_id=run_id,
        since=None if body.include_past else since,
        until=None if body.include_future else until,
        tasks=body.task_ids,
        upstream=body.include_upstream,
        downstream=body.include_downstream,
        only_failed=body.only_failed,
        only_running=body.only_running,
        keep_version=body.run_on_latest_version is False,
        note=body.note,
        dry_run=body.dry_run,
    )
    return await touched_forms(operations, major, touched)


def _date_of(run: RunView) -> str:
    if run.logical_date is None:
        raise InvalidInput("include_past and include_future need a run with a logical date.")
    return run.logical_date.isoformat()


async def mark(
    run: Run, major: int, task_id: str, query: Indexed, body: Marking, map_index: int = -1
) -> Json:
    index = query.map_index if map_index < 0 else map_index
    touched = await _mark(run, task_id, index, body, major)
    if major == 2:
        return only(REFERENCE, _form(major, await find(run, task_id, map_index)))
    if not touched:  # It has that state already.
        named = InstanceQuery(task_id=task_id, map_index=[] if index is None else [index])
        return await list_instances(run._operations, major, run.dag_id, run.run_id, named)
    return await touched_forms(run._operations, major, touched)


async def set_note(run: Run, major: int, task_id: str, body: NewNote, map_index: int = -1) -> Json:
    await _write_note(run, task_id, map_index, body.note)
    return await get_instance(run, major, task_id, map_index)


async def _write_note(run: Run, task_id: str, index: int | None, text: str | None) -> None:
    """With no index, on each instance of the task."""
    if index is None:
        indexes = [each.map_index for each in await all_pages(partial(run.list_tasks, task_id))]
    for each in indexes if index is None else [index]:
        await run._operations.set_note(
            run.dag_id, run.run_id, text, task_id=task_id, map_index=each
        )


async def preview_mark(
    run: Run, major: int, task_id: str, query: Indexed, body: Marking, map_index: int = -1
) -> Json:
    index = query.map_index if map_index < 0 else map_index
    touched = await _mark(run, task_id, index, replace(body, dry_run=True), major)
    return await touched_forms(run._operations, major, touched)


async def mark_by_name(
    operations: Operations, major: int, dag_id: str, body: MarkingByName
) -> Json:
    if (body.dag_run_id is None) == (body.logical_date is None):
        raise InvalidInput("Give exactly one of execution_date and dag_run_id.")
    date = moment(operations, "execution_date", body.logical_date)
    run = await runs.find(operations, dag_id, body.dag_run_id, date)
    if run is None:
        raise NotFound(f"DAG {dag_id!r} has no run {body.dag_run_id or body.logical_date!r}.")
    return await touched_forms(operations, major, await _mark(run, body.task_id, None, body, major))


async def _mark(
    run: Run, task_id: str, index: int | None, body: Marking, major: int
) -> list[Touched]:
    is_dry = major == 2 if body.dry_run is None else body.dry_run
    if body.new_state is None and body.note is None:
        raise InvalidInput("There is nothing to change. Give a new_state or a note.")
    if body.new_state not in (SUCCESS, FAILED, None):
        raise InvalidInput(
            f"The new_state {body.new_state!r:.80} is not supported. Use success or failed."
        )
    if body.note is not None and not is_dry:  # Also if it has that state already.
        await _write_note(run, task_id, index, body.note)
    if body.new_state is None:
        return []
    operations, state, run_ids = run._operations, body.new_state, [run.run_id]
    if body.include_past or body.include_future:
        date = moment(operations, "logical_date", _date_of(run.details))
        bounds: list[Any] = [">="] * (not body.include_past) + ["<="] * (not body.include_future)
        conditions = [Condition("logical_date", test, date) for test in bounds]
        conditions.append(Condition("dag_id", "in", [run.dag_id]))
        found = await operations.search_runs(conditions, limit=runs.ALL)
        run_ids = [each.run_id for each in found.items]
    touched: list[Touched] = []
    for run_id in run_ids:
        touched += await operations.mark(
            run.dag_id,
            run_id,
            task_id,
            "success" if state == SUCCESS else "failed",
            map_index=index,
            upstream=body.include_upstream,
            downstream=body.include_downstream,
            note=body.note,
            dry_run=is_dry,
        )
    return touched
