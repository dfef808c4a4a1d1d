"""Operations on variables and connections, shared or of a `project`. Secrets come back in clear."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from runtime.commands.revisions import changed, require_revision, revision_of
from runtime.errors import InvalidInput, NotFound, of_project, require_name
from runtime.operations.about import a_project, an_owner
from runtime.operations.base import require_project
from runtime.operations.declaring import ADMIN, OPERATOR, operation
from runtime.principal import covers
from runtime.queries.shown_secrets import refuse_masks
from runtime.sdk.masking import MASK
from runtime.stores.table import Table
from runtime.stores.tables.secrets import CONNECTION, VARIABLE, SecretRow
from runtime.stores.vault import Stored, VariableData
from runtime.triggers.host import ConnectionData

if TYPE_CHECKING:
    from runtime.operations import Operations


@operation(role=ADMIN, about=a_project)
async def get_variable(self: Operations, key: str, *, project: str | None = None) -> str:
    return (await stored_variable(self, key, project)).value


@operation(role=ADMIN, about=an_owner)
async def set_variable(
    self: Operations,
    key: str,
    value: str,
    description: str | None = None,
    *,
    is_secret: bool | None = None,
    project: str | None = None,
) -> None:
    """`is_secret` has it masked whatever its key. By default it keeps the mark that it has."""
    if is_secret is None:
        place = require_name("variable", key), require_project(project)
        before = await self.session.vault.readable(VARIABLE, *place)
        is_secret = isinstance(before, VariableData) and before.is_secret
    variable = VariableData(key, value, description, is_secret)
    await self.store_secrets(variables=[variable], project=project)


@operation(role=ADMIN, about=an_owner)
async def delete_variable(
    self: Operations, key: str, *, project: str | None = None, revision: str | None = None
) -> None:
    """Delete a shared variable, or a project's."""
    await _delete(self, VARIABLE, key, project, revision)


@operation(role=ADMIN, about=a_project)
async def list_variables(self: Operations, *, project: str | None = None) -> list[VariableData]:
    return await self.session.vault.list_variables(require_project(project))


@operation(role=ADMIN, about=a_project)
async def get_connection(
    self: Operations, conn_id: str, *, project: str | None = None
) -> ConnectionData:
    return await stored_connection(self, conn_id, project)


@operation(role=ADMIN, about=an_owner)
async def set_connection(
    self: Operations, conn_id: str, uri_or_json: str, *, project: str | None = None
) -> None:
    from runtime.sdk.connection import Connection

    if not isinstance(uri_or_json, str):
        raise InvalidInput(f"The connection {conn_id!r} is not text. Give a URI, or JSON text.")
    try:
        connection = Connection.parse(conn_id, uri_or_json).to_data()
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    await self.store_secrets(connections=[connection], project=project)


@operation(role=ADMIN, about=an_owner)
async def delete_connection(
    self: Operations, conn_id: str, *, project: str | None = None, revision: str | None = None
) -> None:
    """Delete a shared connection, or a project's."""
    await _delete(self, CONNECTION, conn_id, project, revision)


@operation(role=ADMIN, about=a_project)
async def list_connections(self: Operations, *, project: str | None = None) -> list[ConnectionData]:
    return await self.session.vault.list_connections(require_project(project))


@operation(role=ADMIN, about=an_owner)
async def store_secrets(
    self: Operations,
    *,
    variables: Sequence[VariableData] = (),
    connections: Sequence[ConnectionData] = (),
    project: str | None = None,
) -> None:
    """Store many variables and connections, all or none."""
    require_project(project)
    keys = [require_name("variable", variable.key) for variable in variables]
    ids = [require_name("connection", connection.conn_id) for connection in connections]
    for variable in variables:
        if not isinstance(variable.value, str):
            raise InvalidInput(f"The variable {variable.key!r} is not text. Store it as JSON.")
    given: list[Stored] = [*variables, *connections]
    for new in given:
        await _refuse_masks(self, new, project)
    await self.session.vault.set_many(variables, connections, project)
    for action, names in ("set variable", keys), ("set connection", ids):
        if names:
            await self._audit(action, ", ".join(names) + of_project(project))


async def stored_variable(self: Operations, key: str, project: str | None) -> VariableData:
    place = require_name("variable", key), require_project(project)
    if (variable := await self.session.vault.find_variable(*place)) is None:
        raise await _missing(self, VARIABLE, *place)
    return variable


async def stored_connection(self: Operations, conn_id: str, project: str | None) -> ConnectionData:
    place = require_name("connection", conn_id), require_project(project)
    if (connection := await self.session.vault.get_connection(*place)) is None:
        raise await _missing(self, CONNECTION, *place)
    return connection


async def seen_owners(self: Operations, table: Table[SecretRow]) -> list[str | None]:
    """Of the projects that have any, and None for the shared ones, those that they operate."""
    owners = await self.session.vault.owners(table)
    return [owner for owner in owners if covers(self._principal.role_in(owner), OPERATOR)]


async def store_shown(
    self: Operations, new: Stored, project: str | None, revision: str | None
) -> None:
    """Store one variable or connection, unless it has changed since it had this revision."""
    if revision is None:
        if isinstance(new, VariableData):
            return await self.store_secrets(variables=[new], project=project)
        return await self.store_secrets(connections=[new], project=project)
    table, name = _place_of(new)
    await _refuse_masks(self, new, project)
    await _replace_shown(self, table, name, project, new, revision)
    await self._audit(f"set {table.name}", name + of_project(project))


async def require_shown(
    self: Operations, table: Table[SecretRow], name: str, project: str | None, revision: str | None
) -> float | None:
    """When it was last set, which is all that its revision tells of a secret."""
    place = require_name(table.name, name), require_project(project)
    stamp = await self.session.vault.stamp(table, *place)
    require_revision(revision, revision_of(stamp), f"The {table.name} {name!r}")
    if stamp is None and name != name.strip():
        raise InvalidInput(f"The {table.name} {name!r} has spaces around its name. Remove them.")
    return stamp


async def _delete(
    self: Operations, table: Table[SecretRow], name: str, project: str | None, revision: str | None
) -> None:
    place = require_name(table.name, name), require_project(project)
    if revision is not None:
        await _replace_shown(self, table, *place, None, revision)
    elif not await self.session.vault.delete(table, *place):
        raise await _missing(self, table, *place)
    await self._audit(f"delete {table.name}", name + of_project(project))


async def _missing(
    self: Operations, table: Table[SecretRow], name: str, project: str | None
) -> NotFound:
    remedy = f"See `runtime {table.name}s list`."
    for owner in await seen_owners(self, table):
        if owner and await self.session.vault.stamp(table, name, owner):
            remedy = f"The project {owner!r} has one: name that project."
    return NotFound(f"There is no {table.name} {name!r}{of_project(project)}. {remedy}")


async def _replace_shown(
    self: Operations,
    table: Table[SecretRow],
    name: str,
    project: str | None,
    new: Stored | None,
    revision: str,
) -> None:
    stamp = await require_shown(self, table, name, project, revision)
    if not await self.session.vault.replace_if_stamped(table, name, new, stamp, project):
        raise changed(revision, None, f"The {table.name} {name!r}")


async def _refuse_masks(self: Operations, new: Stored, project: str | None) -> None:
    if MASK in repr(astuple(new)):
        table, name = _place_of(new)
        blank = VariableData(name, "") if table is VARIABLE else ConnectionData(name)
        await self.session.vault.mask_all()  # So that it is judged as it was shown.
        refuse_masks(new, await self.session.vault.readable(table, name, project) or blank)


def _place_of(new: Stored) -> tuple[Table[SecretRow], str]:
    return (VARIABLE, new.key) if isinstance(new, VariableData) else (CONNECTION, new.conn_id)
