"""Turns a DAG object into its `DagSpec`, in time linear in its size."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, cast

from runtime.sdk.assets import Asset
from runtime.sdk.compile import validation
from runtime.sdk.compile.access import compile_access
from runtime.sdk.compile.arguments import arguments_digest
from runtime.sdk.compile.assets import compile_assets
from runtime.sdk.compile.executor_config import plain_config
from runtime.sdk.compile.inputs import results_read
from runtime.sdk.exceptions import ArgumentError, DagDefinitionError
from runtime.sdk.location import Location
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.groups import TaskGroup
from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.preparing import RenderPlan
from runtime.sdk.model.typed_params import compile_typed
from runtime.sdk.model.xcom_arg import FORMATTED
from runtime.sdk.notify.callbacks import callbacks_of
from runtime.sdk.operators.empty import EmptyOperator
from runtime.sdk.operators.python import CallsFunction
from runtime.sdk.params import compile_task_params
from runtime.sdk.spec import (
    CallbackKind,
    DagSpec,
    GroupSpec,
    ResultSpec,
    ScheduleSpec,
    TaskSpec,
)
from runtime.sdk.states import TriggerRule, WeightRule
from runtime.sdk.support.awaiting import is_async_callable
from runtime.sdk.support.checks import choose
from runtime.sdk.support.dates import to_moment, to_seconds
from runtime.sdk.support.digests import digest
from runtime.sdk.templating import strings_in

_KINDS: tuple[CallbackKind, ...] = ("success", "failure", "retry", "skipped")


@contextmanager
def _blamed_on(what: str, where: Location) -> Iterator[None]:
    """Point an error at the line that defined the thing, since that code is no longer running."""
    try:
        yield
    except DagDefinitionError as error:
        if error.is_placed:
            raise
        raise type(error)(f"{what}: {error.message}", where) from None
    except (TypeError, ValueError) as error:
        raise DagDefinitionError(f"{what}: {error}", where) from error


def compile_dag(dag: BaseDAG) -> DagSpec:
    with _blamed_on(f"DAG {dag.dag_id!r}", dag.location):
        for task in dag.tasks:
            _plan(task)
        if dag.semantics.formatted_outputs_are_wired:
            _wire_formatted(dag)
        tasks = dag.topological_sort()
        validation.check_dag(dag)
        schedule, setups, result = dag.schedule_spec(), _indirect_setups(tasks), dag.result
        paused, params = dag.is_paused_upon_creation, compile_typed(dag.params)
        validation.check_runs_can_start(dag, schedule, params)
        return DagSpec(
            dag_id=dag.dag_id,
            tasks=tuple(_task(task, schedule, setups.get(task.task_id, [])) for task in tasks),
            groups=tuple(map(_group, [dag.task_group, *dag.task_group_dict.values()])),
            labels=tuple((*edge, text) for edge, text in dag.labels.items()),
            project=dag.project,
            access=compile_access(dag),
            schedule=schedule,
            params=params,
            task_params=compile_task_params(_own_params(tasks), params),
            refuses_other_keys=dag.refuses_other_keys,
            assets=compile_assets(dag),
            result=None if result is None else ResultSpec(result.operator.task_id, result.key),
            max_active_runs=dag.max_active_runs,
            max_active_runs_per_key=dag.max_active_runs_per_key,
            on_key_conflict=dag.on_key_conflict,
            max_active_tasks=dag.max_active_tasks,
            max_consecutive_failed_dag_runs=dag.max_consecutive_failed_dag_runs or None,
            dagrun_timeout=_seconds(dag.dagrun_timeout),
            fail_fast=bool(dag.fail_fast),
            auto_repair=bool(dag.auto_repair),
            follows_newest=bool(dag.disable_bundle_versioning),
            paused_upon_creation=dag.semantics.paused_upon_creation if paused is None else paused,
            executor=dag.executor,
            callbacks=_callbacks(dag),
            deadlines=tuple(alert.spec(dag.timezone_name) for alert in dag.deadline),
            owner=dag.owner or None,
            display_name=None if dag.dag_display_name == dag.dag_id else dag.dag_display_name,
            description=dag.description,
            doc=_doc(dag.doc_md),
            tags=tuple(sorted(dag.tags)),
        )


def _plan(task: BaseOperator) -> None:
    """Plan the task's tries, and wire the outputs that were assigned to it after it was made."""
    if type(task) is EmptyOperator or isinstance(task, MappedOperator):
        return
    task.run_plan = RenderPlan(task)
    for _, copier in task.run_plan.fields:
        for reference in copier.references:
            for source, _ in reference.iter_references():
                source.precede(task)


def _wire_formatted(dag: BaseDAG) -> None:
    """An output in an f-string makes an edge, as one that is passed does. Airflow's makes none."""
    sources = {task.task_id: task for task in dag.tasks if task.is_formatted}
    below = {task_id: {task_id} for task_id in sources}  # As far as known; it spares most walks.
    for task in dag.tasks if sources else ():
        values = [getattr(task, field, None) for field in task.template_fields]
        values += [task.partial_kwargs] if isinstance(task, MappedOperator) else []
        values += task.expansion.written if task.expansion else []
        for text in strings_in(values, set()):
            for task_id in sources.keys() & FORMATTED.findall(text):
                is_known = not below[task_id].isdisjoint(task.upstream_task_ids)
                if not (is_known or task_id in task.get_flat_relative_ids(upstream=True)):
                    sources[task_id].precede(task)  # A needless edge would change trigger rules.
                below[task_id].add(task.task_id)


def _task(task: BaseOperator, schedule: ScheduleSpec, setups: list[str]) -> TaskSpec:
    with _blamed_on(f"Task {task.task_id!r}", task.defined_at):
        validation.check_task(task)
        dag, group = task.dag, cast(TaskGroup, task.task_group).mapped_group
        start, end = _moment(task.start_date, dag), _moment(task.end_date, dag)
        backoff, restart = task.retry_exponential_backoff, task.restart_if_interrupted
        callbacks = _callbacks(task)
        operator = task.stand_in() if isinstance(task, MappedOperator) else task
        links, sql = task.links(), task.sql_statements()
        has_lineage = links or sql or task.inlets or task.outlets
        return TaskSpec(
            task_id=task.task_id,
            operator=operator.operator_name,
            upstream=tuple(sorted(task.upstream_task_ids)),
            trigger_rule=choose(TriggerRule, "trigger_rule", task.trigger_rule).value,
            code=digest(getattr(operator, "python_callable", None) or type(operator)),
            reads=results_read(task) if task.upstream_task_ids else None,
            arguments=arguments_digest(task) if has_lineage else "",
            unfilled=task.unfilled() if isinstance(task, CallsFunction) else {},
            is_async=task.is_async,
            is_empty=type(task) is EmptyOperator
            and task.is_async
            and not (callbacks or task.outlets),
            retries=task.retries,
            retry_delay=to_seconds(task.retry_delay),
            retry_backoff=2.0 if backoff is True else float(backoff or 1),
            max_retry_delay=_seconds(task.max_retry_delay),
            execution_timeout=_seconds(task.execution_timeout) or None,
            restart_if_interrupted=(
                dag.semantics.restart_if_interrupted if restart is None else bool(restart)
            ),
            sensor=task.sensor_spec(),
            executor=task.executor,
            executor_config=plain_config(task.executor_config),
            queue=None if task.queue == dag.semantics.queue else task.queue,
            pool=None if task.pool == "default_pool" else task.pool,
            pool_slots=task.pool_slots,
            priority_weight=task.priority_weight,
            weight_rule=cast(Any, choose(WeightRule, "weight_rule", task.weight_rule).value),
            priorities=vars(task).get("priorities", ()),
            max_active_tis_per_dag=task.max_active_tis_per_dag,
            max_active_tis_per_dagrun=task.max_active_tis_per_dagrun,
            max_active_tis_per_key=task.max_active_tis_per_key,
            depends_on_past=bool(task.depends_on_past),
            wait_for_downstream=bool(task.wait_for_downstream),
            # A date that only repeats the DAG's is left out: it may move at each import.
            start_date=start if start != schedule.start_date else None,
            end_date=end if end != schedule.end_date else None,
            is_setup=task.is_setup,
            is_teardown=task.is_teardown,
            on_failure_fail_dagrun=task.on_failure_fail_dagrun,
            setups=tuple(setups),
            expand=task.expansion.length() if task.expansion else None,
            mapped_group=group.group_id if group else None,
            callbacks=callbacks,
            inlets=tuple(item.uri for item in task.inlets if isinstance(item, Asset)),
            outlets=tuple(item.uri for item in task.outlets if isinstance(item, Asset)),
            links=links,
            sql=sql,
            owner=task.owner or None,
            display_name=None if task.task_display_name == task.task_id else task.task_display_name,
            doc=_doc(task.doc_md or task.doc or task.doc_rst or task.doc_yaml or task.doc_json),
        )


def _group(group: TaskGroup) -> GroupSpec:
    return GroupSpec(
        group_id=group.group_id,
        children=tuple(child.node_id for child in group.topological_sort()),
        upstream=tuple(sorted(group.upstream_task_ids | group.upstream_group_ids)),
        downstream=tuple(sorted(group.downstream_task_ids | group.downstream_group_ids)),
        display_name=group.group_display_name or None,
        tooltip=group.tooltip or _doc(group.doc_md),
        is_mapped=group.mapped_group is group,
    )


def _indirect_setups(tasks: list[BaseOperator]) -> dict[str, list[str]]:
    """For each task, the setups whose scope holds it and that are not its direct upstreams.
    A scope reaches down to the setup's teardowns or, if it has none, to the end of the DAG."""
    position = {task.task_id: place for place, task in enumerate(tasks)}
    found: dict[str, list[str]] = {}
    for setup in (task for task in tasks if task.is_setup):
        dag, teardowns = setup.dag, [t.task_id for t in setup.downstream_list if t.is_teardown]
        # Bounded by position, so that a long row of scopes does not cost the square of its length.
        first, last = position[setup.task_id], max(map(position.__getitem__, teardowns), default=0)
        between = {task.task_id for task in tasks[first:last]} if teardowns else None
        scope = dag.reachable([setup.task_id], within=between)
        if teardowns:
            scope = dag.reachable(teardowns, upstream=True, within=scope)
        for task_id in scope - setup.downstream_task_ids - {setup.task_id}:
            task = dag.task_dict[task_id]
            if not task.is_teardown and task.trigger_rule != TriggerRule.ALWAYS:
                found.setdefault(task_id, []).append(setup.task_id)
    return found


def _own_params(tasks: Iterable[BaseOperator]) -> Iterator[Mapping[str, Any]]:
    """Those that a conf may set. The params of a question are for its answer to set."""
    for task in tasks:
        own, kind = task.own_params, getattr(task, "operator_class", type(task))
        if own and isinstance(own, Mapping) and not getattr(kind, "params_are_asked", False):
            yield own


def _callbacks(owner: BaseOperator | BaseDAG) -> dict[CallbackKind, bool]:
    found = {}
    for kind in _KINDS:
        if callbacks := callbacks_of(owner, kind):
            if not all(map(callable, callbacks)):
                raise ArgumentError(f"on_{kind}_callback must be a function or a list of them.")
            found[kind] = all(map(is_async_callable, callbacks))
    return found


def _moment(date: Any, dag: BaseDAG) -> float | None:
    return None if date is None else to_moment(date, dag.timezone_name)


def _seconds(span: timedelta | float | None) -> float | None:
    return None if span is None else to_seconds(span)


def _doc(text: str | None) -> str | None:
    return inspect.cleandoc(text) if text else None
