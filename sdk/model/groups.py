"""Task groups: nested ids, shared defaults, edges between groups, and mapping a whole group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Never, Self

from runtime.sdk.exceptions import DagDefinitionError, TaskNotFound
from runtime.sdk.location import locate
from runtime.sdk.model import scope
from runtime.sdk.model.node import TaskNode
from runtime.sdk.model.wiring import Wirable
from runtime.sdk.support import ordering
from runtime.sdk.support.calling import parameters_of
from runtime.sdk.support.checks import check_id, check_names, no_effect, suggest

if TYPE_CHECKING:
    from runtime.sdk.model.dag import BaseDAG
    from runtime.sdk.model.mapping import Expansion
    from runtime.sdk.model.operator import BaseOperator

MAX_DEPTH = 100


class TaskGroup(Wirable):
    """Tasks and groups that belong together. An edge to a group is made when it is written, with
    the members that the group has at that time."""

    def __init__(
        self,
        group_id: str,
        group_display_name: str = "",
        prefix_group_id: bool = True,
        parent_group: TaskGroup | None = None,
        dag: BaseDAG | None = None,
        default_args: Mapping[str, Any] | None = None,
        tooltip: str = "",
        doc_md: str | None = None,
        ui_color: str | None = None,
        ui_fgcolor: str | None = None,
        add_suffix_on_collision: bool = False,
        **unknown: Never,
    ) -> None:
        check_names(f"Group {group_id!r}", unknown, parameters_of(TaskGroup).keywords)
        check_id("group", group_id)
        parent = scope.group_for(dag, parent_group)
        if parent is None:
            raise DagDefinitionError(
                f"Group {group_id!r} is in no DAG. Create it inside `with DAG(...)` or `@dag`."
            )
        if parent.depth >= MAX_DEPTH:
            raise DagDefinitionError(f"Group {group_id!r} is nested more than {MAX_DEPTH} deep.")
        if ui_color or ui_fgcolor:
            no_effect("ui_color and ui_fgcolor have no effect on a group.", parent.dag.semantics)
        name = parent.unused_name(group_id) if add_suffix_on_collision else group_id
        self._start(parent.dag, parent, parent.child_id(name))
        self.label = group_display_name or name
        self.group_display_name = group_display_name
        self.prefix_group_id = prefix_group_id
        self.default_args: dict[str, Any] = {**parent.default_args, **(default_args or {})}
        self.tooltip = tooltip
        self.doc_md = doc_md
        self.dag.claim_id(self.group_id)
        self.dag.task_group_dict[self.group_id] = parent.children[self.group_id] = self

    def _start(self, dag: BaseDAG, parent: TaskGroup | None, group_id: str) -> None:
        self.dag = dag
        self.parent_group = parent
        self.group_id = group_id
        self.location = locate()
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[str, BaseOperator | TaskGroup] = {}
        self.upstream_task_ids: set[str] = set()
        self.downstream_task_ids: set[str] = set()
        self.upstream_group_ids: set[str] = set()
        self.downstream_group_ids: set[str] = set()
        self.mapped_group: TaskGroup | None = parent.mapped_group if parent else None
        self.expansion: Expansion | None = parent.expansion if parent else None

    @classmethod
    def create_root(cls, dag: BaseDAG) -> Self:
        root = cls.__new__(cls)
        root._start(dag, None, "")
        root.label = root.group_display_name = root.tooltip = ""
        root.prefix_group_id, root.default_args, root.doc_md = False, {}, None
        return root

    def __repr__(self) -> str:
        return f"<TaskGroup {self.group_id}>"

    def __enter__(self) -> Self:
        scope.enter(self)
        return self

    def __exit__(self, *_: object) -> None:
        scope.leave()

    def __iter__(self) -> Iterator[BaseOperator]:
        """All its tasks, at any depth."""
        for child in self.children.values():
            if isinstance(child, TaskGroup):
                yield from child
            else:
                yield child

    iter_tasks = __iter__

    def get_child_by_label(self, label: str) -> BaseOperator | TaskGroup:
        child_id = self.child_id(label)
        if child_id not in self.children:
            raise TaskNotFound(f"{self!r} has no {child_id!r}.{suggest(child_id, self.children)}")
        return self.children[child_id]

    __getitem__ = get_child_by_label

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id

    @property
    def node_id(self) -> str:
        return self.group_id

    @property
    def is_root(self) -> bool:
        return self.parent_group is None

    def has_task(self, task: BaseOperator) -> bool:
        return any(member.task_id == task.task_id for member in self)

    def add(self, task: BaseOperator) -> BaseOperator:
        """For a task that was made outside any DAG."""
        if task.task_group not in (None, self):
            raise DagDefinitionError(
                f"Task {task.task_id!r} has its place already. Make it with task_group=."
            )
        self.dag.add_task(task, self)
        return task

    def child_id(self, label: str) -> str:
        return f"{self.group_id}.{label}" if self.prefix_group_id else label

    def unused_name(self, name: str) -> str:
        """The name itself or, if a child would collide under it, the next of `name__1`, ..."""
        if not self.dag.has_id(self.child_id(name)):
            return name
        stem, _, number = name.rpartition("__")
        stem = stem if stem and number.isdecimal() else name
        return f"{stem}__{self.dag.last_suffix.get(self.child_id(stem), 0) + 1}"

    def map_over(self, expansion: Expansion) -> None:
        """Make every task that joins from now on run once for each item."""
        self.refuse_nested_mapping(f"Group {self.group_id!r}")
        self.mapped_group, self.expansion = self, expansion

    def refuse_nested_mapping(self, what: str) -> None:
        if self.mapped_group is not None:
            raise DagDefinitionError(
                f"{what} cannot be expanded inside the mapped group "
                f"{self.mapped_group.group_id!r}: nested mapping is not supported. "
                "Flatten the items in a task, and expand over its result."
            )

    @property
    def roots(self) -> list[BaseOperator]:
        """The tasks with no upstream in the group."""
        tasks = {task.task_id: task for task in self}
        return [task for task in tasks.values() if tasks.keys().isdisjoint(task.upstream_task_ids)]

    @property
    def leaves(self) -> list[BaseOperator]:
        """The tasks that end the group's work. What follows a group does not wait for teardowns."""
        tasks = {task.task_id: task for task in self}
        ends = [t for t in tasks.values() if tasks.keys().isdisjoint(t.downstream_task_ids)]
        seen = {task.task_id for task in ends}
        for end in ends:
            for task in end.upstream_list if end.is_teardown else ():
                if task.task_id in seen or task.task_id not in tasks or task.is_setup:
                    continue
                below = (tasks[other] for other in task.downstream_task_ids if other in tasks)
                if task.is_teardown or all(other.is_teardown for other in below):
                    seen.add(task.task_id)
                    ends.append(task)
        return [task for task in ends if not task.is_teardown]

    def get_roots(self) -> list[BaseOperator]:
        return self.roots

    def get_leaves(self) -> list[BaseOperator]:
        return self.leaves

    def exits(self) -> list[BaseOperator]:
        """Its leaves. An empty group passes on what has been wired to it."""
        return self.leaves or [self.dag.task_dict[name] for name in self.upstream_task_ids]

    def note_upstream(self, other: BaseOperator | TaskGroup, exits: Sequence[TaskNode]) -> None:
        if self._is_group(other):
            self.upstream_group_ids.add(other.node_id)
        self.upstream_task_ids.update(task.task_id for task in exits)

    def note_downstream(self, other: BaseOperator | TaskGroup) -> None:
        ids = self.downstream_group_ids if self._is_group(other) else self.downstream_task_ids
        ids.add(other.node_id)

    def _is_group(self, other: BaseOperator | TaskGroup) -> bool:
        """Also makes sure that it is in this DAG, which an empty group's edges do not."""
        if not isinstance(other, TaskGroup):
            self.dag.add_task(other)
        elif other.dag is not self.dag:
            raise DagDefinitionError(f"{other!r} and {self!r} are in different DAGs.")
        return isinstance(other, TaskGroup)

    def topological_sort(self) -> list[BaseOperator | TaskGroup]:
        """The direct children, each after those that it depends on."""
        upstream: dict[str, set[str]] = {}
        members: dict[str, Mapping[str, object]] = {}
        groups = [self]
        for group in groups:
            for child_id, child in group.children.items():
                upstream[child_id] = child.upstream_task_ids
                if isinstance(child, TaskGroup):
                    groups.append(child)
                    members[child_id] = child.children
        for group in groups[1:]:
            upstream[group.group_id] = group.upstream_task_ids | group.upstream_group_ids
            # A group with members reaches its downstream tasks through their own edges.
            for task_id in () if group.children else group.downstream_task_ids & upstream.keys():
                upstream[task_id] = upstream[task_id] | {group.group_id}
        edges = ordering.project(list(self.children), upstream, members)
        positions = ordering.order(edges)
        if positions is None:
            # Groups may depend on each other both ways, as long as tasks do not.
            self.dag.check_cycle()
            positions = ordering.order_despite_cycles(edges)
        children = list(self.children.values())
        return [children[position] for position in positions]
