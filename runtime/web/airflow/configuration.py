"""Handlers of Airflow's routes for variables, connections and pools. Secrets never come back.

They name no project, so they are about the caller's if it has only one, and else what is shared.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, ClassVar, TypeVar

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

from runtime.commands.revisions import ABSENT
from runtime.errors import Changed, Conflict, InvalidInput, NotFound
from runtime.operations import Operations
from runtime.operations.about import require_manager
from runtime.operations.as_airflow.values import DEFAULT_POOL, Json, all_pages
from runtime.operations.declaring import OPERATOR
from runtime.operations.secrets import Port, V
from runtime.queries.records import Page
from runtime.queries.shown_secrets import ConnectionView, VariableView
from runtime.queries.usage import PoolUsage
from runtime.sdk.masking import MASK
from runtime.web.airflow.forms import Given
from runtime.web.airflow.listing import Paged, page, same

T = TypeVar("T")
Text = str | UnsetType | None


class VariableQuery(Paged, kw_only=True):
    """Which variables."""

    searched = ("variable_key",)
    known_as: ClassVar = dict.fromkeys(("key", "id", "variable_key"), "key") | same("description")


class Variable(Given, kw_only=True):
    """A variable, or what to change of one."""

    key: str | None = None
    value: Any = UNSET
    description: Text = UNSET


class ConnectionQuery(Paged, kw_only=True):
    """Which connections."""

    searched = ("connection_id",)
    known_as: ClassVar = same("connection_id conn_type description host port") | dict.fromkeys(
        ("id", "conn_id"), "connection_id"
    )


class Connection(Given, kw_only=True):
    """A connection, or what to change of one."""

    connection_id: str | None = None
    conn_type: Text = UNSET
    description: Text = UNSET
    host: Text = UNSET
    login: Text = UNSET
    schema: Text = UNSET
    port: Port | UnsetType | None = UNSET
    password: Text = UNSET
    extra: Text = UNSET


class PoolQuery(Paged, kw_only=True):
    """Which pools."""

    searched = ("pool_name",)
    known_as: ClassVar = dict.fromkeys(("name", "id", "pool", "pool_name"), "name") | same("slots")


class Pool(Given, kw_only=True):
    """A pool, or what to change of one. Airflow 3 calls the name `pool` in a change."""

    name: str | None = None
    pool: str | None = None
    slots: int | None = None
    description: str | None = None
    include_deferred: bool | None = None


async def list_variables(operations: Operations, major: int, query: VariableQuery) -> Json:
    forms = [
        _variable(major, view) for view in await _own(operations, operations.list_masked_variables)
    ]
    return page("variables", forms, query, major, query.conditions(operations))


async def get_variable(operations: Operations, major: int, key: str) -> Json:
    return _variable(major, await operations.get_masked_variable(key, _project(operations)))


async def create_variable(operations: Operations, major: int, body: Variable) -> Json:
    """Airflow 2 replaces one that exists, and Airflow 3 refuses to."""
    _managed_project(operations)
    key = _required("key", body.key)
    change = _store_variable(operations, key, body, None if major == 2 else ABSENT)
    await _creating(change, f"variable {key!r}")
    return await get_variable(operations, major, key)


async def patch_variable(operations: Operations, major: int, key: str, body: Variable) -> Json:
    project = _managed_project(operations)
    _require_same("key", body.key, key)
    await operations.get_masked_variable(key, project)
    await _store_variable(operations, key, body, None)
    return await get_variable(operations, major, key)


async def delete_variable(operations: Operations, key: str) -> None:
    await operations.delete_variable(key, project=_project(operations))


async def _store_variable(
    operations: Operations, key: str, body: Variable, revision: str | None
) -> None:
    value = body.value if isinstance(body.value, str | UnsetType) else json.dumps(body.value)
    project = _project(operations)
    await operations.update_variable(key, value, body.description, None, revision, project)


def _variable(major: int, view: VariableView) -> Json:
    form: Json = {"key": view.key, "value": view.value, "description": view.description}
    return form if major == 2 else form | {"is_encrypted": True, "team_name": view.project}


async def list_connections(operations: Operations, major: int, query: ConnectionQuery) -> Json:
    forms = [
        _connection(major, view)
        for view in await _own(operations, operations.list_masked_connections)
    ]
    if major == 2:
        forms = [{name: form[name] for name in form if name != "extra"} for form in forms]
    return page("connections", forms, query, major, query.conditions(operations))


async def get_connection(operations: Operations, major: int, conn_id: str) -> Json:
    return _connection(major, await operations.get_masked_connection(conn_id, _project(operations)))


async def create_connection(operations: Operations, major: int, body: Connection) -> Json:
    project = _managed_project(operations)
    conn_id = _required("connection_id", body.connection_id)
    _required("conn_type", body.conn_type or None)
    fields: Json = _fields(body) | {"extra": _extra(body.extra or None)}
    change = operations.update_connection(conn_id, **fields, revision=ABSENT, project=project)
    await _creating(change, f"connection {conn_id!r}")
    return await get_connection(operations, major, conn_id)


async def patch_connection(
    operations: Operations, major: int, conn_id: str, body: Connection
) -> Json:
    """A secret that is sent back as the mask that it was shown as stays."""
    project = _managed_project(operations)
    _require_same("connection_id", body.connection_id, conn_id)
    shown = await operations.get_masked_connection(conn_id, project)
    fields = _fields(body)
    if body.password == MASK and shown.has_password:
        del fields["password"]
    if body.extra is not UNSET:
        extra = _extra(body.extra or None)
        if kept := {key for key in shown.extra_keys if (extra or {}).get(key) == MASK}:
            assert extra
            fields["set_extra"] = {key: extra[key] for key in extra if key not in kept}
            fields["remove_extra"] = [key for key in shown.extra_keys if key not in extra]
        else:
            fields["extra"] = extra
    await operations.update_connection(conn_id, **fields, project=project)
    return await get_connection(operations, major, conn_id)


async def delete_connection(operations: Operations, conn_id: str) -> None:
    await operations.delete_connection(conn_id, project=_project(operations))


def _fields(body: Connection) -> Json:
    names = "conn_type", "description", "host", "login", "schema", "port", "password"
    return {name: getattr(body, name) for name in names}


def _extra(text: str | None) -> Json | None:
    with suppress(ValueError, RecursionError):
        if isinstance(extra := json.loads(text or "null"), dict | None):
            return extra
    raise InvalidInput("""The extra must be the text of a JSON object, such as '{"a": 1}'.""")


def _connection(major: int, view: ConnectionView) -> Json:
    shown = asdict(view)
    form = {name: shown[name] for name in ("description", "host", "login", "schema", "port")}
    form |= {"connection_id": view.conn_id, "conn_type": view.conn_type or ""}
    form["extra"] = json.dumps(dict.fromkeys(view.extra_keys, MASK)) if view.extra_keys else None
    if major == 2:
        return form
    return form | {"password": MASK if view.has_password else None, "team_name": view.project}


async def list_pools(operations: Operations, major: int, query: PoolQuery) -> Json:
    forms = [_pool(major, pool) for pool in await operations.every_pool()]
    return page("pools", forms, query, major, query.conditions(operations))


async def get_pool(operations: Operations, major: int, name: str) -> Json:
    for pool in await operations.every_pool():
        if pool.name == name:
            return _pool(major, pool)
    raise NotFound(f"There is no pool {name!r}.")


async def create_pool(operations: Operations, major: int, body: Pool) -> Json:
    project = _managed_project(operations)
    name = _required("name", body.name)
    change = operations.set_pool(
        name,
        _required("slots", body.slots),
        include_deferred=bool(body.include_deferred),
        description=body.description,
        project=project,
        revision=ABSENT,
    )
    await _creating(change, f"pool {name!r}")
    return await get_pool(operations, major, name)


async def patch_pool(operations: Operations, major: int, name: str, body: Pool) -> Json:
    _managed_project(operations)
    _require_same("name", body.name or body.pool, name)
    before = await get_pool(operations, major, name)
    slots = before["slots"] if body.slots is None else body.slots
    changes = {"description": body.description, "include_deferred": body.include_deferred}
    await operations.update_pool(name, slots, **changes)
    return await get_pool(operations, major, name)


async def delete_pool(operations: Operations, name: str) -> None:
    if name == DEFAULT_POOL:
        raise InvalidInput("The default pool cannot be deleted. Give it -1 slots for no limit.")
    await operations.delete_pool(name)


def _pool(major: int, pool: PoolUsage) -> Json:
    form: Json = {
        "name": pool.name,
        "slots": pool.slots,
        "description": pool.description,
        "include_deferred": pool.include_deferred,
        "occupied_slots": pool.used,
        "running_slots": pool.used,
        "queued_slots": 0,
        "deferred_slots": 0,
        "scheduled_slots": pool.queued or 0,
        "open_slots": -1 if pool.slots < 0 else pool.slots - pool.used,
    }
    return form if major == 2 else form | {"team_name": pool.project}


def _project(operations: Operations) -> str | None:
    projects = operations._principal.scope(OPERATOR).projects or ()
    return next(iter(projects)) if len(projects) == 1 else None


def _managed_project(operations: Operations) -> str | None:
    """Refuses one who may not change what these routes are about, whatever they send."""
    require_manager(operations._principal, project := _project(operations))
    return project


async def _own(operations: Operations, listing: Callable[..., Awaitable[Page[V]]]) -> list[V]:
    return [view for view in await all_pages(listing) if view.project == _project(operations)]


async def _creating(change: Awaitable[None], what: str) -> None:
    try:
        await change
    except Changed:
        raise Conflict(f"The {what} exists already. Change it with PATCH.") from None


def _required(name: str, value: T | None) -> T:
    if value is None:
        raise InvalidInput(f"The body has no {name}. Give it.")
    return value


def _require_same(name: str, given: str | None, in_path: str) -> None:
    if given not in (None, in_path):
        raise InvalidInput(f"The body's {name} differs from the path's. Renaming is not supported.")
