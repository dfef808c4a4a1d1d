"""Waits for a task, a group or a run of another DAG; and marks a task that waits for this one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from runtime.sdk.exceptions import (
    AirflowException,
    AirflowFailException,
    AirflowSkipException,
    ArgumentError,
)
from runtime.sdk.model.context import Context
from runtime.sdk.model.instance import date_in
from runtime.sdk.model.operator import BaseOperator, as_list
from runtime.sdk.model.sensor import BaseSensorOperator
from runtime.sdk.operators import external
from runtime.sdk.operators.external import ExternalDependency
from runtime.sdk.protocol import Consumed, GetRuns
from runtime.sdk.spec import LinkSpec
from runtime.sdk.support.awaiting import drive, is_async_callable, is_pending, run_to_end
from runtime.sdk.support.calling import call_with_context, parameters_of
from runtime.sdk.support.dates import to_moment, to_seconds
from runtime.triggers.external import Condition, Need, decide, judge
from runtime.triggers.external_dates import Match

OWN_DATE = "{{ logical_date.isoformat() }}"


class ExternalWait(BaseSensorOperator):
    """A sensor that other DAGs' commits wake. In any mode it makes no checks and holds no slot,
    unless a subclass has a `poke` of its own."""

    def __init__(self, *, deferrable: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.deferrable = deferrable
        if not self._makes_checks:
            self.mode = "reschedule"
        elif not isinstance(self, ExternalTaskSensor):
            raise ArgumentError(
                f"{type(self).__name__} defines poke(), which would never be called: this sensor "
                "is woken by the other DAG. Subclass BaseSensorOperator to make checks."
            )

    @property
    def _makes_checks(self) -> bool:
        return type(self).poke not in (BaseSensorOperator.poke, ExternalTaskSensor.poke)

    @property
    def is_async(self) -> bool:
        if self._makes_checks and type(self).execute is ExternalWait.execute:
            return self.pokes_async
        return type(self).execute is ExternalWait.execute or is_async_callable(self.execute)

    def condition(self, context: Context) -> Condition:
        raise NotImplementedError

    def execute(self, context: Context) -> Any:
        if self._makes_checks:
            return super().execute(context)
        condition, links = self.condition(context), self.links()
        as_written = context.runtime.dag.get_task(self.task_id).links()
        is_computed = any(link.detail["match"].get("is_computed") for link in links)
        if is_computed or links != as_written or condition.has_choice:
            external.record(context, condition)
        if condition.parts:
            external.wait_for(self, condition)
        # With no dates there is no DAG to be woken by.
        return None if self.dag_semantics.no_dates_are_met else super().execute(context)

    def execute_complete(self, context: Context, event: Any = None) -> None:
        if event["verdict"] == "skipped":
            raise AirflowSkipException(f"Skipped because of {event['reason']}.")
        if event["verdict"] == "failed":
            raise AirflowException(f"What it waits for did not succeed. {event['reason']}.")


class ExternalTaskSensor(ExternalWait):
    """Waits for the other DAG's run with the same logical date, or for tasks of that run.

    `execution_delta` looks that much earlier. `execution_date_fn` is given the logical date, and
    returns a date or a list of them.
    """

    template_fields: Collection[str] = (
        "external_dag_id",
        "external_task_id",
        "external_task_ids",
        "external_task_group_id",
    )

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str | None = None,
        external_task_ids: Collection[str] | None = None,
        external_task_group_id: str | None = None,
        external_project: str | None = None,
        allowed_states: Iterable[str] | None = None,
        skipped_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        execution_delta: timedelta | None = None,
        execution_date_fn: Callable[..., Any] | None = None,
        check_existence: bool = False,
        poll_interval: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if sum(map(bool, (external_task_id, external_task_ids, external_task_group_id))) > 1:
            raise ArgumentError(
                "Give only one of external_task_id, external_task_ids and external_task_group_id."
            )
        if execution_delta is not None and execution_date_fn is not None:
            raise ArgumentError("Give execution_delta or execution_date_fn, but not both.")
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        self.external_task_ids = external_task_ids
        self.external_task_group_id = external_task_group_id
        self.external_project = external_project
        self.allowed_states = _listed(allowed_states) or ["success"]
        self.skipped_states = _listed(skipped_states)
        self.failed_states = _listed(failed_states)
        self.execution_delta = execution_delta
        self.execution_date_fn = execution_date_fn
        self.check_existence = check_existence
        self.poll_interval = poll_interval
        states = [*self.allowed_states, *self.skipped_states, *self.failed_states]
        if repeated := [state for state in states if states.count(state) > 1]:
            raise ArgumentError(
                f"The state {str(repeated[0])!r} is given twice among allowed_states, "
                "skipped_states and failed_states. Keep it in one."
            )
        self._need()

    @property
    def is_async(self) -> bool:
        may_block = self.execution_date_fn is not None or self.dag_semantics.sensors_push_run_ids
        return not may_block and super().is_async

    def links(self) -> tuple[LinkSpec, ...]:
        return tuple(external.wait_links("sensor", ExternalDependency(self._match(), self._need())))

    def poke(self, context: Context) -> Any:
        """Look once, for a subclass that makes checks."""
        condition, dags = self.condition(context), external.AskedDags(context)
        judged = {need: drive(judge(need, dags)) for need in condition.needs()}
        judgement = decide(condition, judged)
        if judgement.verdict == "waiting" or not (judged or self.dag_semantics.no_dates_are_met):
            return False
        context.runtime.channel.tell(Consumed(judgement.seen))
        self._conclude(context, judgement.event(), condition)
        return True

    def execute_complete(self, context: Context, event: Any = None) -> None:
        self._conclude(context, event)

    def _conclude(self, context: Context, event: Any, condition: Condition | None = None) -> None:
        if self.dag_semantics.sensors_push_run_ids:
            needs = (condition or self.condition(context)).needs()
            asks = [GetRuns(need.dag_id, *need.span) for need in needs if need.span]
            runs = [run for ask in asks for run in context.runtime.channel.ask_blocking(ask)]
            context.runtime.push("external_run_ids", sorted(run.run_id for run in runs))
        super().execute_complete(context, event)

    def condition(self, context: Context) -> Condition:
        need, run = self._need(), context.runtime.workload.run
        if self.execution_date_fn is not None:
            spans = [(date, date) for date in self._computed_dates(self.execution_date_fn, context)]
        elif run.logical_date is None:
            raise AirflowFailException(
                f"This run has no logical date, so no run of {self.external_dag_id!r} can match "
                "it. Trigger it with one, or give execution_date_fn."
            )
        else:
            spans = [self._match().span(run.logical_date)]
        return Condition("all", tuple(replace(need, span=span) for span in spans))

    def _computed_dates(self, function: Callable[..., Any], context: Context) -> list[float]:
        run = context.runtime.workload.run
        own = run.run_after if run.logical_date is None else run.logical_date
        args = [date_in(context.runtime, own)] if parameters_of(function).positional else []
        dates = call_with_context(function, args, {}, context)
        dates = run_to_end(dates) if is_pending(dates) else dates
        if dates is None:
            raise AirflowFailException("execution_date_fn gave None. Return a date or a list.")
        return sorted({to_moment(date, self.dag.timezone_name) for date in as_list(dates)})

    def _match(self) -> Match:
        if self.execution_date_fn is not None:
            return Match(is_computed=True)
        delta = to_seconds(self.execution_delta or 0)
        by_calendar = self.dag_semantics.dates_in_dag_timezone and not isinstance(
            getattr(self.dag.timetable, "delta", None), timedelta
        )
        return Match(delta, zone=self.dag.timezone_name if delta and by_calendar else "UTC")

    def _need(self) -> Need:
        task_ids = external.ids_of(self.external_task_id, self.external_task_ids)
        of_tasks = bool(task_ids or self.external_task_group_id)
        allowed, failed, skipped = (
            external.states_of(name, getattr(self, name), of_tasks=of_tasks)
            for name in ("allowed_states", "failed_states", "skipped_states")
        )
        return Need(
            self.external_dag_id,
            tuple(sorted(task_ids, key=str)),
            self.external_task_group_id,
            self.external_project,
            allowed=allowed or ("success",),
            failed=failed,
            skipped=skipped,
            must_exist=bool(self.check_existence),
        )


class ExternalTaskMarker(BaseOperator):
    """Says that a task of another DAG depends on this one, so that a cascading clear reaches it."""

    template_fields: Collection[str] = ("external_dag_id", "external_task_id", "logical_date")

    def __init__(
        self,
        *,
        external_dag_id: str,
        external_task_id: str,
        logical_date: str | datetime | None = None,
        execution_date: str | datetime | None = None,
        recursion_depth: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if recursion_depth < 1:
            raise ArgumentError(f"recursion_depth is {recursion_depth}. Give 1 or more.")
        date = logical_date or execution_date
        self.external_dag_id = external_dag_id
        self.external_task_id = external_task_id
        self.logical_date = None if date == OWN_DATE else date
        self.recursion_depth = recursion_depth

    def links(self) -> tuple[LinkSpec, ...]:
        if not external.is_written_out(self.external_dag_id, self.external_task_id):
            return ()
        dependency = ExternalDependency(
            Match(is_computed=self.logical_date is not None, depth=self.recursion_depth)
        )
        names = self.external_dag_id, self.external_task_id
        return (LinkSpec("marker", *names, detail=dependency.detail()),)

    async def execute(self, context: Context) -> None:
        if self.logical_date is not None:
            date = to_moment(self.logical_date, self.dag.timezone_name)
            need = Need(self.external_dag_id, (self.external_task_id,), span=(date, date))
            external.record(context, Condition("all", (need,)))


def _listed(states: Iterable[str] | None) -> list[str]:
    return [states] if isinstance(states, str) else list(states or ())
