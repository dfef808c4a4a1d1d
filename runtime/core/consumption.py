"""Records what a task instance consumed, in the commit that ends its wait."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING

import msgspec

from runtime.core.model import Instance, InstanceKey, LiveDag, TaskInRun
from runtime.sdk import codec
from runtime.sdk.protocol import SeenPartition
from runtime.sdk.spec import TriggerSpec
from runtime.sdk.steps import Step
from runtime.sdk.support.uris import normal_uri
from runtime.states import SKIPPED, SUCCESS
from runtime.stores.tables.consumed import CALL, CONSUMED, MARKER, OWED, PAST, WAIT, ConsumedRow
from runtime.stores.tables.runs import RunRow, TaskDetail
from runtime.triggers.host import Input

if TYPE_CHECKING:
    from runtime.core.core import Core

EXTERNAL = "runtime.triggers.external.ExternalTrigger"

Task = tuple[str, str]
"""The ids of a DAG and of its task."""


class Consumption:
    """Owns what decides whether a commit must look at the store for what was consumed.

    A run that is later than all that were consumed of its DAG can outdate nothing.
    """

    def __init__(self, core: Core) -> None:
        self._core = core
        self.latest: dict[str, float] = {}  # Logical dates, or -inf if runs were only named.
        self.has_partitions = False  # Some DAG is scheduled on them, or has consumed one.
        self.automatic: set[str] = set()  # The DAGs that repair themselves.
        self.markers: dict[Task, list[Task]] = {}  # By the task that they mark.
        self._marked_by: dict[str, list[Task]] = {}

    def recover(self, latest: dict[str, float], *, has_partitions: bool) -> None:
        """Call it once the stored DAGs are in the core."""
        self.latest = latest
        self.has_partitions = has_partitions or any(
            dag.row.partitions == "assets" for dag in self._core.dags.values()
        )

    def refresh(self, dag: LiveDag) -> None:
        """Take up what a DAG's newest version asks for."""
        assert dag.dag_index
        spec, dag_id = dag.dag_index.spec, dag.row.dag_id
        self.automatic.discard(dag_id)
        self.has_partitions |= dag.row.partitions == "assets"
        if spec.auto_repair:
            self.automatic.add(dag_id)
            self._core.changes.dags[dag_id] = dag  # Its commit has the DAG looked at.
        for marked in self._marked_by.pop(dag_id, ()):
            self.markers[marked] = [each for each in self.markers[marked] if each[0] != dag_id]
        for task in spec.tasks:
            for link in task.links:
                if link.kind == "marker" and not link.detail.get("match", {}).get("is_computed"):
                    marked = link.dag_id, link.task_id or ""
                    self.markers.setdefault(marked, []).append((dag_id, task.task_id))
                    self._marked_by.setdefault(dag_id, []).append(marked)

    def fired(self, instance: Instance, trigger: TriggerSpec, event: bytes) -> None:
        if trigger.classpath == EXTERNAL:
            self.record(instance, msgspec.convert(codec.readable(event)["inputs"], list[Input]))

    def record(self, instance: Instance, inputs: Iterable[Input]) -> None:
        for each in inputs:
            self._store(instance, self.row_of(instance.key, WAIT, each))

    def record_partitions(self, instance: Instance, partitions: Iterable[SeenPartition]) -> None:
        for seen in partitions:
            self.has_partitions = True
            row = partition_row(instance.key, WAIT, seen)
            self._store(instance, row)
            self._core.changes.sensed.append((row, seen))

    def _store(self, instance: Instance, row: ConsumedRow) -> None:
        instance.ensure_detail().has_inputs = True
        self._core.changes.instances[instance.key] = instance
        self._core.changes.put(CONSUMED, row)

    def record_call(self, instance: Instance, step: Step) -> None:
        accepts = () if step.error else (SUCCESS,)
        row = self.row_of(
            instance.key, CALL, Input(step.name, step.target or "", "", None, accepts)
        )
        row.item = step.key  # So the child of a later try takes the place of one that failed.
        self._core.changes.put(CONSUMED, row)

    def forget_calls(self, key: InstanceKey, **which: str) -> None:
        place = {"run": key[0], "task_id": key[1], "map_index": key[2]}
        self._core.changes.batch.delete(CONSUMED, **place, how=CALL, **which)

    def past_met(self, task: TaskInRun, previous: RunRow) -> None:
        task_id, accepts = task.indexed.task_id, (SUCCESS, SKIPPED)
        seen = Input(previous.dag_id, previous.run_id, task_id, previous.logical_date, accepts)
        self.forget_past(task)
        self._core.changes.put(CONSUMED, self.row_of((task.run.key, task_id, -1), PAST, seen))

    def forget_past(self, task: TaskInRun) -> None:
        place = {"run": task.run.key, "task_id": task.indexed.task_id}
        self._core.changes.batch.delete(CONSUMED, **place, how=PAST)

    def forget(self, instance: Instance, detail: TaskDetail) -> None:
        """It begins again, and will consume anew."""
        run, task_id, index = instance.key
        for how in (WAIT, MARKER):
            self._core.changes.batch.delete(
                CONSUMED, run=run, task_id=task_id, map_index=index, how=how
            )
        detail.has_inputs = False

    def repaired(self, run: int) -> None:
        self._core.changes.batch.delete(CONSUMED, run=run, how=OWED)

    def row_of(self, key: InstanceKey, how: str, seen: Input) -> ConsumedRow:
        """The row to store. From now on, its input is watched."""
        dates = (date for date in (seen.date, seen.until) if date is not None)
        self.latest[seen.dag_id] = max([self.latest.get(seen.dag_id, -inf), *dates])
        return ConsumedRow(
            *key,
            how,
            seen.dag_id,
            seen.task_id,
            item_of(seen.run_id, seen.date, seen.until),
            seen.run_id,
            seen.date,
            seen.until,
            accepts=" ".join(seen.accepts),
        )


def partition_row(consumer: InstanceKey, how: str, seen: SeenPartition) -> ConsumedRow:
    uri, maker = normal_uri(seen.uri), (seen.dag_id, seen.task_id)
    item = f"{uri}\n{seen.key}"
    return ConsumedRow(*consumer, how, *maker, item, seen.run_id, uri=uri, partition_key=seen.key)


def item_of(run_id: str, date: float | None, until: float | None = None) -> str:
    return run_id if date is None else repr(date) if until is None else f"{date!r} {until!r}"
