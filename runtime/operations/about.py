"""What an operation can be about. Each of these refuses one who lacks the role on that thing.

They are called only for a principal whose role for everything does not suffice.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from runtime.errors import NotAllowed, require_name, unknown_backfill, unknown_dag, unknown_schedule
from runtime.principal import Principal, Role, covers
from runtime.queries.asset_events import naming_dags
from runtime.queries.hidden import hidden_among
from runtime.stores.queries.consumed import repair_progress
from runtime.stores.queries.dags import all_dag_ids, find_dag
from runtime.stores.queries.reader import row_with
from runtime.stores.tables.events import BACKFILL
from runtime.stores.tables.schedules import SCHEDULE

if TYPE_CHECKING:
    from runtime.operations import Operations

Arguments = Mapping[str, Any]
About = Callable[["Operations", Role, Arguments], Awaitable[None]]


async def everything(operations: Operations, role: Role, arguments: Arguments) -> None:
    """The whole installation. No role in a project is enough."""
    operations._principal.require(role)


async def no_project(operations: Operations, role: Role, arguments: Arguments) -> None:
    """It shows and changes nothing that is any project's."""
    operations._principal.require_somewhere(role)


async def a_project(operations: Operations, role: Role, arguments: Arguments) -> None:
    """The project in the argument `project` or, if that is None, everything."""
    operations._principal.require(role, arguments["project"])


async def an_owner(operations: Operations, role: Role, arguments: Arguments) -> None:
    """What belongs to the argument `project`. Without that, the operation finds the owner."""
    if isinstance(project := arguments.get("project", ...), str | None):
        require_manager(operations._principal, project)
    else:
        operations._principal.require_somewhere("operator")


def require_manager(principal: Principal, project: str | None) -> None:
    """A project's operators manage its pools, variables and connections, and admins the shared."""
    principal.require("admin" if project is None else "operator", project)


async def a_dag(operations: Operations, role: Role, arguments: Arguments) -> None:
    """The DAG in the argument `dag_id`, or that of the `Run`. If that is None, everything."""
    if (dag := arguments["dag_id"]) is None:
        operations._principal.require(role)
    else:
        await require_on_dag(operations, role, dag.dag_id if hasattr(dag, "dag_id") else dag)


async def their_dags(operations: Operations, role: Role, arguments: Arguments) -> None:
    """Any number of DAGs: the operation keeps to them itself. A `dag_id` is checked here.

    It reads within `_scope`, and changes only what is within `_principal.scope(role)`.
    """
    operations._principal.require_somewhere(role)
    if arguments.get("dag_id") is not None:
        await a_dag(operations, role, arguments)


async def a_backfill(operations: Operations, role: Role, arguments: Arguments) -> None:
    """The DAG of the backfill in the argument `backfill_id`, or any of a repair's."""
    row = await row_with(operations.session.db, BACKFILL, id=arguments["backfill_id"])
    dag_ids = [row.dag_id] if row else []
    if row and row.is_repair:
        dag_ids = list((await repair_progress(operations.session.db, [row.id]))[row.id])
    if not any([await _is_seen(operations, role, dag_id) for dag_id in dag_ids]):
        raise unknown_backfill(arguments["backfill_id"])


async def a_schedule(operations: Operations, role: Role, arguments: Arguments) -> None:
    """The DAG of the stored schedule in the argument `schedule_id`."""
    name = require_name("schedule id", arguments["schedule_id"])
    row = await row_with(operations.session.db, SCHEDULE, id=name)
    if not (row and await _is_seen(operations, role, row.dag_id)):
        raise unknown_schedule(name)


async def an_asset(operations: Operations, role: Role, arguments: Arguments) -> None:
    """The asset in the argument `uri`: a DAG that produces it, or else all that name it."""
    principal, db, uri = operations._principal, operations.session.db, arguments["uri"]
    principal.require_somewhere(role)
    edges = await naming_dags(db, uri) if isinstance(uri, str) and uri.isprintable() else []
    barred = await hidden_among(db, principal.scope(role), (dag_id for dag_id, _ in edges))
    is_producer = any(kind == "outlet" and dag_id not in barred for dag_id, kind in edges)
    if not is_producer and (barred or not edges):
        raise NotAllowed(
            f"This needs the role {role} on a DAG that has {uri!r:.80} as an outlet, or on every "
            f"DAG that names it, and {principal.name!r} has neither. Give the URI as the DAG does."
        )


async def require_on_cascade(operations: Operations, dag_ids: Iterable[str]) -> None:
    """A cascade that stopped halfway would leave stale work that looks fresh, so none begins."""
    principal = operations._principal
    if await hidden_among(operations.session.db, principal.scope("operator"), dag_ids):
        raise NotAllowed(
            f"The cascade reaches a DAG on which {principal.name!r} lacks the role operator, so "
            "nothing was changed. Leave the cascade out, or ask someone who has it on them all."
        )


async def require_on_dag(operations: Operations, role: Role, dag_id: str) -> None:
    """A DAG that they may not see gives the same error as one that does not exist."""
    if covers(operations._principal.role, role):
        return
    if not await _is_seen(operations, role, require_name("DAG id", dag_id)):
        raise unknown_dag(dag_id, await all_dag_ids(operations.session.db, operations._scope))


async def _is_seen(operations: Operations, role: Role, dag_id: str) -> bool:
    """Raises if they see it and lack the role."""
    principal, dag = operations._principal, await find_dag(operations.session.db, dag_id)
    held = dag and principal.role_on(dag.project, dag.grants)
    if held and not covers(held, role):
        raise principal.refusal(role, held, f" on the DAG {dag_id!r}")
    return held is not None
