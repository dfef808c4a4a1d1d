"""`TriggerDagRunOperator`: starts a run of another DAG, and may wait for it without a slot."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from types import EllipsisType
from typing import Any, NoReturn

from runtime.sdk import codec
from runtime.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowSkipException,
    ArgumentError,
)
from runtime.sdk.model.context import Context
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.operators import external
from runtime.sdk.protocol import GetResult, GetRuns, GetXCom, StartRun
from runtime.sdk.spec import LinkSpec
from runtime.sdk.steps import Parent
from runtime.sdk.support.dates import to_moment
from runtime.sdk.workloads import ExecuteTask
from runtime.triggers.external import Condition, Need

Date = str | datetime | EllipsisType | None


class TriggerDagRunOperator(BaseOperator):
    """The new run's id is the XCom `trigger_run_id`.

    Its logical date is the present unless one is given; None makes a run that has none.
    With `run_after`, a moment or a span from now, it starts then, and by default has none.
    With `return_result` it waits, and its own result is that of the run.
    With `durable=False` each retry starts another run, even if it does not wait.
    """

    template_fields: Collection[str] = (
        "trigger_dag_id",
        "trigger_run_id",
        "logical_date",
        "conf",
        "wait_for_completion",
        "skip_when_already_exists",
    )

    def __init__(
        self,
        *,
        trigger_dag_id: str,
        trigger_run_id: str | None = None,
        conf: Mapping[str, Any] | str | None = None,
        logical_date: Date = ...,
        execution_date: Date = None,
        reset_dag_run: bool = False,
        wait_for_completion: bool = False,
        return_result: bool = False,
        allowed_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        skip_when_already_exists: bool = False,
        poke_interval: float = 60,
        deferrable: bool = True,
        fail_when_dag_is_paused: bool = False,
        run_after: str | datetime | timedelta | None = None,
        note: str | None = None,
        durable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.note = note
        self.trigger_dag_id = trigger_dag_id
        self.trigger_run_id = trigger_run_id
        self.conf = conf
        self.logical_date = execution_date or logical_date
        if run_after is not None and self.logical_date is ...:
            self.logical_date = None
        if not isinstance(run_after, str | datetime | timedelta | None):
            raise ArgumentError(f"run_after is {run_after!r:.80}. Give a moment or a timedelta.")
        self.run_after = run_after
        self.reset_dag_run = reset_dag_run
        self.wait_for_completion = wait_for_completion or return_result
        self.return_result = return_result
        self.durable = durable is not False
        if return_result and allowed_states:
            raise ArgumentError("Only a run that succeeds has a result. Leave out allowed_states.")
        self.skip_when_already_exists = skip_when_already_exists
        self.fail_when_dag_is_paused = fail_when_dag_is_paused
        # The wait is woken by the run's end, which is at least what these two ask for.
        self.poke_interval, self.deferrable = poke_interval, deferrable
        allowed = allowed_states or ["success"]
        failed = ["failed"] if failed_states is None else failed_states
        self.allowed_states = external.states_of("allowed_states", allowed, of_tasks=False)
        self.failed_states = external.states_of("failed_states", failed, of_tasks=False)

    def links(self) -> tuple[LinkSpec, ...]:
        if not external.is_written_out(self.trigger_dag_id):
            return ()
        detail = {"waits": True} if self.wait_for_completion else {}
        return (LinkSpec("trigger", self.trigger_dag_id, detail=detail),)

    async def execute(self, context: Context) -> None:
        runtime, dag_id = context.runtime, self.trigger_dag_id
        date, (run_id, is_own) = self._date(context), self._run_id(context)
        if self.dag_semantics.one_run_per_date and (other := await self._holder(context, run_id)):
            if not self.reset_dag_run:
                self._give_up(f"DAG {dag_id!r} already has the run {other!r} for that date.")
            run_id, is_own = other, False
        reset = self.reset_dag_run and not is_own
        request = StartRun(dag_id, run_id, self._conf(), date, reset)
        request.started_by = context["ti"].idempotency_key
        request.parent = self._as_parent(context)
        request.run_after = self._due_at(context)
        request.note = self.note
        request.refuse_paused = self.fail_when_dag_is_paused
        if context["ti"].try_number > 1 and not (reset and self._retry_after_wait(context)):
            assert isinstance(runtime.workload, ExecuteTask)
            request.own_since = runtime.workload.first_started_at
        if not await runtime.ask(request) and not is_own:
            self._give_up(f"DAG {dag_id!r} already has a run {run_id!r}.")
        await self._record(context, run_id)
        self.log.info("Triggered run %s of DAG %s.", run_id, dag_id)
        self._wait_for(run_id)

    async def _record(self, context: Context, run_id: str) -> None:
        """The date is asked of the run, which an earlier try may have made."""
        runtime, keys = context.runtime, self.dag_semantics.triggered_date_keys
        runtime.push(external.RUN_ID_KEY, run_id)
        runs = await runtime.ask(GetRuns(self.trigger_dag_id, run_id=run_id)) if keys else []
        if runs and (date := runs[0].logical_date) is not None:
            for key in keys:
                runtime.push(key, datetime.fromtimestamp(date, UTC).isoformat())

    def _as_parent(self, context: Context) -> Parent:
        workload = context.runtime.workload
        run, clears = workload.run, getattr(workload, "clears", 0)
        is_bound = self.wait_for_completion and self.dag_semantics.cancels_awaited_runs
        place = self.task_id, workload.map_index, clears
        return Parent(run.key, run.dag_id, run.run_id, *place, is_bound=is_bound)

    async def _holder(self, context: Context, run_id: str) -> str | None:
        """The run that has the chosen date, unless this task has made it or names it."""
        if self.logical_date in (None, ...):
            return None
        date = self._date(context)
        runs = await context.runtime.ask(GetRuns(self.trigger_dag_id, date, date))
        own = f"triggered__{context['ti'].idempotency_key}"
        if not runs or any(run.run_id == run_id or run.run_id.startswith(own) for run in runs):
            return None
        return str(runs[-1].run_id)

    def _give_up(self, taken: str) -> NoReturn:
        if self.skip_when_already_exists:
            raise AirflowSkipException(taken)
        raise AirflowFailException(f"{taken} Use another id or date, or set reset_dag_run=True.")

    async def rejoin(self, context: Context, event: str) -> None:
        """Takes the place of `execute` when a clear of the run `event` has cascaded to here."""
        await self._record(context, event)
        self.log.info("Run %s of DAG %s was cleared.", event, self.trigger_dag_id)
        self._wait_for(event)

    async def execute_complete(self, context: Context, event: Any = None) -> Any:
        if event["verdict"] != "met":
            raise AirflowException(f"The triggered run did not succeed. {event['reason']}.")
        if not self.return_result:
            return None
        runtime = context.runtime
        pushed = GetXCom(self.task_id, external.RUN_ID_KEY, runtime.workload.map_index)
        run_id = runtime.decode(await runtime.ask(pushed))
        return codec.decode(await runtime.ask(GetResult(self.trigger_dag_id, run_id)))

    def _wait_for(self, run_id: str) -> None:
        if self.wait_for_completion:
            need = Need(
                self.trigger_dag_id,
                run_id=run_id,
                allowed=self.allowed_states,
                failed=self.failed_states,
                must_exist=True,
            )
            external.wait_for(self, Condition("all", (need,)))

    def _run_id(self, context: Context) -> tuple[str, bool]:
        """The id, and whether only this task instance can have used it."""
        if self.trigger_run_id:
            return str(self.trigger_run_id), False
        expects_taken = self.reset_dag_run or self.skip_when_already_exists
        if expects_taken and self.logical_date not in (None, ...):
            date = datetime.fromtimestamp(self._date(context) or 0, UTC)
            index = context.runtime.workload.map_index
            return f"manual__{date.isoformat()}" + (f"_{index}" if index >= 0 else ""), False
        key, retry = context["ti"].idempotency_key, self._retry_after_wait(context)
        return f"triggered__{key}_{retry}" if retry else f"triggered__{key}", True

    def _retry_after_wait(self, context: Context) -> int:
        """After a failed wait, the run has to be made anew. An interrupted try does not count."""
        ti = context["ti"]
        retry: int = ti.try_number - 1 - (ti.max_tries - self.retries)
        return retry if self.wait_for_completion or not self.durable else 0

    def _date(self, context: Context) -> float | None:
        if isinstance(self.logical_date, EllipsisType):
            return round(context.runtime.channel.now(), 6)
        if self.logical_date is None:
            return None
        return to_moment(self.logical_date, self.dag.timezone_name)

    def _due_at(self, context: Context) -> float | None:
        if isinstance(self.run_after, timedelta):
            return round(context.runtime.channel.now() + self.run_after.total_seconds(), 6)
        return None if self.run_after is None else to_moment(self.run_after, self.dag.timezone_name)

    def _conf(self) -> bytes:
        try:
            conf = json.loads(self.conf) if isinstance(self.conf, str) else self.conf or {}
        except ValueError as error:
            raise AirflowFailException(f"conf is text, but not JSON: {error}.") from None
        return codec.encode(conf)
