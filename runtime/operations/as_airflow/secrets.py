"""Variables and connections as the `airflow` command has them, which knows of no projects.

Inside a task, the leader gives `task_project`. These then read and set what the task itself would.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from runtime.operations import Operations
from runtime.operations.declaring import ADMIN, OPERATOR, operation
from runtime.stores.tables.secrets import CONNECTION, VARIABLE
from runtime.stores.vault import VariableData
from runtime.triggers.host import ConnectionData


@operation(role=OPERATOR)
async def variable_keys(operations: Operations, task_project: str | None = None) -> list[str]:
    return sorted(each.key for each in await operations.session.vault.variables_for(task_project))


@operation(role=OPERATOR)
async def connection_types(
    operations: Operations, task_project: str | None = None
) -> dict[str, str | None]:
    found = await operations.session.vault.connections_for(task_project)
    return dict(sorted((each.conn_id, each.conn_type) for each in found))


@operation(role=ADMIN)
async def variables(operations: Operations, task_project: str | None = None) -> list[VariableData]:
    return await operations.session.vault.variables_for(task_project)


@operation(role=ADMIN)
async def connections(
    operations: Operations, task_project: str | None = None
) -> list[ConnectionData]:
    return await operations.session.vault.connections_for(task_project)


@operation(role=ADMIN)
async def store(
    operations: Operations,
    variables: Sequence[VariableData] = (),
    connections: Sequence[ConnectionData] = (),
    task_project: str | None = None,
) -> None:
    vault = operations.session.vault
    homes: dict[str | None, tuple[list[VariableData], list[ConnectionData]]]
    homes = defaultdict(lambda: ([], []))
    for variable in variables:
        homes[await vault.home_of(VARIABLE, variable.key, task_project)][0].append(variable)
    for each in connections:
        homes[await vault.home_of(CONNECTION, each.conn_id, task_project)][1].append(each)
    for home, new in homes.items():
        await operations.store_secrets(variables=new[0], connections=new[1], project=home)


@operation(role=ADMIN)
async def delete_connection(
    operations: Operations, conn_id: str, task_project: str | None = None
) -> None:
    home = await operations.session.vault.home_of(CONNECTION, conn_id, task_project)
    await operations.delete_connection(conn_id, project=home)
