"""One version of a DAG, indexed so that an event costs only the edges that leave its task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

from runtime.core.zips import lengths_by_place
from runtime.sdk.spec import CombinedLength, DagSpec, FixedLength, Length, TaskSpec, XComLength
from runtime.sdk.workloads import Source

if TYPE_CHECKING:
    from runtime.sdk.partitions.keys import Keys

COMBINE: dict[str, Callable[[list[int]], int]] = {
    "product": prod,
    "sum": sum,
    "min": min,
    "max": max,
}


class IndexedTask:
    """A task's place in the graph, which all runs of its version share.

    A task depends on another through an edge, which its trigger rule judges, or as a prerequisite,
    which must end first whatever the rule says. Either holds index by index if both are in one
    mapped group, and for all instances otherwise.
    """

    __slots__ = (
        "dependents",
        "downstream",
        "guarded_by_setup",
        "is_leaf",
        "length",
        "mapped_keys",
        "prerequisites",
        "priority",
        "same_index_children",
        "same_index_dependents",
        "same_index_prerequisites",
        "same_index_upstreams",
        "sources",
        "spec",
        "task_id",
        "upstreams",
    )

    def __init__(self, spec: TaskSpec, length: Length | None) -> None:
        self.spec = spec
        self.task_id = spec.task_id
        self.downstream: list[IndexedTask] = []  # Those that wait for all of its instances.
        self.same_index_children: list[IndexedTask] = []  # Those that wait index by index.
        self.dependents: list[IndexedTask] = []  # Those of which it is a prerequisite, as a whole.
        self.guarded_by_setup: list[IndexedTask] = []  # Of those, the ones that it is a setup of.
        self.same_index_dependents: list[IndexedTask] = []
        self.same_index_prerequisites: list[IndexedTask] = []
        self.length = length  # The spec's, with the gaps that a `zip` keeps.
        self.sources = tuple(dict.fromkeys(_sources(spec.expand, length))) if length else ()
        self.mapped_keys: tuple[str, ...] = ()
        self.upstreams = self.same_index_upstreams = self.prerequisites = 0
        self.priority = spec.priority_weight
        self.is_leaf = False

    @property
    def children(self) -> list[IndexedTask]:
        return self.downstream + self.same_index_children

    def shares_indexes_with(self, other: IndexedTask) -> bool:
        group = self.spec.mapped_group
        return bool(group) and group == other.spec.mapped_group


class DagIndex:
    """Owns one version's tasks, by id and in topological order. It never changes once made."""

    def __init__(self, spec: DagSpec, version: int, source: Source) -> None:
        self.spec = spec
        self.version = version
        self.source = source
        lengths = lengths_by_place(spec.tasks) if source.semantics.zip_by_index else {}
        self.tasks = {
            task.task_id: IndexedTask(task, lengths.get(task.task_id, task.expand))
            for task in spec.tasks
        }
        for task in self.tasks.values():
            self._wire(task)
        self.roots = [
            task
            for task in self.tasks.values()
            if not task.spec.upstream or task.spec.trigger_rule == "always"
        ]
        covers = _decides_run if source.semantics.teardowns_hide_failures else _is_work
        for task in self.tasks.values():
            task.is_leaf = _decides_run(task) and not any(map(covers, task.children))
            if task.spec.is_teardown:
                self._hold_back(task)
        self._weigh()

    @cached_property
    def shape(self) -> int:
        """Equal, within a process, for versions whose tasks have the same ids and upstreams."""
        return hash(frozenset((task.task_id, task.upstream) for task in self.spec.tasks))

    @cached_property
    def keys(self) -> Keys | None:
        """The DAG's partitions, if it has any, as far as they are known without its code."""
        if self.spec.schedule.partitions is None:
            return None
        from runtime.sdk.partitions.keys import keys_of

        return keys_of(self.spec.schedule)

    def parents(self, task: IndexedTask) -> list[IndexedTask]:
        return [self.tasks[task_id] for task_id in task.spec.upstream]

    def _wire(self, task: IndexedTask) -> None:
        spec = task.spec
        for parent in self.parents(task):
            if task.shares_indexes_with(parent):
                parent.same_index_children.append(task)
                task.same_index_upstreams += 1
            else:
                parent.downstream.append(task)
                task.upstreams += 1
        for task_id in spec.setups if spec.trigger_rule != "always" else ():
            setup = self.tasks[task_id]
            _require(task, setup)
            if not task.shares_indexes_with(setup):
                setup.guarded_by_setup.append(task)
        for source in task.sources:
            feeder = self.tasks[source.task_id]
            feeder.dependents.append(task)
            task.prerequisites += 1
            if source.key not in feeder.mapped_keys:
                feeder.mapped_keys += (source.key,)

    def _hold_back(self, teardown: IndexedTask) -> None:
        """A teardown waits for all between its setups and itself, not only its parents."""
        direct = self.parents(teardown)
        below = closure((p for p in direct if p.spec.is_setup), lambda task: task.children)
        between = closure(
            below.intersection(direct), lambda task: below.intersection(self.parents(task))
        )
        for task in between.difference(direct):
            _require(teardown, task)

    def _weigh(self) -> None:
        tasks = list(self.tasks.values())
        rules = {task.spec.weight_rule for task in tasks}
        if "downstream" in rules:
            _add_weights(tasks[::-1], lambda task: task.children, "downstream")
        if "upstream" in rules:
            _add_weights(tasks, self.parents, "upstream")
        for task in tasks:  # In a mapped group, finish the indexes begun before beginning more.
            for child in task.same_index_children:
                is_no_lighter = child.spec.priority_weight >= task.spec.priority_weight
                if (
                    is_no_lighter
                    and child.spec.weight_rule == task.spec.weight_rule == "downstream"
                ):
                    child.priority = max(child.priority, task.priority + 1)


def length_of(length: Length, known: dict[str, dict[str, int]]) -> int:
    match length:
        case FixedLength():
            return length.length
        case XComLength():
            return known[length.task_id][length.key]
        case CombinedLength():
            return COMBINE[length.how]([length_of(part, known) for part in length.parts])


def closure(
    start: Iterable[IndexedTask], relatives: Callable[[IndexedTask], Iterable[IndexedTask]]
) -> set[IndexedTask]:
    """The given tasks and all that `relatives` leads to."""
    found = set(start)
    pending = list(found)
    while pending:
        fresh = set(relatives(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def _require(task: IndexedTask, prerequisite: IndexedTask) -> None:
    if task.shares_indexes_with(prerequisite):
        prerequisite.same_index_dependents.append(task)
        task.same_index_prerequisites.append(prerequisite)
    else:
        prerequisite.dependents.append(task)
        task.prerequisites += 1


def _sources(*lengths: Length | None) -> Iterator[XComLength]:
    for length in lengths:
        if isinstance(length, XComLength):
            yield length
        elif isinstance(length, CombinedLength):
            yield from _sources(*length.parts)


def _is_work(task: IndexedTask) -> bool:
    return not task.spec.is_teardown


def _decides_run(task: IndexedTask) -> bool:
    return _is_work(task) or task.spec.on_failure_fail_dagrun


def _add_weights(
    tasks: Sequence[IndexedTask], relatives: Callable[[IndexedTask], list[IndexedTask]], rule: str
) -> None:
    """Give each task with that rule the weights of all it reaches, each counted once.

    Tasks come after their relatives. What a task reaches is a set of bits, dropped after its last
    use. It is counted only where paths may meet, and built only if something above needs it.
    """
    related = {task: relatives(task) for task in tasks}
    tracked = closure((t for t in tasks if len(related[t]) > 1), related.__getitem__)
    uses = dict.fromkeys(tracked, 0)
    for task in tracked:
        for other in related[task]:
            uses[other] += 1
    totals: dict[IndexedTask, int] = {}
    reached: dict[IndexedTask, int] = {}
    by_weight: dict[int, int] = {}
    for position, task in enumerate(tasks):
        others, weight, bits = related[task], task.spec.priority_weight, 0
        if task in tracked:
            for other in others:
                uses[other] -= 1
                bits |= reached[other] if uses[other] else reached.pop(other)
            if uses[task]:
                reached[task] = bits | 1 << position
            if weight != 1:
                by_weight[weight] = by_weight.get(weight, 0) | 1 << position
        if len(others) > 1:
            extra = sum((w - 1) * (bits & having).bit_count() for w, having in by_weight.items())
            totals[task] = weight + bits.bit_count() + extra
        else:
            totals[task] = weight + (totals[others[0]] if others else 0)
        if task.spec.weight_rule == rule:
            task.priority = totals[task]
