"""`SubDagOperator`: its DAG is deployed as one of its own, and runs as a child run."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping
from datetime import timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any

from runtime import sdk
from runtime.airflow.orm.rows import RunMethods, StoredRun, clear_task_instances
from runtime.airflow.states import State
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.scope import register
from runtime.sdk.operators.branch import SkipMixin

if TYPE_CHECKING:
    from runtime.airflow.dag import DAG


class SkippedStatePropagationOptions(Enum):
    """Which of a SubDAG's last tasks must be skipped for those below its operator to be."""

    ALL_LEAVES = "all_leaves"
    ANY_LEAF = "any_leaf"


class SubDagOperator(sdk.TriggerDagRunOperator, SkipMixin):
    """Runs the SubDAG for the dates of its own run, and waits without a slot in any `mode`.

    A retry runs the failed tasks again, and a clear runs them all.
    """

    template_fields: Collection[str] = ()

    def __init__(
        self,
        *,
        task_id: str,
        subdag: DAG,
        conf: Mapping[str, Any] | None = None,
        propagate_skipped_state: SkippedStatePropagationOptions | None = None,
        mode: str = "poke",
        timeout: float | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        if timeout and not kwargs.get("execution_timeout"):
            is_span = isinstance(timeout, timedelta)
            kwargs["execution_timeout"] = timeout if is_span else timedelta(seconds=timeout)  # type: ignore[arg-type]
        super().__init__(
            task_id=task_id,
            trigger_dag_id=subdag.dag_id,
            conf=conf,
            reset_dag_run=True,
            wait_for_completion=True,
            **kwargs,
        )
        if subdag.dag_id != (expected := f"{self.dag.dag_id}.{task_id}"):
            raise ArgumentError(
                f"The SubDAG of task {task_id!r} has the id {subdag.dag_id!r}. "
                f"Name it {expected!r}, after its parent and its task."
            )
        self.subdag, self.mode, self.timeout = subdag, mode, timeout
        self.propagate_skipped_state = propagate_skipped_state and SkippedStatePropagationOptions(
            propagate_skipped_state
        )
        subdag.parent_dag, subdag.auto_register = self.dag, True
        register(subdag)

    async def execute(self, context: sdk.Context) -> None:
        parent, ti = context["dag_run"], context["ti"]
        is_retry = ti.try_number - 1 > ti.max_tries - self.retries
        if is_retry and (run := await asyncio.to_thread(self._child, context)):
            await asyncio.to_thread(_clear_failures, run)
            await self.rejoin(context, run.run_id)
        self.trigger_run_id, self.logical_date = _run_id(context), parent.logical_date
        self.conf = parent.conf if self.conf is None else self.conf
        await super().execute(context)

    async def execute_complete(self, context: sdk.Context, event: Any = None) -> None:
        await super().execute_complete(context, event)
        if self.propagate_skipped_state and await asyncio.to_thread(self._was_skipped, context):
            self.skip_below(context["ti"], everything=False)

    def _child(self, context: sdk.Context) -> StoredRun | None:
        """One that was triggered by hand for the date is taken over, under its own id."""
        dag_id, date = self.trigger_dag_id, context["dag_run"].logical_date
        runs = RunMethods.find(dag_id, _run_id(context)) or RunMethods.find(
            dag_id, None, date or []
        )
        return runs[-1] if runs else None

    def _was_skipped(self, context: sdk.Context) -> bool:
        leaves, run = {task.task_id for task in self.subdag.leaves}, self._child(context)
        states = [ti.state for ti in (run.task_instances if run else ()) if ti.task_id in leaves]
        wants_all = self.propagate_skipped_state is SkippedStatePropagationOptions.ALL_LEAVES
        return (all if wants_all else any)(state == State.SKIPPED for state in states)


def _run_id(context: sdk.Context) -> str:
    return f"subdag__{context['run_id']}"


def _clear_failures(run: StoredRun) -> None:
    if run.state == State.FAILED:
        clear_task_instances(run.get_task_instances(State.failed_states))
