"""Rewrites the operator arguments that Airflow 3 renamed or dropped, or that Airflow coerces."""

from __future__ import annotations

from contextlib import suppress
from datetime import timedelta
from typing import Any

from runtime.airflow.unsupported import refusal
from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model.constructor import accepted_arguments

_RENAMED = {
    "execution_date": "logical_date",
    "skip_exit_code": "skip_on_exit_code",
    "task_concurrency": "max_active_tis_per_dag",
    "use_task_execution_date": "use_task_logical_date",
    "use_task_execution_day": "use_task_logical_date",
}
OLD_RULES = {"dummy": "always", "none_failed_or_skipped": "none_failed_min_one_success"}
# A function always gets the keys that it asks for, and OpenLineage's provider does not run.
_IDLE = ("provide_context", "openlineage_inject_parent_info")
_OLD = frozenset({*_RENAMED, *_IDLE, "trigger_kwargs", "use_dill"})
_NO_TIME = timedelta()
_FOR_NONE = {
    "priority_weight": 1,
    "weight_rule": "absolute",
    **dict.fromkeys(
        """depends_on_past do_xcom_push email_on_failure email_on_retry
        retry_exponential_backoff wait_for_downstream""".split(),  # noqa: SIM905
        False,
    ),
}


def modernise(operator_class: type, given: dict[str, Any]) -> None:
    """Edit `given` in place. A class that has an argument of an old name keeps it."""
    if isinstance(rule := given.get("trigger_rule"), str):
        given["trigger_rule"] = OLD_RULES.get(rule, rule)
    if isinstance(retries := given.get("retries"), str | float):  # As from a variable.
        with suppress(ValueError):  # The task's own check then names it.
            given["retries"] = int(retries)
    if isinstance(retries := given.get("retries"), int) and retries < 0:
        given["retries"] = 0
    if given.get("execution_timeout") == _NO_TIME:
        given["execution_timeout"] = None
    for name in _FOR_NONE.keys() & given.keys():
        if given[name] is None:
            given[name] = _FOR_NONE[name]
    for old in _OLD.intersection(given):
        accepted = accepted_arguments(operator_class)
        if old in accepted:
            continue
        if old in _IDLE:
            del given[old]
        elif old == "trigger_kwargs" and "start_from_trigger" in accepted:
            if given.pop(old) and given.get("start_from_trigger"):  # Or Airflow does not read it.
                raise ArgumentError(refusal(old, "Give the sensor's own arguments."))
        elif old == "use_dill" and "serializer" in accepted:
            if given.pop(old):
                given["serializer"] = "dill"
        elif _RENAMED.get(old) in accepted and (value := given.pop(old)) is not None:
            given[_RENAMED[old]] = value
