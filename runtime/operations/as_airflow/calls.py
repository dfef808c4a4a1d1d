"""What `runtime airflow` may call, and how a task's `airflow` has the leader call it.

A task holds no database credentials. It names a function of this table and gives its arguments.
"""

from __future__ import annotations

import typing
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import msgpack

from runtime.commands import BackfillDate
from runtime.errors import InvalidInput, NotAllowed, NotFound
from runtime.operations import Operations
from runtime.operations.as_airflow import dags, runs, secrets
from runtime.operations.as_airflow.values import STATES_OF_RUNS, moment, our_states
from runtime.operations.declaring import ADMIN, OPERATOR, VIEWER, need_of, operation
from runtime.principal import covers
from runtime.queries.records import RunView, TaskView
from runtime.queries.search import Condition, Order

if TYPE_CHECKING:
    from runtime.operations.run import Run
    from runtime.sdk.protocol import CallOperation


@operation(role=VIEWER)
async def list_runs(
    operations: Operations, dag_id: str, states: list[str], since: str | None, until: str | None
) -> list[RunView]:
    """Latest first."""
    await operations.get_dag(dag_id)
    conditions = [Condition("dag_id", "in", [dag_id])]
    if states:
        conditions.append(Condition("state", "in", our_states(states, STATES_OF_RUNS)))
    if since:
        conditions.append(Condition("logical_date", ">=", moment(operations, "start date", since)))
    if until:
        conditions.append(Condition("logical_date", "<=", moment(operations, "end date", until)))
    latest = [Order("run_after", is_descending=True)]
    return (await operations.search_runs(conditions, latest, limit=runs.ALL)).items


@operation(role=VIEWER)
async def find_run(operations: Operations, dag_id: str, id_or_date: str) -> RunView | None:
    run = await _named(operations, dag_id, id_or_date)
    return run.details if run else None


@operation(role=VIEWER)
async def list_instances(
    operations: Operations, dag_id: str, id_or_date: str
) -> tuple[RunView, list[TaskView]]:
    run = await _required(operations, dag_id, id_or_date)
    return run.details, await run.tasks()


@operation(role=VIEWER)
async def get_instance(
    operations: Operations, dag_id: str, id_or_date: str, task_id: str, map_index: int
) -> TaskView:
    return await (await _required(operations, dag_id, id_or_date)).task(task_id, map_index)


async def _named(operations: Operations, dag_id: str, id_or_date: str) -> Run | None:
    date = None
    with suppress(InvalidInput):
        date = moment(operations, "logical date", id_or_date)
    return await runs.find(operations, dag_id, id_or_date, date)


async def _required(operations: Operations, dag_id: str, id_or_date: str) -> Run:
    if run := await _named(operations, dag_id, id_or_date):
        return run
    raise NotFound(f"DAG {dag_id!r} has no run with the id or logical date {id_or_date!r}.")


@operation(role=OPERATOR)
async def backfill(
    operations: Operations,
    dag_id: str,
    since: str,
    until: str,
    *,
    conf: dict[str, Any] | None,
    redo: Literal["none", "failed", "all"],
    reverse: bool,
    max_active_runs: int | None,
    dry_run: bool,
) -> list[BackfillDate]:
    """By default as many runs at once as the DAG allows."""
    first, last = moment(operations, "start date", since), moment(operations, "end date", until)
    span = (since, until) if await runs.has_dated_partitions(operations, dag_id) else (first, last)
    most = max_active_runs or (await operations.get_spec(dag_id)).max_active_runs or 16
    options: dict[str, Any] = {"conf": conf, "redo": redo, "reverse": reverse, "dry_run": dry_run}
    return (await operations.backfill(dag_id, *span, max_active_runs=most, **options)).dates


@operation(role=ADMIN)
async def clean(
    operations: Operations, before: str, tables: list[str] | None, dry_run: bool
) -> dict[str, int]:
    return await operations.clean(before, tables=tables, dry_run=dry_run)


_FUNCTIONS: tuple[Callable[..., Awaitable[Any]], ...] = (
    *(dags.describe, dags.describe_all, dags.tasks, dags.next_runs, runs.trigger, runs.clear),
    *(list_runs, find_run, list_instances, get_instance, backfill),
    *(secrets.variable_keys, secrets.variables, secrets.store),
    *(secrets.connection_types, secrets.connections, secrets.delete_connection),
    *(Operations.airflow_version, Operations.leader, Operations.list_load_errors),
    *(Operations.pause, Operations.unpause, Operations.delete_dag),
    *(Operations.every_pool, Operations.set_pools, Operations.delete_pool),
    clean,
)


def name_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


OFFERED = {name_of(function): function for function in _FUNCTIONS}


@cache
def types_of(function: Callable[..., Any]) -> dict[str, Any]:
    return typing.get_type_hints(function, localns={"Operations": Operations})


async def answer(operations: Operations, actor: str, ask: CallOperation) -> bytes:
    """In the leader, for a task. It has the role that the `task_role` setting names."""
    if (function := OFFERED.get(name := ask.name)) is None:
        raise NotFound(f"A task cannot call {name!r:.80}. Upgrade workers with the schedulers.")
    needed, granted = need_of(function).role or VIEWER, operations.settings.task_role
    if not covers(granted, needed):
        raise NotAllowed(
            f"This needs the role {needed}, and tasks have {granted}. Run it outside a task, or "
            f"set the task_role setting to {needed}."
        )
    types = types_of(function)
    try:
        given = msgpack.decode(ask.arguments, type=dict[str, msgspec.Raw])
        typed = {key: msgpack.decode(value, type=types[key]) for key, value in given.items()}
    except (msgspec.DecodeError, KeyError) as error:
        raise InvalidInput(f"An argument of {name} is not usable: {error}.") from None
    if "task_project" in types:
        typed["task_project"] = ask.project
    await operations.session.vault.mask_readable()  # The answer may be printed to the task's log.
    return msgpack.encode(await function(operations.acting_as(actor), **typed))
