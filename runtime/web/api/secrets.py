"""Handlers for variables and connections, which take secrets in and never give them back."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from runtime.errors import InvalidInput, NotFound
from runtime.operations import Operations
from runtime.operations.base import PAGE, one_more, page_of
from runtime.queries.records import Page
from runtime.sdk.masking import MASK, mask_value
from runtime.stores.vault import VariableData
from runtime.triggers.host import ConnectionData
from runtime.web.sharing import Shared

Port = Annotated[int, Meta(ge=0, le=65535)]

STAMPS = (
    "SELECT count(*), max(updated_at) FROM variable "
    "UNION ALL SELECT count(*), max(updated_at) FROM connection"
)


class VariableView(Struct):
    """If `is_masked`, the value is or holds a secret, and cannot be sent back as it is shown."""

    key: str
    value: str
    description: str | None
    is_masked: bool

    @classmethod
    def of(cls, variable: VariableData) -> VariableView:
        shown = mask_value(variable.value, variable.key)
        with suppress(ValueError, RecursionError):
            parsed = json.loads(variable.value)
            if shown != MASK and (masked := mask_value(parsed)) != parsed:
                shown = json.dumps(masked)
        return cls(variable.key, shown, mask_value(variable.description), shown != variable.value)


class ConnectionView(Struct):
    """Any value of the extra may be a secret, whatever its name, so only the names are shown."""

    conn_id: str
    conn_type: str | None
    host: str | None
    schema: str | None
    login: str | None
    port: int | None
    description: str | None
    has_password: bool
    extra_keys: list[str]

    @classmethod
    def of(cls, data: ConnectionData) -> ConnectionView:
        keys: list[str] = []
        with suppress(msgspec.DecodeError, RecursionError):
            keys = list(msgspec.json.decode(data.extra or "{}", type=dict[str, msgspec.Raw]))
        host, schema, login = mask_value([data.host, data.schema, data.login])
        rest = data.port, mask_value(data.description), bool(data.password), keys
        return cls(data.conn_id, data.conn_type, host, schema, login, *rest)


class StoredSecrets:
    """Teaches this process the stored secrets, so that it masks them wherever they turn up.

    It would otherwise know only those that its own tasks have read since it started.
    """

    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._stamps: object = None
        self._looks: Shared[None] = Shared()

    async def learn(self) -> None:
        await self._looks.read(None, self._look)

    async def _look(self) -> None:
        stamps = await self._operations.session.db.fetch(STAMPS)
        if stamps != self._stamps and any(count for count, _ in stamps):
            await self._operations.session.vault.mask_all()
        self._stamps = stamps


async def list_variables(
    operations: Operations, limit: int = PAGE, after: str | None = None
) -> Page[VariableView]:
    """Variables by key. A value is masked if its key looks secret, as are secrets inside one."""
    rest = {v.key: v for v in await operations.list_variables() if v.key > (after or "")}
    return page_of(sorted(rest)[: one_more(limit)], limit, lambda k: VariableView.of(rest[k]), str)


async def get_variable(operations: Operations, key: str) -> VariableView:
    """A variable, with its secrets masked."""
    return VariableView.of(await _stored_variable(operations, key))


async def _stored_variable(operations: Operations, key: str) -> VariableData:
    for variable in await operations.list_variables():
        if variable.key == key:
            return variable
    raise NotFound(f"There is no variable {key!r}. See `runtime variables list`.")


async def set_variable(
    operations: Operations, key: str, value: str, description: str | None = None
) -> None:
    """Create or replace a variable."""
    with suppress(NotFound):
        shown = VariableView.of(before := await _stored_variable(operations, key))
        if shown.is_masked and MASK in value:
            raise InvalidInput(f"The value holds the mask {MASK}. Send the secret itself.")
        if description == shown.description:  # A form sends back what it was shown.
            description = before.description
    await operations.set_variable(key, value, description)


async def list_connections(
    operations: Operations, limit: int = PAGE, after: str | None = None
) -> Page[ConnectionView]:
    """Connections by id, without passwords and without the values of their extras."""
    rest = {c.conn_id: c for c in await operations.list_connections() if c.conn_id > (after or "")}
    ids = sorted(rest)[: one_more(limit)]
    return page_of(ids, limit, lambda conn_id: ConnectionView.of(rest[conn_id]), str)


async def get_connection(operations: Operations, conn_id: str) -> ConnectionView:
    """A connection, without its password and without the values of its extra."""
    return ConnectionView.of(await operations.get_connection(conn_id))


async def set_connection(
    operations: Operations,
    conn_id: str,
    conn_type: str | UnsetType | None = UNSET,
    host: str | UnsetType | None = UNSET,
    schema: str | UnsetType | None = UNSET,
    login: str | UnsetType | None = UNSET,
    password: str | UnsetType | None = UNSET,
    port: Port | UnsetType | None = UNSET,
    extra: dict[str, Any] | UnsetType | None = UNSET,
    description: str | UnsetType | None = UNSET,
) -> None:
    """Create or change a connection. A field that is left out stays; null empties it."""
    fields: dict[str, Any] = {
        "conn_type": conn_type,
        "host": host,
        "schema": schema,
        "login": login,
        "password": password,
        "port": port,
        "extra": msgspec.json.encode(extra).decode() if isinstance(extra, dict) else extra,
        "description": description,
    }
    given = {name: value for name, value in fields.items() if value is not UNSET}
    before = ConnectionData(conn_id)
    with suppress(NotFound):
        before = await operations.get_connection(conn_id)
    shown = msgspec.structs.asdict(ConnectionView.of(before))
    # A form sends back what it was shown, masks and all.
    changed = {name: value for name, value in given.items() if value != shown.get(name, UNSET)}
    await operations.store_secrets(connections=[msgspec.structs.replace(before, **changed)])
