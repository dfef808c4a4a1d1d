"""Operations on pools, variables and connections. Secrets come back in clear."""

from __future__ import annotations

import re
from collections.abc import Sequence
from math import inf
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, astuple

from runtime.commands import SetPool
from runtime.commands.revisions import changed, require_revision, revision_of
from runtime.errors import InvalidInput, NotFound, require_name
from runtime.operations.base import require_count
from runtime.operations.declaring import ADMIN, VIEWER, operation
from runtime.queries.records import PoolView
from runtime.queries.shown_secrets import refuse_masks
from runtime.sdk.masking import MASK
from runtime.stores.queries.reader import rows_with
from runtime.stores.table import Table
from runtime.stores.tables.dags import POOL, PoolRow
from runtime.stores.tables.secrets import CONNECTION, VARIABLE, SecretRow
from runtime.stores.vault import Stored, VariableData
from runtime.triggers.host import ConnectionData

if TYPE_CHECKING:
    from runtime.operations import Operations

CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


@operation(role=ADMIN)
async def set_pool(
    self: Operations,
    name: str,
    slots: int,
    *,
    include_deferred: bool = False,
    rate: int | None = None,
    per: float = 1.0,
    description: str | None = None,
    revision: str | None = None,
) -> None:
    """Create or change a pool. -1 slots is no limit; `rate` bounds starts in `per` seconds."""
    require_count("slots", slots, least=-1)
    if rate is not None:
        require_count("rate", rate)
    if not 0 < per < inf:
        raise InvalidInput(f"per is {per!r}. Give a number of seconds above zero.")
    if description is not None and CONTROL.search(description):
        raise InvalidInput("The pool's description has control characters. Remove them.")
    row = PoolRow(require_name("pool", name), slots, include_deferred, rate, per, description)
    await self._submit(SetPool(name, row, revision))


@operation(role=ADMIN)
async def update_pool(self: Operations, /, name: str, slots: int, **changes: Any) -> None:
    """As `set_pool`, but what is None or left out stays as it is. A `rate` of 0 is no limit."""
    fields = next((asdict(pool) for pool in await self.list_pools() if pool.name == name), {})
    fields |= {key: value for key, value in changes.items() if value is not None}
    fields |= {"name": name, "slots": slots, "rate": fields.get("rate") or None}
    await self.set_pool(**fields)


@operation(role=ADMIN)
async def delete_pool(self: Operations, name: str, *, revision: str | None = None) -> None:
    """Delete a pool. Tasks that name it wait until it is made again."""
    await self._submit(SetPool(require_name("pool", name), None, revision))


@operation(role=VIEWER)
async def list_pools(self: Operations) -> list[PoolView]:
    return [
        PoolView(row.name, row.slots, row.include_deferred, row.rate, row.per, row.description)
        for row in await rows_with(self.session.db, POOL, "name")
    ]


@operation(role=ADMIN)
async def get_variable(self: Operations, key: str) -> str:
    value = await self.session.vault.get_variable(require_name("variable", key))
    if value is None:
        raise NotFound(f"There is no variable {key!r}. See `runtime variables list`.")
    return value


@operation(role=ADMIN)
async def set_variable(
    self: Operations,
    key: str,
    value: str,
    description: str | None = None,
    *,
    is_secret: bool | None = None,
) -> None:
    """`is_secret` has it masked whatever its key. By default it keeps the mark that it has."""
    if is_secret is None:
        before = await self.session.vault.readable(VARIABLE, require_name("variable", key))
        is_secret = isinstance(before, VariableData) and before.is_secret
    await self.store_secrets(variables=[VariableData(key, value, description, is_secret)])


@operation(role=ADMIN, audit="delete variable", detail="{key}")
async def delete_variable(self: Operations, key: str, *, revision: str | None = None) -> None:
    """Delete a variable."""
    if revision is not None:
        await _replace_shown(self, VARIABLE, key, None, revision)
    elif not await self.session.vault.delete_variable(require_name("variable", key)):
        raise NotFound(f"There is no variable {key!r}. See `runtime variables list`.")


@operation(role=ADMIN)
async def list_variables(self: Operations) -> list[VariableData]:
    return await self.session.vault.list_variables()


@operation(role=ADMIN)
async def get_connection(self: Operations, conn_id: str) -> ConnectionData:
    connection = await self.session.vault.get_connection(require_name("connection", conn_id))
    if connection is None:
        raise NotFound(f"There is no connection {conn_id!r}. See `runtime connections list`.")
    return connection


@operation(role=ADMIN)
async def set_connection(self: Operations, conn_id: str, uri_or_json: str) -> None:
    from runtime.sdk.connection import Connection

    if not isinstance(uri_or_json, str):
        raise InvalidInput(f"The connection {conn_id!r} is not text. Give a URI, or JSON text.")
    try:
        connection = Connection.parse(conn_id, uri_or_json).to_data()
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    await self.store_secrets(connections=[connection])


@operation(role=ADMIN, audit="delete connection", detail="{conn_id}")
async def delete_connection(self: Operations, conn_id: str, *, revision: str | None = None) -> None:
    """Delete a connection."""
    if revision is not None:
        await _replace_shown(self, CONNECTION, conn_id, None, revision)
    elif not await self.session.vault.delete_connection(require_name("connection", conn_id)):
        raise NotFound(f"There is no connection {conn_id!r}. See `runtime connections list`.")


@operation(role=ADMIN)
async def list_connections(self: Operations) -> list[ConnectionData]:
    return await self.session.vault.list_connections()


@operation(role=ADMIN)
async def store_secrets(
    self: Operations,
    *,
    variables: Sequence[VariableData] = (),
    connections: Sequence[ConnectionData] = (),
) -> None:
    """Store many variables and connections, all or none."""
    keys = [require_name("variable", variable.key) for variable in variables]
    ids = [require_name("connection", connection.conn_id) for connection in connections]
    for variable in variables:
        if not isinstance(variable.value, str):
            raise InvalidInput(f"The variable {variable.key!r} is not text. Store it as JSON.")
    given: list[Stored] = [*variables, *connections]
    for new in given:
        await _refuse_masks(self, new)
    await self.session.vault.set_many(variables=variables, connections=connections)
    for action, names in ("set variable", keys), ("set connection", ids):
        if names:
            await self._audit(action, ", ".join(names))


async def store_shown(self: Operations, new: Stored, revision: str | None) -> None:
    """Store one variable or connection, unless it has changed since it had this revision."""
    if revision is None:
        if isinstance(new, VariableData):
            return await self.store_secrets(variables=[new])
        return await self.store_secrets(connections=[new])
    table, name = _place_of(new)
    await _refuse_masks(self, new)
    await _replace_shown(self, table, name, new, revision)
    await self._audit(f"set {table.name}", name)


async def require_shown(
    self: Operations, table: Table[SecretRow], name: str, revision: str | None
) -> float | None:
    """When it was last set, which is all that its revision tells of a secret."""
    stamp = await self.session.vault.stamp(table, require_name(table.name, name))
    require_revision(revision, revision_of(stamp), f"The {table.name} {name!r}")
    if stamp is None and name != name.strip():
        raise InvalidInput(f"The {table.name} {name!r} has spaces around its name. Remove them.")
    return stamp


async def _replace_shown(
    self: Operations, table: Table[SecretRow], name: str, new: Stored | None, revision: str
) -> None:
    stamp = await require_shown(self, table, name, revision)
    if not await self.session.vault.replace_if_stamped(table, name, new, stamp):
        raise changed(revision, None, f"The {table.name} {name!r}")


async def _refuse_masks(self: Operations, new: Stored) -> None:
    if MASK in repr(astuple(new)):
        table, name = _place_of(new)
        blank = VariableData(name, "") if table is VARIABLE else ConnectionData(name)
        await self.session.vault.mask_all()  # So that it is judged as it was shown.
        refuse_masks(new, await self.session.vault.readable(table, name) or blank)


def _place_of(new: Stored) -> tuple[Table[SecretRow], str]:
    return (VARIABLE, new.key) if isinstance(new, VariableData) else (CONNECTION, new.conn_id)
