"""A task as a node of its DAG: edges, relatives, and the roles of setup and teardown."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, cast

from runtime.sdk.exceptions import ArgumentError, DagDefinitionError
from runtime.sdk.model.wiring import Wirable, Wirables, connect, nodes_of
from runtime.sdk.states import TriggerRule

if TYPE_CHECKING:
    from runtime.sdk.model.dag import BaseDAG
    from runtime.sdk.model.groups import TaskGroup
    from runtime.sdk.model.mapping import Expansion
    from runtime.sdk.model.operator import BaseOperator

_innermost: ContextVar[WorkScope | None] = ContextVar("work_scope", default=None)


class TaskNode(Wirable):
    """The part of `BaseOperator` that knows its place in the graph."""

    task_id: str
    task_display_name: str | None
    trigger_rule: TriggerRule
    upstream_task_ids: set[str]
    downstream_task_ids: set[str]
    task_group: TaskGroup | None = None
    expansion: Expansion | None = None
    """What the task is mapped over, by itself or through its group."""

    is_setup = False
    is_teardown = False
    on_failure_fail_dagrun = False

    @property
    def dag(self) -> BaseDAG:
        if self.task_group is None:
            raise DagDefinitionError(
                f"Task {self.task_id!r} is in no DAG. Create it inside `with DAG(...)` or `@dag`."
            )
        return self.task_group.dag

    @dag.setter
    def dag(self, dag: BaseDAG) -> None:
        dag.add_task(cast("BaseOperator", self))

    def has_dag(self) -> bool:
        return self.task_group is not None

    def get_dag(self) -> BaseDAG | None:
        return self.dag if self.has_dag() else None

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id if self.has_dag() else "adhoc"

    @property
    def node_id(self) -> str:
        return self.task_id

    @cached_property  # Unlike a property, it leaves the name free for a subclass's own use.
    def label(self) -> str:
        """Its name within its group."""
        prefix = self.task_group.child_id("") if self.task_group else ""
        name = self.task_display_name
        return name if name and name != self.task_id else self.task_id.removeprefix(prefix)

    @property
    def is_mapped(self) -> bool:
        return self.expansion is not None

    @property
    def roots(self) -> Sequence[TaskNode]:
        return [self]

    leaves = roots

    def exits(self) -> Sequence[TaskNode]:
        return [self]

    def precede(self, other: TaskNode) -> None:
        """Make one edge. A task that is in no DAG yet joins the other's."""
        if self.task_group is None:
            self.dag = other.dag
        elif other.task_group is not self.task_group:
            other.dag = self.dag
        self.downstream_task_ids.add(other.task_id)
        other.upstream_task_ids.add(self.task_id)

    def get_direct_relative_ids(self, upstream: bool = False) -> set[str]:
        return self.upstream_task_ids if upstream else self.downstream_task_ids

    def get_direct_relatives(self, upstream: bool = False) -> list[BaseOperator]:
        return self._tasks(self.get_direct_relative_ids(upstream))

    def get_flat_relative_ids(self, *, upstream: bool = False) -> set[str]:
        """The ids of all tasks below this one or, with `upstream`, above it."""
        return self.dag.reachable(self.get_direct_relative_ids(upstream), upstream=upstream)

    def get_flat_relatives(self, upstream: bool = False) -> list[BaseOperator]:
        return self._tasks(self.get_flat_relative_ids(upstream=upstream))

    @property
    def upstream_list(self) -> list[BaseOperator]:
        return self._tasks(self.upstream_task_ids)

    @property
    def downstream_list(self) -> list[BaseOperator]:
        return self._tasks(self.downstream_task_ids)

    def _tasks(self, task_ids: set[str]) -> list[BaseOperator]:
        return [self.dag.task_dict[task_id] for task_id in sorted(task_ids)]

    def as_setup(self) -> Self:
        self.is_setup = True
        return self

    def as_teardown(
        self, *, setups: Wirables | None = None, on_failure_fail_dagrun: bool | None = None
    ) -> Self:
        """Run once the work above has ended, however it ended, if one of `setups` succeeded."""
        self.is_teardown = True
        self.trigger_rule = TriggerRule.ALL_DONE_SETUP_SUCCESS
        if on_failure_fail_dagrun is not None:
            self.on_failure_fail_dagrun = on_failure_fail_dagrun
        for setup in tasks_of(setups or ()):
            connect(setup.as_setup(), self)
        return self

    def __enter__(self) -> WorkScope:
        """Put the tasks that are made inside the block between this setup and its teardown."""
        if not (self.is_setup or self.is_teardown):
            raise DagDefinitionError(f"`with` needs a setup or a teardown, not {self.task_id!r}.")
        self._work_scope = WorkScope(self)
        return self._work_scope

    def __exit__(self, *_: Any) -> None:
        vars(self).pop("_work_scope").close()


class WorkScope:
    """The tasks made inside `with setup_or_teardown:`, and the ends of the blocks nested in it."""

    def __init__(self, task: TaskNode) -> None:
        self._task = task
        self._tasks_before = len(task.dag.task_dict)
        self._work: list[TaskNode] = []
        self._outer = _innermost.get()
        _innermost.set(self)

    def add_task(self, task: Wirables) -> None:
        """Include a task that was made before the block."""
        self._work += tasks_of(task)

    def close(self) -> None:
        _innermost.set(self._outer)
        task, tasks = self._task, self._task.dag.task_dict
        setups = [task] if task.is_setup else [t for t in task.upstream_list if t.is_setup]
        ends = [task] if task.is_teardown else [t for t in task.downstream_list if t.is_teardown]
        made = islice(reversed(tasks.values()), len(tasks) - self._tasks_before)
        own = {each.task_id for each in (*setups, *ends)}
        work = [member for member in (*self._work, *made) if member.task_id not in own]
        ids = {member.task_id for member in work}
        connect(setups, [member for member in work if ids.isdisjoint(member.upstream_task_ids)])
        connect([member for member in work if ids.isdisjoint(member.downstream_task_ids)], ends)
        if self._outer and self._outer._task.dag is task.dag:
            self._outer._work += [*setups, *work, *ends]


def tasks_of(value: Wirables) -> list[TaskNode]:
    tasks = []
    for node in nodes_of(value):
        if not isinstance(node, TaskNode):
            raise ArgumentError(f"Only a task can have a role in setup and teardown, not {node!r}.")
        tasks.append(node)
    return tasks
