"""Airflow 2's SLAs, as deadlines that count from the time at which a scheduled run was due."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from runtime.airflow.configuration import conf
from runtime.sdk import BaseOperator, Context, DeadlineAlert, DeadlineReference
from runtime.sdk.model.operator import as_list


@dataclass
class SlaMiss:
    """A task that was not done in time, as `sla_miss_callback` is told of it."""

    dag_id: str
    task_id: str
    execution_date: datetime


def deadlines(tasks: list[BaseOperator]) -> list[DeadlineAlert]:
    spans = sorted({task.sla for task in tasks if task.sla})
    return [DeadlineAlert(DeadlineReference("due_at"), span, _check(span)) for span in spans]


def _check(span: timedelta) -> Callable[[Context], None]:
    def check(context: Context) -> None:
        dag, run = context["dag"], context["dag_run"]
        undone = [ti for ti in run.get_task_instances() if ti.state not in ("success", "skipped")]
        late = sorted({ti.task_id for ti in undone if dag.get_task(ti.task_id).sla == span})
        if late and conf.getboolean("core", "check_slas", fallback=True):
            _report(dag, run.logical_date, late, undone)

    return check


def _report(dag: Any, date: datetime, late: list[str], undone: list[Any]) -> None:
    from runtime.airflow.mail import get_email_address_list, send_email

    def listed(task_ids: list[str]) -> str:
        return "\n".join(f"{task_id} on {date.isoformat()}" for task_id in task_ids)

    lists = listed(late), listed([ti.task_id for ti in undone])
    misses = [SlaMiss(dag.dag_id, task_id, date) for task_id in late]
    try:
        for callback in as_list(dag.sla_miss_callback):
            callback(dag, *lists, misses, undone)
    finally:
        emails = (get_email_address_list(dag.get_task(task_id).email) for task_id in late)
        if to := sorted(set().union(*emails)):
            body = "<pre>Late:\n{}\n\nNot done:\n{}</pre>".format(*map(html.escape, lists))
            send_email(to, f"SLA miss on DAG {dag.dag_id}", body)
