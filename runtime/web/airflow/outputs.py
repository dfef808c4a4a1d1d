"""Handlers of Airflow's routes for what a task leaves: its log and its XComs."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from starlette.responses import PlainTextResponse, Response

from runtime.errors import NotFound
from runtime.operations.as_airflow.runs import execution_date
from runtime.operations.as_airflow.values import Json, all_pages
from runtime.operations.base import number_after
from runtime.operations.run import Run
from runtime.queries.records import XComView
from runtime.web.airflow.dags import wants_text
from runtime.web.airflow.forms import Given
from runtime.web.airflow.instances import find
from runtime.web.airflow.listing import Number, Paged, page, same
from runtime.web.responses import encode

LINES = "application/x-ndjson"


class LogQuery(Given, kw_only=True):
    """Which log, and where to go on in it. All that is there is given, also unasked."""

    map_index: Number = -1
    token: str | None = None
    full_content: bool = False


class XComQuery(Paged, kw_only=True):
    """Which XComs."""

    searched = ("xcom_key", "task_id")
    known_as: ClassVar = same("key task_id map_index") | {"xcom_key": "key"}

    xcom_key: str | None = None
    map_index: Number | None = None


class ValueQuery(Given, kw_only=True):
    """Which instance's value, and in which form. What a backend holds is always fetched."""

    map_index: Number = -1
    deserialize: bool = False
    stringify: bool | None = None


async def get_log(
    run: Run, major: int, task_id: str, number: int, query: LogQuery, accept: str
) -> Json | Response:
    found = await find(run, task_id, query.map_index)
    if number > max(found.view.try_number, 1):
        raise NotFound(f"Task {task_id!r} has no try {number} in this run.")
    position, parts = number_after(query.token or None) or 0, []
    while True:
        chunk = await run.read_log(
            task_id, query.map_index, number if number > 0 else None, position
        )
        position = chunk.position
        parts.append(chunk.text)
        if chunk.is_complete or not chunk.text:
            break
    text = "".join(parts)
    if wants_text(major, accept):
        return PlainTextResponse(text)
    if major == 2:  # It gives the `repr` of a list of hosts, each with its text.
        return {"content": repr([("", text)]), "continuation_token": str(position)}
    events = [{"event": line} for line in text.splitlines()]
    if LINES in accept and "application/json" not in accept:
        return Response(b"".join(encode(event) + b"\n" for event in events), media_type=LINES)
    return {"content": events, "continuation_token": None if chunk.is_complete else str(position)}


async def list_xcoms(run: Run, major: int, task_id: str, query: XComQuery) -> Json:
    xcoms = await _all(run, None if task_id == "~" else task_id, query.map_index, whole=False)
    entries = ({"key": x.key, "task_id": x.task_id, "map_index": x.map_index} for x in xcoms)
    conditions = query.conditions(run._operations, key=query.xcom_key)
    found = page("xcom_entries", entries, query, major, conditions)
    return found | {"xcom_entries": [await _form(run, major, **x) for x in found["xcom_entries"]]}


async def get_xcom(run: Run, major: int, task_id: str, key: str, query: ValueQuery) -> Json:
    as_text = major == 2 if query.stringify is None else query.stringify
    for xcom in await _all(run, task_id, query.map_index, whole=True):
        if xcom.key == key:
            form = await _form(run, major, key, task_id, query.map_index)
            return form | {"value": str(xcom.value) if as_text else xcom.value}
    raise NotFound(f"Task {task_id!r} has no XCom {key!r} in this run.")


async def _all(run: Run, task_id: str | None, index: int | None, *, whole: bool) -> list[XComView]:
    return await all_pages(partial(run.list_xcoms, task_id, index, whole=whole))


async def _form(run: Run, major: int, key: str, task_id: str, map_index: int) -> Json:
    details, dag, spec, view = await find(run, task_id, map_index)
    form: Json = {"key": key, "task_id": task_id, "map_index": map_index, "dag_id": run.dag_id}
    form["timestamp"] = view.ended_at or view.started_at or details.created_at
    if major == 2:
        return form | {"execution_date": execution_date(details)}
    return form | {
        "run_id": run.run_id,
        "logical_date": details.logical_date,
        "run_after": details.run_after,
        "dag_display_name": dag.display_name or dag.dag_id,
        "task_display_name": spec.display_name or task_id,
    }
