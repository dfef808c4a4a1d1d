"""Operations on variables and connections that take secrets in and never give them back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from runtime.commands.revisions import revision_of
from runtime.errors import InvalidInput, of_project, require_name
from runtime.operations.about import a_project, an_owner, no_project
from runtime.operations.base import PAGE, one_more, page_of, require_project
from runtime.operations.configuration import (
    require_shown,
    seen_owners,
    store_shown,
    stored_connection,
    stored_variable,
)
from runtime.operations.declaring import ADMIN, OPERATOR, operation
from runtime.queries.records import Page
from runtime.queries.shown_secrets import ConnectionView, VariableView, with_secrets_restored
from runtime.stores.table import Table
from runtime.stores.tables.secrets import CONNECTION, VARIABLE, SecretRow
from runtime.stores.vault import VariableData
from runtime.triggers.host import ConnectionData

if TYPE_CHECKING:
    from runtime.operations import Operations

Port = Annotated[int, Meta(ge=0, le=65535)]
S = TypeVar("S", VariableData, ConnectionData)
V = TypeVar("V", VariableView, ConnectionView)


@operation(role=OPERATOR, about=no_project)
async def list_masked_variables(
    self: Operations,
    limit: int = PAGE,
    after: str | None = None,
    search: str | None = None,
    project: str | None = None,
) -> Page[VariableView]:
    """Variables by key: one project's, or all. Secret values are masked, as are secrets in one."""
    views = await _views(
        self, VARIABLE, self.session.vault.list_variables, VariableView.of, project
    )
    return _page(views, limit, after, search)


@operation(role=OPERATOR, about=a_project)
async def get_masked_variable(
    self: Operations, key: str, project: str | None = None
) -> VariableView:
    """A shared variable or a project's, with its secrets masked."""
    place = require_name("variable", key), require_project(project)
    stamp = await self.session.vault.stamp(VARIABLE, *place)
    return VariableView.of(await stored_variable(self, *place), revision_of(stamp), project)


@operation(role=ADMIN, about=an_owner)
async def update_variable(
    self: Operations,
    key: str,
    value: str | UnsetType = UNSET,
    description: str | UnsetType | None = UNSET,
    is_secret: bool | None = None,
    revision: str | None = None,
    project: str | None = None,
) -> None:
    """Create or change a variable. A field that is left out stays. `is_secret` hides any value.

    In JSON, a secret that is sent back as the mask that it was shown as stays.
    """
    await require_shown(self, VARIABLE, key, project, revision)
    before = await self.session.vault.find_variable(key, project)
    if before is None and value is UNSET:
        raise InvalidInput(
            f"There is no variable {key!r}{of_project(project)} yet. Give its value."
        )
    before = before or VariableData(key, "")
    # A form sends back what it was shown.
    if description is UNSET or description == VariableView.of(before).description:
        description = before.description
    text = before.value if value is UNSET else with_secrets_restored(value, before)
    is_secret = before.is_secret if is_secret is None else is_secret
    await store_shown(self, VariableData(key, text, description, is_secret), project, revision)


@operation(role=OPERATOR, about=no_project)
async def list_masked_connections(
    self: Operations,
    limit: int = PAGE,
    after: str | None = None,
    search: str | None = None,
    project: str | None = None,
) -> Page[ConnectionView]:
    """Connections by id: one project's, or all. Without passwords and the values of extras."""
    stored = self.session.vault.list_connections
    views = await _views(self, CONNECTION, stored, ConnectionView.of, project)
    return _page(views, limit, after, search)


@operation(role=OPERATOR, about=a_project)
async def get_masked_connection(
    self: Operations, conn_id: str, project: str | None = None
) -> ConnectionView:
    """A shared connection or a project's, without its password and the values of its extra."""
    place = require_name("connection", conn_id), require_project(project)
    stamp = await self.session.vault.stamp(CONNECTION, *place)
    return ConnectionView.of(await stored_connection(self, *place), revision_of(stamp), project)


@operation(role=ADMIN, about=an_owner)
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
    project: str | None = None,
) -> None:
    """Create or change a connection. A field that is left out stays; null empties it.

    `extra` replaces the whole extra. `set_extra` and `remove_extra` leave its other keys alone.
    """
    await require_shown(self, CONNECTION, conn_id, project, revision)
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
    before = await self.session.vault.get_connection(conn_id, project) or ConnectionData(conn_id)
    shown = msgspec.structs.asdict(ConnectionView.of(before))
    # A form sends back what it was shown, masks and all.
    changed = {name: value for name, value in given.items() if value != shown.get(name, UNSET)}
    after = msgspec.structs.replace(before, **changed)
    if set_extra or remove_extra:
        after = msgspec.structs.replace(
            after, extra=_edited_extra(after, set_extra or {}, remove_extra)
        )
    await store_shown(self, after, project, revision)


async def _views(
    self: Operations,
    table: Table[SecretRow],
    stored: Callable[[str | None], Awaitable[list[S]]],
    view: Callable[[S, str, str | None], V],
    project: str | None,
) -> dict[tuple[str, str], Callable[[], V]]:
    """By name and project, what makes the view of each that is listed."""
    if require_project(project) is not None:
        self._principal.require(OPERATOR, project)
    views: dict[tuple[str, str], Callable[[], V]] = {}
    for owner in await seen_owners(self, table) if project is None else [project]:
        # First: a revision may be too old, not new.
        stamps = await self.session.vault.stamps(table, owner)
        for each in await stored(owner):
            name = each.key if isinstance(each, VariableData) else each.conn_id
            views[name, owner or ""] = partial(view, each, revision_of(stamps.get(name, 0)), owner)
    return views


def _page(
    views: Mapping[tuple[str, str], Callable[[], V]],
    limit: int,
    after: str | None,
    search: str | None,
) -> Page[V]:
    """`views` are by name and project. Only those that are looked at are masked."""
    name, _, project = (after or "").partition("\n")
    rest = ((place, views[place]()) for place in sorted(views) if place > (name, project))
    found = islice((each for each in rest if each[1].matches(search)), one_more(limit))
    return page_of(list(found), limit, lambda each: each[1], lambda each: _cursor(*each[0]))


def _cursor(name: str, project: str) -> str:
    return f"{name}\n{project}" if project else name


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
