"""Handlers of Airflow's routes for assets, which Airflow 2 calls datasets, and their events."""

from __future__ import annotations

from typing import Any, ClassVar

from msgspec import field
from msgspec.structs import replace

from runtime.errors import NotFound
from runtime.operations import Operations
from runtime.operations.as_airflow.runs import execution_date
from runtime.operations.as_airflow.values import Json, all_pages, number_for, state_of
from runtime.operations.dags import every_dag
from runtime.queries.search import Condition, Counted, FoundEvent, Order
from runtime.sdk.masking import mask_value
from runtime.web.airflow.forms import Given
from runtime.web.airflow.listing import Number, Paged, page, same

NOUN = {2: "dataset", 3: "asset"}
LINKS = ("scheduled_dags", "producing_tasks", "consuming_tasks")


class AssetQuery(Paged, kw_only=True):
    """Which assets. `exclude_stale` is what Airflow 3 calls `only_active` here."""

    searched = ("uri", "name")
    known_as: ClassVar = same("id uri name created_at updated_at")

    dag_ids: list[str] = field(default_factory=list)
    exclude_stale: bool = True


class EventQuery(Paged, kw_only=True):
    """Which events."""

    bounded = ("timestamp",)
    known_as: ClassVar = {"id": "id", "timestamp": "at"} | {
        f"source_{name}": name for name in ("dag_id", "task_id", "run_id", "map_index")
    }

    asset_id: Number | None = None
    source_dag_id: str | None = None
    source_task_id: str | None = None
    source_run_id: str | None = None
    source_map_index: Number | None = None


class NewEvent(Given, kw_only=True):
    """An event to record, of an asset that is named by its id or, in Airflow 2, its URI."""

    asset_id: int | None = None
    dataset_uri: str | None = None
    extra: dict[str, Any] | None = None
    partition_key: str | None = None


async def list_assets(operations: Operations, major: int, query: AssetQuery) -> Json:
    def is_wanted(asset: Json) -> bool:
        users = {link["dag_id"] for name in LINKS for link in asset[name]}
        return not query.dag_ids or not users.isdisjoint(query.dag_ids)

    assets = filter(is_wanted, (await _assets(operations)).values())
    found = page("all", assets, query, major, query.conditions(operations))
    return {f"{NOUN[major]}s": [_asset(major, each) for each in found.pop("all")]} | found


async def get_asset(operations: Operations, major: int, number: int) -> Json:
    return _asset(major, _one(await _assets(operations), number))


async def get_dataset(operations: Operations, major: int, uri: str) -> Json:
    return _asset(major, _one(await _assets(operations), uri))


async def list_events(operations: Operations, major: int, query: EventQuery) -> Json:
    assets = await _assets(operations)
    conditions = query.conditions(
        operations,
        dag_id=query.source_dag_id,
        task_id=query.source_task_id,
        run_id=query.source_run_id,
        map_index=query.source_map_index,
    )
    if query.asset_id is not None:
        uris = [uri for uri, asset in assets.items() if asset["id"] == query.asset_id]
        conditions.append(Condition("uri", "in", uris))
    found = await operations.search_asset_events(
        conditions, query.order(), offset=query.offset, limit=query.size(major)
    )
    return await _events(operations, major, assets, found)


async def list_starting_events(
    operations: Operations, major: int, dag_id: str, run_id: str
) -> Json:
    found = await operations.search_asset_events([], started=(dag_id, run_id), limit=2**31 - 1)
    return await _events(operations, major, await _assets(operations), found)


async def create_event(operations: Operations, major: int, body: NewEvent) -> Json:
    assets = await _assets(operations)
    uri = _one(assets, body.dataset_uri or body.asset_id)["uri"]
    made = await operations.emit_asset_event(uri, body.extra, partition_key=body.partition_key)
    newest = [Order("id", is_descending=True)]
    found = await operations.search_asset_events([Condition("uri", "in", [uri])], newest, limit=100)
    alike = (e for e in found.items if replace(e.view, started=made.started) == made)
    return await _event(operations, major, assets, next(alike, found.items[0])._replace(view=made))


async def _assets(operations: Operations) -> dict[str, Json]:
    """By URI, in Airflow 3's form: those that a DAG names, and those that have had an event."""
    assets: dict[str, Json] = {}

    def asset(uri: str, at: Any) -> Json:
        blank: Json = {"id": number_for(uri), "uri": uri, "name": uri, "group": "asset"}
        blank |= {"extra": {}, "created_at": at, "updated_at": at, "aliases": [], "watchers": []}
        return assets.setdefault(uri, blank | {name: [] for name in LINKS})

    deployed = {}
    for dag in await every_dag(operations):
        spec = await operations.get_spec(dag.dag_id)
        if not spec.assets:
            continue
        at = (await operations.get_version(dag.dag_id)).created_at
        link = deployed[dag.dag_id] = {"dag_id": dag.dag_id, "created_at": at, "updated_at": at}
        for each in spec.assets:
            declared = {"name": each.name, "group": each.group, "extra": mask_value(each.extra)}
            asset(each.uri, at).update({name: value for name, value in declared.items() if value})
        for task in spec.tasks:
            for name, uris in ("producing_tasks", task.outlets), ("consuming_tasks", task.inlets):
                for uri in uris:
                    asset(uri, at)[name].append(link | {"task_id": task.task_id})
    for view in await all_pages(operations.list_assets, 1000):
        if view.uri in assets or view.updated_at:
            form = asset(view.uri, view.updated_at)
            form["scheduled_dags"] = [deployed[d] for d in view.consumers if d in deployed]
            form["last_asset_event"] = view.updated_at and {"timestamp": view.updated_at}
    return dict(sorted(assets.items()))


def _one(assets: dict[str, Json], name: int | str | None) -> Json:
    for asset in assets.values():
        if name in (asset["id"], asset["uri"]):
            return asset
    raise NotFound(f"There is no asset {name!r}.")


def _asset(major: int, asset: Json) -> Json:
    if major == 3:
        return asset
    names = "id", "uri", "extra", "created_at", "updated_at", "producing_tasks"
    return {name: asset[name] for name in names} | {"consuming_dags": asset["scheduled_dags"]}


async def _events(
    operations: Operations, major: int, assets: dict[str, Json], found: Counted[FoundEvent]
) -> Json:
    forms = [await _event(operations, major, assets, event) for event in found.items]
    return {f"{NOUN[major]}_events": forms, "total_entries": found.total}


async def _event(
    operations: Operations, major: int, assets: dict[str, Json], event: FoundEvent
) -> Json:
    view = event.view
    form: Json = {
        "id": event.id,
        f"{NOUN[major]}_id": number_for(view.uri),
        "extra": view.extra,
        "timestamp": view.at,
        "source_dag_id": view.dag_id,
        "source_run_id": view.run_id,
        "source_task_id": view.task_id,
        "source_map_index": event.map_index,
        "created_dagruns": [
            await _started(operations, major, name.dag_id, name.run_id) for name in view.started
        ],
    }
    if major == 2:
        return form | {"dataset_uri": view.uri}
    asset = assets.get(view.uri, {})
    form["partition_key"] = view.partition_key
    return form | {"uri": view.uri, "name": asset.get("name"), "group": asset.get("group")}


async def _started(operations: Operations, major: int, dag_id: str, run_id: str) -> Json:
    run = (await operations.get_run(dag_id, run_id)).details
    form: Json = {
        "dag_id": dag_id,
        "run_id": run_id,
        "state": state_of(run.state),
        "logical_date": execution_date(run) if major == 2 else run.logical_date,
        "start_date": run.started_at or run.created_at,
        "end_date": run.ended_at,
        "data_interval_start": run.data_interval_start,
        "data_interval_end": run.data_interval_end,
    }
    return form if major == 2 else form | {"partition_key": run.partition_key, "triggering": True}
