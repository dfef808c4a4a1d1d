"""What the tasks that reach into other DAGs share: their links, their states and their wait."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.context import Context
from runtime.sdk.model.operator import BaseOperator, as_list
from runtime.sdk.protocol import GetRuns, GetTaskIds
from runtime.sdk.spec import LinkSpec
from runtime.sdk.states import DagRunState, TaskInstanceState
from runtime.sdk.support.checks import suggest
from runtime.triggers.external import Condition, ExternalTrigger, Need
from runtime.triggers.external_dates import Match
from runtime.triggers.host import RunStatus

CONDITION_KEY = "external_condition"
"""The XCom in which a task records what it waits for, if its links do not say."""

RUN_ID_KEY = "trigger_run_id"


class ExternalDependency(msgspec.Struct, frozen=True):
    """What a link's `detail` holds. `need` has no dates yet: `match` gives them for each run."""

    match: Match
    need: Need | None = None

    def at(self, date: float) -> Need:
        assert self.need is not None
        return replace(self.need, span=self.match.span(date))

    def detail(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain


def is_written_out(*names: object) -> bool:
    """Whether names are known now, and not only once a template or another task gives them."""
    return all(n is None or (isinstance(n, str) and "{{" not in n and "{%" not in n) for n in names)


def wait_links(kind: Any, dependency: ExternalDependency) -> list[LinkSpec]:
    """A link for each task that is waited for. Where their names are not known, for the DAG."""
    need = dependency.need
    if need is None or not need.dag_id or not is_written_out(need.dag_id, need.project):
        return []
    if not is_written_out(need.group_id, *need.task_ids):
        need = replace(need, task_ids=(), group_id=None)
        dependency = ExternalDependency(replace(dependency.match, is_computed=True))
    task_ids: tuple[str | None, ...] = need.task_ids or (None,)
    links = []
    for task_id in task_ids:
        alone = (
            replace(dependency, need=replace(need, task_ids=(task_id,))) if task_id else dependency
        )
        names = need.dag_id, task_id, need.group_id, need.project
        links.append(LinkSpec(kind, *names, alone.detail()))
    return links


def states_of(name: str, given: Iterable[str] | None, *, of_tasks: bool) -> tuple[str, ...]:
    """Airflow has no cancelled state: there, what is stopped has failed."""
    listed = [given] if isinstance(given, str) else [*(given or ())]
    states = ["none" if state is None else str(state).lower() for state in listed]
    known = [*TaskInstanceState, "none"] if of_tasks else [*DagRunState]
    choices = [*map(str, known), "cancelled"]
    for state in states:
        if state not in choices:
            remedy = suggest(state, choices, f" Use {', '.join(choices)}.")
            owner = "task" if of_tasks else "run"
            raise ArgumentError(f"{name} has {state!r}, which is no state of a {owner}.{remedy}")
    return tuple(dict.fromkeys([*states, "cancelled"] if "failed" in states else states))


def ids_of(*given: Any) -> tuple[Any, ...]:
    return tuple(each for part in given for each in as_list(part))


class AskedDags:
    """Other DAGs as a task sees them, off the loop. It knows nothing of their timetables."""

    def __init__(self, context: Context) -> None:
        self._ask = context.runtime.channel.ask_blocking

    async def runs(
        self,
        dag_id: str,
        *,
        since: float | None = None,
        until: float | None = None,
        run_id: str | None = None,
        task_ids: Sequence[str] = (),
    ) -> list[RunStatus]:
        return self._ask(GetRuns(dag_id, since, until, run_id, tuple(task_ids)))

    async def expected_runs(self, dag_id: str, since: float, until: float) -> list[float] | None:
        return None

    async def task_ids(self, dag_id: str, group_id: str | None = None) -> list[str] | None:
        found = self._ask(GetTaskIds(dag_id, group_id))
        return found[1] if found else None

    async def project(self, dag_id: str) -> str | None:
        found = self._ask(GetTaskIds(dag_id))
        return found[0] if found else None


def record(context: Context, condition: Condition) -> None:
    context.runtime.push(CONDITION_KEY, msgspec.to_builtins(condition))


def wait_for(operator: BaseOperator, condition: Condition) -> NoReturn:
    trigger = ExternalTrigger(msgspec.to_builtins(condition))
    operator.defer(trigger=trigger, method_name="execute_complete")
