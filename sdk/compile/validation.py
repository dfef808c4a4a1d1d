"""The mistakes that can be seen only once a DAG is complete."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from runtime.sdk import templating
from runtime.sdk.assets import Asset
from runtime.sdk.exceptions import ArgumentError, DagDefinitionError, FailFastDagInvalidTriggerRule
from runtime.sdk.location import Location
from runtime.sdk.model.constructor import accepted_arguments
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.operators.branch import SkipMixin
from runtime.sdk.params import ParamValidationError, check_keywords, validate_conf
from runtime.sdk.spec import KeyConflict, ParamSpec, ScheduleSpec
from runtime.sdk.states import TriggerRule
from runtime.sdk.support.calling import parameters_of
from runtime.sdk.support.checks import check_count, no_effect, suggest, warn

_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")
_FAIL_FAST_RULES = (TriggerRule.ALL_SUCCESS, TriggerRule.ALL_DONE_SETUP_SUCCESS)


def check_dag(dag: BaseDAG) -> None:
    check_count("max_active_runs", dag.max_active_runs, 1)
    check_count("max_active_runs_per_key", dag.max_active_runs_per_key, 1)
    if dag.on_key_conflict not in (rules := get_args(KeyConflict)):
        remedy = suggest(str(dag.on_key_conflict), rules, f" Use one of {', '.join(rules)}.")
        raise ArgumentError(f"on_key_conflict cannot be {dag.on_key_conflict!r}.{remedy}")
    check_count("max_active_tasks", dag.max_active_tasks, 1)
    check_count("max_consecutive_failed_dag_runs", dag.max_consecutive_failed_dag_runs, 0)
    _check_text(dag, ("executor", "dag_display_name", "description", "doc_md"))
    if not all(isinstance(tag, str) for tag in dag.tags):
        raise ArgumentError(f"tags must be text, not {dag.tags!r}.")
    _check_characters("tags", "".join(dag.tags))
    _check_default_args(dag)
    for name in ("catchup", "fail_fast", "auto_repair", "is_paused_upon_creation"):
        if isinstance(value := getattr(dag, name), str):
            no_effect(
                f"{name} is the text {value!r}. Give True or False.", dag.semantics, dag.location
            )


def check_runs_can_start(
    dag: BaseDAG, schedule: ScheduleSpec, params: dict[str, ParamSpec]
) -> None:
    start, end = schedule.start_date, schedule.end_date
    if start is not None and end is not None and end < start:
        no_effect("end_date is before start_date. Swap or remove one.", dag.semantics, dag.location)
    for name, param in params.items() if dag.semantics.refuse_unknown_schema_keywords else ():
        check_keywords(name, param.schema)
    try:
        if schedule.timetable is not None or schedule.assets is not None:
            validate_conf(params, {})
    except ParamValidationError as error:
        message = f"A scheduled run has no conf, so each param needs a valid default. {error}"
        no_effect(message.removesuffix(" Give it in conf."), dag.semantics, dag.location)


def check_task(task: BaseOperator) -> None:
    check_count("retries", task.retries, 0)
    check_count("pool_slots", task.pool_slots, 1)
    check_count("priority_weight", task.priority_weight, -(2**31))
    check_count("max_active_tis_per_dag", task.max_active_tis_per_dag, 1)
    check_count("max_active_tis_per_dagrun", task.max_active_tis_per_dagrun, 1)
    check_count("max_active_tis_per_key", task.max_active_tis_per_key, 1)
    _check_text(task, ("executor", "queue", "pool", "owner", "task_display_name"))
    if 0 != task.retry_exponential_backoff < 1:
        raise ArgumentError("retry_exponential_backoff is a multiplier: use 1 or more, or 0.")
    for item in (*task.inlets, *task.outlets):
        if not isinstance(item, Asset):
            no_effect(
                f"The inlet or outlet {item!r} is not an Asset.",
                task.dag_semantics,
                task.defined_at,
            )
    _check_rule(task)
    _check_mapped_branch(task)
    if task.dag_semantics.check_templates_at_load:
        _check_templates(task)


def _check_templates(task: BaseOperator) -> None:
    values, endings = (
        [*task.run_plan.templates.values()] if task.run_plan else [],
        task.template_ext,
    )
    if isinstance(task, MappedOperator):
        operator = task.stand_in()
        written = [
            *task.partial_kwargs.items(),
            *(task.expansion.written if task.expansion else ()),
        ]
        values += [value for name, value in written if name in operator.template_fields]
        endings = operator.template_ext
    elif task.expansion and not (task.task_group and task.task_group.mapped_group):
        values += [value for _, value in task.expansion.written]
    if values:
        dag = task.dag.rendering(task.render_template_as_native_obj)
        templating.check(values, dag=dag, template_ext=endings, known_names=dag.context_keys)


def _check_text(owner: object, names: Iterable[str]) -> None:
    for name in names:
        value = getattr(owner, name)
        if value is not None and not isinstance(value, str):
            raise ArgumentError(f"{name} must be text, not {value!r}.")
        if value and name != "doc_md":
            _check_characters(name, value)


def _check_characters(name: str, text: str) -> None:
    if found := _UNSTORABLE.search(text):
        raise ArgumentError(
            f"{name} holds the character {found[0]!r}, which cannot be stored. Remove it or, if "
            "a backslash was meant, write two."
        )


def _check_rule(task: BaseOperator) -> None:
    rule = str(task.trigger_rule)
    if task.is_setup and task.is_teardown:
        raise DagDefinitionError("it cannot be both a setup and a teardown.")
    if task.on_failure_fail_dagrun and not task.is_teardown:
        raise DagDefinitionError("only a teardown can have on_failure_fail_dagrun.")
    if rule == TriggerRule.ALL_SUCCESS:
        return
    if task.dag.fail_fast and rule not in _FAIL_FAST_RULES:
        raise FailFastDagInvalidTriggerRule(
            f"its trigger rule {rule!r} could run it after a failure, which fail_fast forbids. "
            "Use 'all_success', or make it a teardown."
        )
    if rule == TriggerRule.ALWAYS and task.expansion and task.expansion.tasks:
        raise DagDefinitionError(
            "with the trigger rule 'always' it would start before what it is mapped over exists."
        )
    if not task.is_teardown and (setups := [t.task_id for t in task.upstream_list if t.is_setup]):
        raise DagDefinitionError(
            f"it follows the setup {setups[0]!r}, so its trigger rule must be 'all_success'."
        )


def _check_mapped_branch(task: BaseOperator) -> None:
    is_mapped_alone = task.is_mapped and not (task.task_group and task.task_group.mapped_group)
    if is_mapped_alone and task.downstream_task_ids and issubclass(_class_of(task), SkipMixin):
        message = (
            f"Task {task.task_id!r} is mapped, so it cannot skip the tasks below it. "
            "Put them together in a @task_group, and expand that."
        )
        no_effect(message, task.dag_semantics, task.defined_at)


def _class_of(task: BaseOperator) -> type[BaseOperator]:
    return task.operator_class if isinstance(task, MappedOperator) else type(task)


def _check_default_args(dag: BaseDAG) -> None:
    """A key that no task takes is a mistake."""
    taken = set(accepted_arguments(BaseOperator))
    strangers = [(k, at) for keys, at in _default_args(dag) for k in keys if k not in taken]
    if not strangers:
        return
    for task in dag.tasks:
        taken.update(accepted_arguments(_class_of(task)))
        if task.is_decorated:
            taken.update(parameters_of(vars(task)["python_callable"]).keywords)
    for key, where in dict(reversed(strangers)).items():
        if key not in taken:
            message = f"No task of DAG {dag.dag_id!r} takes {key!r} from default_args."
            message += suggest(str(key), taken, " Remove it.")
            if dag.semantics.refuse_unused_default_args:
                raise ArgumentError(message, where)
            warn(message, where)


def _default_args(dag: BaseDAG) -> Iterator[tuple[Iterable[Any], Location]]:
    yield dag.default_args, dag.location
    for group in dag.task_group_dict.values():
        yield group.default_args, group.location
    for task in dag.tasks:
        if task.own_default_args:
            yield task.own_default_args, task.defined_at
