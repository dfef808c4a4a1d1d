"""`SubDagOperator`: its DAG is deployed as one of its own, and runs as a child run."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping
from datetime import timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any

from runtime import sdk
from runtime.airflow.orm.rows import RunMethods, StoredRun, clear_task_instances
from runtime.airflow.refused import Refused
from runtime.airflow.states import State
from runtime.sdk import codec
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.scope import register
from runtime.sdk.operators import external
from runtime.sdk.operators.branch import SkipMixin
from runtime.sdk.protocol import StartRun
from runtime.triggers.external import Condition, Need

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
    # Teams' tests patch this name. The check has no use here: the wait takes no slot of a pool.
    _validate_pool = Refused("SubDagOperator._validate_pool", "airflow.operators.subdag")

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
            kwargs["execution_timeout"] = (
                timeout if isinstance(timeout, timedelta) else timedelta(seconds=timeout)
            )
        super().__init__(
            task_id=task_id,
            trigger_dag_id=subdag.dag_id,
            conf=conf,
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
        ti, run_id = context["ti"], _run_id(context)
        child = await asyncio.to_thread(self._child, context)
        is_first_try = ti.try_number - 1 == ti.max_tries - self.retries  # Since any clear.
        if child is None or (is_first_try and child.end_date):
            await context.runtime.ask(self._start(context))
        elif child.state == State.FAILED:
            await asyncio.to_thread(_clear_failures, child)
        ti.xcom_push(external.RUN_ID_KEY, run_id)
        self.log.info("The SubDAG's tasks are in run %s of DAG %s.", run_id, self.trigger_dag_id)
        need = Need(
            self.trigger_dag_id,
            run_id=run_id,
            allowed=self.allowed_states,
            failed=self.failed_states,
            must_exist=True,
        )
        external.wait_for(self, Condition("all", (need,)))

    def _start(self, context: sdk.Context) -> StartRun:
        parent = context["dag_run"].info
        conf = parent.conf if self.conf is None else codec.encode(self.conf)
        start = StartRun(self.trigger_dag_id, _run_id(context), conf, parent.logical_date)
        start.reset, start.started_by = True, context["ti"].idempotency_key
        if parent.interval_start is not None:
            start.interval = parent.interval_start, parent.interval_end
        return start

    async def execute_complete(self, context: sdk.Context, event: Any = None) -> None:
        await super().execute_complete(context, event)
        if self.propagate_skipped_state is None:
            return
        if await asyncio.to_thread(self._was_skipped, context):
            self.skip_below(context["ti"], everything=False)

    def _child(self, context: sdk.Context) -> StoredRun | None:
        return next(iter(RunMethods.find(self.trigger_dag_id, _run_id(context))), None)

    def _was_skipped(self, context: sdk.Context) -> bool:
        leaves, run = {task.task_id for task in self.subdag.leaves}, self._child(context)
        states = [ti.state for ti in (run.task_instances if run else ()) if ti.task_id in leaves]
        wants_all = self.propagate_skipped_state is SkippedStatePropagationOptions.ALL_LEAVES
        return (all if wants_all else any)(state == State.SKIPPED for state in states)


def _run_id(context: sdk.Context) -> str:
    return f"subdag__{context['run_id']}"


def _clear_failures(run: StoredRun) -> None:
    clear_task_instances(run.get_task_instances(State.failed_states))
