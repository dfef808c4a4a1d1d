"""Rewrites the operator arguments that Airflow 3 renamed or dropped, or that Airflow coerces."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from runtime.sdk.model.constructor import accepted_arguments

_RENAMED = {
    "execution_date": "logical_date",
    "skip_exit_code": "skip_on_exit_code",
    "task_concurrency": "max_active_tis_per_dag",
    "use_task_execution_date": "use_task_logical_date",
    "use_task_execution_day": "use_task_logical_date",
}
OLD_RULES = {"dummy": "always", "none_failed_or_skipped": "none_failed_min_one_success"}
_OLD = frozenset({*_RENAMED, "provide_context", "use_dill"})


def modernise(operator_class: type, given: dict[str, Any]) -> None:
    """Edit `given` in place. A class that has an argument of an old name keeps it."""
    if isinstance(rule := given.get("trigger_rule"), str):
        given["trigger_rule"] = OLD_RULES.get(rule, rule)
    if isinstance(retries := given.get("retries"), str | float):  # As from a variable.
        with suppress(ValueError):  # The task's own check then names it.
            given["retries"] = int(retries)
    for old in _OLD.intersection(given):
        accepted = accepted_arguments(operator_class)
        if old in accepted:
            continue
        if old == "provide_context":
            del given[old]  # A function always gets the keys that it asks for.
        elif old == "use_dill" and "serializer" in accepted:
            if given.pop(old):
                given["serializer"] = "dill"
        elif _RENAMED.get(old) in accepted and (value := given.pop(old)) is not None:
            given[_RENAMED[old]] = value
