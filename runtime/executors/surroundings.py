"""What logging, structlog and Sentry are told of the work that runs in the present context."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

from runtime.sdk.workloads import Workload

current_workload: ContextVar[Workload] = ContextVar("current_workload")
"""Set wherever task code runs, so that its records can be named and its run's secrets masked."""


def fields_of(workload: Workload | None) -> dict[str, Any]:
    if workload is None or workload.run is None:
        return {}
    fields = {"dag_id": workload.run.dag_id, "run_id": workload.run.run_id}
    if workload.task_id is None:
        return fields | {"task_id": None}
    place = {"map_index": workload.map_index, "try_number": workload.try_number}
    return {**fields, "task_id": workload.task_id, **place}


def prepare_libraries(workload: Workload) -> None:
    """Call it in the work's own context, once its DAG's file has imported what it uses."""
    if "sentry_sdk" in sys.modules:
        fork_sentry_scopes(fields_of(workload))
    if "structlog" in sys.modules:
        library = sys.modules.get("structlog.contextvars")
        if bind := getattr(library, "bind_contextvars", None):
            bind(**fields_of(workload))


def fork_sentry_scopes(tags: dict[str, Any]) -> None:
    """Sentry changes its scopes in place, so a copy of the context alone would share them."""
    scope: Any = getattr(sys.modules.get("sentry_sdk"), "Scope", None)
    if hasattr(scope, "set_isolation_scope"):  # Not before version 2, or while it is imported.
        scope.set_current_scope(scope.get_current_scope().fork())
        scope.set_isolation_scope(own := scope.get_isolation_scope().fork())
        for name, value in tags.items():
            if value is not None:
                own.set_tag(name, value)
