"""Handlers of Airflow's routes for DAGs, their tasks and source, and import errors."""

from __future__ import annotations

from typing import ClassVar, Literal

from msgspec import field
from starlette.responses import PlainTextResponse, Response

from runtime.errors import InvalidInput, NotFound
from runtime.operations import Operations
from runtime.operations.as_airflow import dags
from runtime.operations.as_airflow.values import Json, number_for
from runtime.operations.dags import every_dag, operated
from runtime.sdk.masking import mask_value
from runtime.web.airflow.forms import Given
from runtime.web.airflow.listing import Count, Paged, only, page, same


class Fields(Given, kw_only=True):
    """Which fields of the answer are wanted; by default all."""

    fields: list[str] = field(default_factory=list)


class DagQuery(Paged, kw_only=True):
    """Which DAGs."""

    searched = ("dag_id",)
    known_as: ClassVar = same("dag_id is_paused fileloc next_dagrun") | {"state": "is_paused"}

    tags: list[str] = field(default_factory=list)
    tags_match_mode: Literal["any", "all"] = "any"
    owners: list[str] = field(default_factory=list)
    exclude_stale: bool = True
    paused: bool | None = None
    has_import_errors: bool | None = None
    fields: list[str] = field(default_factory=list)


class Pausing(Given, kw_only=True):
    """All that can be changed of a DAG."""

    is_paused: bool


class TaskQuery(Paged, kw_only=True):
    """The order of a DAG's tasks."""

    known_as: ClassVar = same("task_id owner start_date end_date pool priority_weight retries")


class SourceQuery(Given, kw_only=True):
    """Which version; by default the newest."""

    version_number: Count | None = None


class ErrorQuery(Paged, kw_only=True):
    """Which import errors."""

    searched = ("filename",)
    known_as: ClassVar = same("import_error_id timestamp filename") | {"id": "import_error_id"}

    filename: str | None = None


async def list_dags(operations: Operations, major: int, query: DagQuery) -> Json:
    found = await _chosen(operations, major, query)
    forms = await dags.described(operations, major, [each["view"] for each in found["dags"]])
    return found | {"dags": [only(query.fields, form) for form in forms]}


async def _chosen(
    operations: Operations, major: int, query: DagQuery, *, to_change: bool = False
) -> Json:
    """Chosen without their specs, which only the page needs."""
    retired = False if query.exclude_stale else None
    broken = {error.file for error in await operations.list_load_errors()}
    enough = any if query.tags_match_mode == "any" else all
    seen = await every_dag(operations, paused=query.paused, retired=retired)
    candidates = await operated(operations, seen) if to_change else seen
    briefs = (
        {"dag_id": dag.dag_id, "is_paused": dag.paused, "fileloc": dag.file}
        | {"next_dagrun": dag.next_logical_date, "view": dag}
        for dag in candidates
        if not query.tags or enough(tag in dag.tags for tag in query.tags)
        if not query.owners or set(query.owners) & set(dags.owners_of(dag))
        if query.has_import_errors in (None, dag.file in broken)
    )
    return page("dags", briefs, query, major, query.conditions(operations))


async def get_dag(operations: Operations, major: int, dag_id: str, query: Fields) -> Json:
    return only(query.fields, await dags.describe(operations, major, dag_id))


async def get_details(operations: Operations, major: int, dag_id: str, query: Fields) -> Json:
    return only(query.fields, await dags.details(operations, major, dag_id))


async def patch_dag(operations: Operations, major: int, dag_id: str, body: Pausing) -> Json:
    await operations.get_dag(dag_id)  # An id, and not a pattern.
    await (operations.pause if body.is_paused else operations.unpause)(dag_id)
    return await dags.describe(operations, major, dag_id)


async def patch_dags(operations: Operations, major: int, query: DagQuery, body: Pausing) -> Json:
    if not query._patterns:
        raise InvalidInput("Give dag_id_pattern. Use `~` for every DAG.")
    found = await _chosen(operations, major, query, to_change=True)
    forms = [await patch_dag(operations, major, each["dag_id"], body) for each in found["dags"]]
    return found | {"dags": forms}


async def delete_dag(operations: Operations, dag_id: str) -> None:
    await operations.delete_dag(dag_id)


async def list_tasks(operations: Operations, major: int, dag_id: str, query: TaskQuery) -> Json:
    tasks = sorted(await dags.tasks(operations, major, dag_id), key=lambda task: task["task_id"])
    query.limit = query.limit or len(tasks)
    return page("tasks", tasks, query, major)


async def get_task(operations: Operations, major: int, dag_id: str, task_id: str) -> Json:
    for task in await dags.tasks(operations, major, dag_id):
        if task["task_id"] == task_id:
            return task
    raise NotFound(f"DAG {dag_id!r} has no task {task_id!r}.")


async def get_source(
    operations: Operations, major: int, dag_id: str, query: SourceQuery, accept: str
) -> Json | Response:
    version = await operations.get_version(dag_id, query.version_number)
    text = mask_value(await operations.get_source(dag_id, version.version))
    if wants_text(major, accept):
        return PlainTextResponse(text or "")
    if major == 2:
        return {"content": text or ""}
    form = dags.version_form(await operations.get_spec(dag_id), version)
    return {"content": text} | only(["dag_id", "version_number", "dag_display_name"], form)


def wants_text(major: int, accept: str) -> bool:
    return "application/json" not in accept and (major == 2 or "text/plain" in accept)


async def list_import_errors(operations: Operations, major: int, query: ErrorQuery) -> Json:
    conditions = query.conditions(operations, filename=query.filename)
    return page("import_errors", await _import_errors(operations, major), query, major, conditions)


async def get_import_error(operations: Operations, major: int, number: int) -> Json:
    for error in await _import_errors(operations, major):
        if error["import_error_id"] == number:
            return error
    raise NotFound(f"There is no import error {number}.")


async def _import_errors(operations: Operations, major: int) -> list[Json]:
    return [
        {"import_error_id": number_for(error.file), "timestamp": error.at}
        | {"filename": error.file, "stack_trace": error.message}
        | ({} if major == 2 else {"bundle_name": dags.BUNDLE})
        for error in await operations.list_load_errors()
    ]
