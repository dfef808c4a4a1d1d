"""Operations on pools. A name is one pool, which is shared or belongs to a project."""

from __future__ import annotations

import re
from math import inf
from typing import TYPE_CHECKING, Any

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict, astuple, replace

from runtime.commands import SetPool, SetPools
from runtime.commands.revisions import require_revision, revision_of
from runtime.errors import Conflict, InvalidInput, NotFound, require_name
from runtime.operations.about import an_owner, no_project, require_manager
from runtime.operations.base import require_count, require_project
from runtime.operations.declaring import ADMIN, VIEWER, operation
from runtime.principal import covers
from runtime.queries.records import PoolView
from runtime.stores.queries.reader import row_with, rows_with
from runtime.stores.tables.dags import POOL, PoolRow

if TYPE_CHECKING:
    from runtime.operations import Operations

CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


@operation(role=ADMIN, about=an_owner)
async def set_pool(
    self: Operations,
    name: str,
    slots: int,
    *,
    include_deferred: bool = False,
    rate: int | None = None,
    per: float = 1.0,
    description: str | None = None,
    project: str | UnsetType | None = UNSET,
    revision: str | None = None,
) -> None:
    """Create or change a pool. -1 slots is no limit; `rate` bounds starts in `per` seconds.

    With a `project` it is only for that one's tasks, and with null for all. Left out, that stays.
    """
    pool = PoolRow(name, slots, include_deferred, rate, per, description)
    await self._submit(await _checked(self, pool, project, revision))


@operation(role=ADMIN, about=an_owner)
async def set_pools(self: Operations, pools: list[PoolView]) -> None:
    """Create or replace several pools, all or none."""
    changes = [await _checked(self, PoolRow(*astuple(each)), each.project) for each in pools]
    if changes:
        await self._submit(SetPools(changes))


@operation(role=ADMIN, about=an_owner)
async def update_pool(self: Operations, /, name: str, slots: int, **changes: Any) -> None:
    """As `set_pool`, but what is None or left out stays as it is.

    A `rate` of 0 is no limit, and a `project` of "" is none.
    """
    fields = next((asdict(pool) for pool in await self.list_pools() if pool.name == name), {})
    fields |= {key: value for key, value in changes.items() if value is not None}
    fields |= {key: fields.get(key) or None for key in ("rate", "project")}
    fields |= {"name": name, "slots": slots}
    await self.set_pool(**fields)


@operation(role=ADMIN, about=an_owner)
async def delete_pool(self: Operations, name: str, *, revision: str | None = None) -> None:
    """Delete a pool. Tasks that name it wait until it is made again."""
    stored = await row_with(self.session.db, POOL, name=require_name("pool", name))
    if not (self._scope.is_everything or (stored and _is_seen(self, stored))):
        raise NotFound(f"There is no pool {name!r}. See `runtime pools list`.")
    require_manager(self._principal, stored.project if stored else None)
    await self._submit(_change(self, name, stored, None, revision))


@operation(role=VIEWER, about=no_project)
async def list_pools(self: Operations) -> list[PoolView]:
    rows = await rows_with(self.session.db, POOL, "name")
    return [PoolView(*astuple(row)) for row in rows if _is_seen(self, row)]


def _is_seen(self: Operations, pool: PoolRow) -> bool:
    return pool.project is None or self._scope.has_project(pool.project)


async def _checked(
    self: Operations, pool: PoolRow, project: str | UnsetType | None, revision: str | None = None
) -> SetPool:
    from runtime.core.placement import DEFAULT_POOL

    name = require_name("pool", pool.name)
    require_count("slots", pool.slots, least=-1)
    if pool.rate is not None:
        require_count("rate", pool.rate)
    if not 0 < pool.per < inf:
        raise InvalidInput(f"per is {pool.per!r}. Give a number of seconds above zero.")
    if pool.description is not None and CONTROL.search(pool.description):
        raise InvalidInput(f"The description of {name!r} has control characters. Remove them.")
    stored = await row_with(self.session.db, POOL, name=name)
    seen = stored if stored and _is_seen(self, stored) else None
    owner = (seen.project if seen else None) if project is UNSET else require_project(project)
    if owner and name == DEFAULT_POOL:
        raise InvalidInput(f"{name} takes every task that names no pool, so it has no project.")
    require_manager(self._principal, owner)
    if stored and not seen:
        raise Conflict(f"The name {name!r} is taken by another project's pool. Choose another.")
    return _change(self, name, stored, replace(pool, project=owner), revision)


def _change(
    self: Operations, name: str, stored: PoolRow | None, new: PoolRow | None, revision: str | None
) -> SetPool:
    if not covers(self._principal.role, ADMIN):
        if stored:
            require_manager(self._principal, stored.project)
        # The leader refuses it if the pool has gone to someone else since this check.
        require_revision(revision, revision := revision_of(stored), f"The pool {name!r}")
    return SetPool(name, new, revision)
