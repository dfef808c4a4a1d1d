"""Compares our tasks, edges and rules with the DAG as Airflow stored it, and with its runs."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from runtime.adoption.findings import DagFindings, Difference
from runtime.sdk.spec import DagSpec

RULES = {"trigger_rule": "all_success", "depends_on_past": False, "wait_for_downstream": False}
"""What decides whether a task runs, with the value that Airflow leaves out."""


def compare_graph(findings: DagFindings, spec: DagSpec, stored: dict[str, Any]) -> None:
    ours = {task.task_id: task for task in spec.tasks}
    theirs = {task["task_id"]: task for task in map(_unwrapped, stored.get("tasks", ()))}
    findings.compared["task"] += len(theirs)
    compare_task_ids(findings, spec, theirs)
    upstream: dict[str, set[str]] = {task_id: set() for task_id in theirs}
    for task_id, task in theirs.items():
        for below in _unwrapped(task.get("downstream_task_ids", ())):
            upstream.setdefault(below, set()).add(task_id)
            findings.compared["edge"] += 1
    shared = ours.keys() & theirs.keys()
    for task in (task for task in spec.tasks if task.task_id in shared):
        # An edge of a task that only one side has is no difference of its own.
        before, here = upstream[task.task_id], set(task.upstream)
        if before & shared != here & shared:
            subject = f"what {task.task_id} comes after"
            findings.add(Difference("edges", subject, _listed(before), _listed(here)))
        arguments = theirs[task.task_id] | theirs[task.task_id].get("partial_kwargs", {})
        for name, default in RULES.items():
            if (value := arguments.get(name, default)) != getattr(task, name):
                subject = f"{name} of {task.task_id}"
                findings.add(Difference("rule", subject, str(value), str(getattr(task, name))))


def compare_task_ids(
    findings: DagFindings, spec: DagSpec, theirs: Collection[str], run_id: str | None = None
) -> None:
    ours = {task.task_id for task in spec.tasks}
    for task_id in sorted(ours.symmetric_difference(theirs)):
        sides = ("no such task", "a task") if task_id in ours else ("a task", "no such task")
        findings.add(Difference("tasks", task_id, *sides), run_id)


def _unwrapped(value: Any) -> Any:
    return value["__var"] if isinstance(value, dict) and "__var" in value else value


def _listed(task_ids: Collection[str]) -> str:
    return ", ".join(sorted(task_ids)) or "no task"
