"""Operations on variables and connections that take secrets in and never give them back."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from runtime.commands.revisions import revision_of
from runtime.errors import InvalidInput, NotFound, require_name
from runtime.operations.base import PAGE, one_more, page_of
from runtime.operations.configuration import require_shown, store_shown
from runtime.operations.declaring import ADMIN, OPERATOR, operation
from runtime.queries.records import Page
from runtime.queries.shown_secrets import ConnectionView, VariableView, with_secrets_restored
from runtime.stores.tables.secrets import CONNECTION, VARIABLE
from runtime.stores.vault import VariableData
from runtime.triggers.host import ConnectionData

if TYPE_CHECKING:
    from runtime.operations import Operations

Port = Annotated[int, Meta(ge=0, le=65535)]


@operation(role=OPERATOR)
async def list_masked_variables(
    self: Operations, limit: int = PAGE, after: str | None = None, search: str | None = None
) -> Page[VariableView]:
    """Variables by key. A value is masked if it is secret, as are secrets inside one."""
    # First: a revision may be too old, not too new.
    stamps = await self.session.vault.stamps(VARIABLE)
    rest = {v.key: v for v in await self._trusted.list_variables() if v.key > (after or "")}
    views = (VariableView.of(rest[key], revision_of(stamps.get(key, 0))) for key in sorted(rest))
    found = islice((view for view in views if view.matches(search)), one_more(limit))
    return page_of(list(found), limit, lambda view: view, lambda view: view.key)


@operation(role=OPERATOR)
async def get_masked_variable(self: Operations, key: str) -> VariableView:
    """A variable, with its secrets masked."""
    stamp = await self.session.vault.stamp(VARIABLE, require_name("variable", key))
    return VariableView.of(await _stored_variable(self, key), revision_of(stamp))


async def _stored_variable(self: Operations, key: str) -> VariableData:
    for variable in await self._trusted.list_variables():
        if variable.key == key:
            return variable
    raise NotFound(f"There is no variable {key!r}. See `runtime variables list`.")


@operation(role=ADMIN)
async def update_variable(
    self: Operations,
    key: str,
    value: str | UnsetType = UNSET,
    description: str | UnsetType | None = UNSET,
    is_secret: bool | None = None,
    revision: str | None = None,
) -> None:
    """Create or change a variable. A field that is left out stays. `is_secret` hides any value.

    In JSON, a secret that is sent back as the mask that it was shown as stays.
    """
    await require_shown(self, VARIABLE, key, revision)
    before = VariableData(key, "")
    try:
        before = await _stored_variable(self, key)
    except NotFound:
        if value is UNSET:
            raise InvalidInput(f"There is no variable {key!r} yet. Give its value.") from None
    # A form sends back what it was shown.
    if description is UNSET or description == VariableView.of(before).description:
        description = before.description
    text = before.value if value is UNSET else with_secrets_restored(value, before)
    is_secret = before.is_secret if is_secret is None else is_secret
    await store_shown(self, VariableData(key, text, description, is_secret), revision)


@operation(role=OPERATOR)
async def list_masked_connections(
    self: Operations, limit: int = PAGE, after: str | None = None, search: str | None = None
) -> Page[ConnectionView]:
    """Connections by id, without passwords and without the values of their extras."""
    stamps = await self.session.vault.stamps(CONNECTION)
    rest = {
        c.conn_id: c for c in await self._trusted.list_connections() if c.conn_id > (after or "")
    }
    views = (
        ConnectionView.of(rest[conn_id], revision_of(stamps.get(conn_id, 0)))
        for conn_id in sorted(rest)
    )
    found = islice((view for view in views if view.matches(search)), one_more(limit))
    return page_of(list(found), limit, lambda view: view, lambda view: view.conn_id)


@operation(role=OPERATOR)
async def get_masked_connection(self: Operations, conn_id: str) -> ConnectionView:
    """A connection, without its password and without the values of its extra."""
    stamp = await self.session.vault.stamp(CONNECTION, require_name("connection", conn_id))
    return ConnectionView.of(await self._trusted.get_connection(conn_id), revision_of(stamp))


@operation(role=ADMIN)
async def update_connection(
    self: Operations,
    conn_id: str,
    conn_type: str | UnsetType | None = UNSET,
    host: str | UnsetType | None = UNSET,
    schema: str | UnsetType | None = UNSET,
    login: str | UnsetType | None = UNSET,
    password: str | UnsetType | None = UNSET,
    port: Port | UnsetType | None = UNSET,
    extra: dict[str, Any] | UnsetType | None = UNSET,
    description: str | UnsetType | None = UNSET,
    set_extra: dict[str, Any] | None = None,
    remove_extra: Sequence[str] = (),
    revision: str | None = None,
) -> None:
    """Create or change a connection. A field that is left out stays; null empties it.

    `extra` replaces the whole extra. `set_extra` and `remove_extra` leave its other keys alone.
    """
    await require_shown(self, CONNECTION, conn_id, revision)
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
        before = await self._trusted.get_connection(conn_id)
    shown = msgspec.structs.asdict(ConnectionView.of(before))
    # A form sends back what it was shown, masks and all.
    changed = {name: value for name, value in given.items() if value != shown.get(name, UNSET)}
    after = msgspec.structs.replace(before, **changed)
    if set_extra or remove_extra:
        after = msgspec.structs.replace(
            after, extra=_edited_extra(after, set_extra or {}, remove_extra)
        )
    await store_shown(self, after, revision)


def _edited_extra(
    connection: ConnectionData, given: dict[str, Any], removed: Sequence[str]
) -> str | None:
    try:
        stored = msgspec.json.decode(connection.extra or "{}", type=dict[str, msgspec.Raw])
    except msgspec.DecodeError:
        raise InvalidInput(
            f"The extra of the connection {connection.conn_id!r} is not a JSON object, so it has "
            "no keys to change. Replace all of it."
        ) from None
    extra = {key: value for key, value in stored.items() if key not in removed} | given
    return msgspec.json.encode(extra).decode() if extra else None
