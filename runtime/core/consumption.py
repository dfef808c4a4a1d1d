"""Records what a task instance consumed, in the commit that ends its wait."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import TYPE_CHECKING

import msgspec

from runtime.core.model import Instance, TaskInRun
from runtime.sdk import codec
from runtime.sdk.spec import TriggerSpec
from runtime.states import SKIPPED, SUCCESS
from runtime.stores.tables.consumed import CONSUMED, MARKER, OWED, PAST, WAIT, ConsumedRow
from runtime.stores.tables.runs import RunRow, TaskDetail
from runtime.triggers.host import Input

if TYPE_CHECKING:
    from runtime.core.core import Core

EXTERNAL = "runtime.triggers.external.ExternalTrigger"


class Consumption:
    """Owns how far each DAG's runs have been consumed. No later run can outdate anything."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self.latest: dict[str, float] = {}  # Logical dates, or -inf if runs were only named.

    def fired(self, instance: Instance, trigger: TriggerSpec, event: bytes) -> None:
        if trigger.classpath == EXTERNAL:
            self.record(instance, msgspec.convert(codec.readable(event)["inputs"], list[Input]))

    def record(self, instance: Instance, inputs: Iterable[Input], how: str = WAIT) -> None:
        for each in inputs:
            instance.ensure_detail().has_inputs = True
            self._core.changes.instances[instance.key] = instance
            self.put(*instance.key, how, each)

    def past_met(self, task: TaskInRun, previous: RunRow) -> None:
        task_id, accepts = task.indexed.task_id, (SUCCESS, SKIPPED)
        seen = Input(previous.dag_id, previous.run_id, task_id, previous.logical_date, accepts)
        self.forget_past(task)
        self.put(task.run.key, task_id, -1, PAST, seen)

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

    def put(self, run: int, task_id: str, index: int, how: str, seen: Input) -> None:
        dates = (date for date in (seen.date, seen.until) if date is not None)
        self.latest[seen.dag_id] = max([self.latest.get(seen.dag_id, -inf), *dates])
        row = ConsumedRow(
            run,
            task_id,
            index,
            how,
            seen.dag_id,
            seen.task_id,
            item_of(seen.run_id, seen.date, seen.until),
            seen.run_id,
            seen.date,
            seen.until,
            accepts=" ".join(seen.accepts),
        )
        self._core.changes.put(CONSUMED, row)


def item_of(run_id: str, date: float | None, until: float | None = None) -> str:
    return run_id if date is None else repr(date) if until is None else f"{date!r} {until!r}"
