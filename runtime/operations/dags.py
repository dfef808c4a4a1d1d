"""Operations on DAGs: list, inspect, pause and delete."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from runtime.commands import DeleteDag, SetPaused
from runtime.errors import Conflict, InvalidInput, NotFound, require_name
from runtime.operations.about import a_dag, require_on_dag, their_dags
from runtime.operations.base import LONGEST_PAGE, PAGE, one_more, page_of
from runtime.operations.declaring import ADMIN, OPERATOR, VIEWER, operation
from runtime.principal import Role, covers
from runtime.queries import listings
from runtime.queries.hidden import hidden_among
from runtime.queries.load_errors import load_errors
from runtime.queries.records import DagView, LoadErrorView, Page
from runtime.sdk.spec import DagSpec
from runtime.stores.queries.dags import all_dag_ids

if TYPE_CHECKING:
    from runtime.operations import Operations

WILDCARDS = frozenset("*?[")


@operation(role=VIEWER, about=their_dags)
async def list_dags(
    self: Operations,
    *,
    search: str | None = None,
    tag: str | None = None,
    project: str | None = None,
    paused: bool | None = None,
    retired: bool | None = False,
    limit: int = PAGE,
    after: str | None = None,
) -> Page[DagView]:
    """DAGs in order of id. `retired=None` includes those whose file is gone."""
    rows = await listings.dags(
        self.session.db,
        self._scope,
        one_more(limit),
        after,
        search=search,
        tag=tag,
        project=project,
        paused=paused,
        retired=retired,
    )
    return page_of(rows, limit, DagView.of, lambda row: row.dag_id)


@operation(role=VIEWER, about=a_dag)
async def get_dag(self: Operations, dag_id: str) -> DagView:
    """One DAG."""
    return DagView.of(await self.session.dag(dag_id))


@operation(role=VIEWER, about=their_dags)
async def dag_roles(self: Operations) -> dict[str, Role]:
    """The DAGs that the principal may change beyond their role for everything, with the role."""
    principal, roles = self._principal, dict[str, Role]()
    for role in OPERATOR, ADMIN:
        if (principal.projects or principal.groups) and not covers(principal.role, role):
            roles |= dict.fromkeys(await all_dag_ids(self.session.db, principal.scope(role)), role)
    return roles


@operation(role=VIEWER, about=a_dag)
async def get_spec(self: Operations, dag_id: str, version: int | None = None) -> DagSpec:
    """The DAG's tasks, groups and settings as plain data; by default its newest version."""
    return await self.session.spec(dag_id, version)


@operation(role=VIEWER, about=their_dags)
async def list_load_errors(self: Operations, *, dag_id: str | None = None) -> list[LoadErrorView]:
    """The files that do not load or, with `dag_id`, that DAG's file if it does not."""
    file = None if dag_id is None else (await self.session.dag(dag_id)).file
    return await load_errors(self.session.db, self._scope, file)


@operation(role=OPERATOR, about=their_dags)
async def pause(
    self: Operations, pattern: str | None = None, *, tag: str | None = None, dry_run: bool = False
) -> list[str]:
    """Stop new scheduled runs. Runs under way finish, and manual triggers still run.

    Give a DAG's id or a pattern such as `sales_*`, a tag, or both. Return the DAGs that it pauses.
    """
    return await _set_paused(self, pattern, tag, paused=True, dry_run=dry_run)


@operation(role=OPERATOR, about=their_dags)
async def unpause(
    self: Operations, pattern: str | None = None, *, tag: str | None = None, dry_run: bool = False
) -> list[str]:
    """Let schedules start runs again. It chooses and returns DAGs as `pause` does."""
    return await _set_paused(self, pattern, tag, paused=False, dry_run=dry_run)


async def every_dag(self: Operations, **filters: Any) -> list[DagView]:
    """All the pages of `list_dags`."""
    page = await self.list_dags(**filters, limit=LONGEST_PAGE)
    found = page.items
    while page.next:
        page = await self.list_dags(**filters, limit=LONGEST_PAGE, after=page.next)
        found += page.items
    return found


async def operated(self: Operations, dags: list[DagView]) -> list[DagView]:
    """Those on which the principal is an operator."""
    scope = self._principal.scope(OPERATOR)
    barred = await hidden_among(self.session.db, scope, (dag.dag_id for dag in dags))
    return [dag for dag in dags if dag.dag_id not in barred]


async def _set_paused(
    self: Operations, pattern: str | None, tag: str | None, *, paused: bool, dry_run: bool
) -> list[str]:
    dags = await _chosen(self, pattern, tag)
    changing = [dag.dag_id for dag in dags if dag.paused != paused]
    # One DAG is always told, as the leader may hold a change that is not committed yet.
    told = [] if dry_run else [dags[0].dag_id] if len(dags) == 1 else changing
    for dag_id in told:
        await self._submit(SetPaused(dag_id, paused))
    return changing


async def _chosen(self: Operations, pattern: str | None, tag: str | None) -> list[DagView]:
    if pattern is None and not tag:
        raise InvalidInput("Say which DAGs: give an id, a pattern such as 'sales_*', or a tag.")
    glob = "*" if pattern is None else require_name("DAG id", pattern)
    if tag is None and not WILDCARDS.intersection(glob):
        await require_on_dag(self, OPERATOR, glob)
        return [await self.get_dag(glob)]
    tagged = await every_dag(self, tag=tag if tag is None else require_name("tag", tag))
    # The listing finds a tag in any case.
    dags = [dag for dag in tagged if fnmatchcase(dag.dag_id, glob) and tag in (None, *dag.tags)]
    dags = await operated(self, dags)
    if not dags:
        having = f" and has the tag {tag!r}" if tag else ""
        raise NotFound(f"No DAG matches {glob!r}{having}. See `runtime dags list`.")
    return dags


@operation(role=ADMIN, about=a_dag)
async def delete_dag(self: Operations, dag_id: str, *, force: bool = False) -> None:
    """Delete a DAG with its history, but for its lineage.

    Refused while it has a run under way and, without `force`, while other DAGs depend on it.
    """
    from runtime.lineage.edges import name_of
    from runtime.lineage.problems import listed
    from runtime.lineage.staleness import built_on_stale
    from runtime.stores.care import delete_dag_history
    from runtime.stores.queries.lineage import dependents

    await self.session.dag(dag_id)
    if not force and (tasks := await dependents(self.session.db, dag_id)):
        hidden = await hidden_among(self.session.db, self._scope, (task[0] for task in tasks))
        names = [name_of(task) for task in tasks if task[0] not in hidden]
        names += ["another project"] if hidden else []
        raise Conflict(
            f"DAG {dag_id!r} is needed by {listed(names)}. Remove those "
            "dependencies first, or delete it with force."
        )
    await self._submit(DeleteDag(dag_id))
    await delete_dag_history(self.session.db, dag_id, await built_on_stale(self.session.db))
    await self._submit(DeleteDag(dag_id, is_emptied=True))
    await self.session.values.sweep(self.session.db)
