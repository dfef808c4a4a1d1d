"""Tells the host's log handlers, and so its error tracker, of failed tasks and callbacks."""

from __future__ import annotations

import logging
from contextvars import copy_context

from runtime.core.changes import Failure
from runtime.executors.logs import FAILURE_LOGGER
from runtime.executors.runner_errors import rebuild
from runtime.executors.surroundings import fork_sentry_scopes
from runtime.sdk.workloads import Error, ExecuteCallback

log = logging.getLogger(FAILURE_LOGGER)


def log_task_failure(failure: Failure) -> None:
    """Only a task's last failure is an error, so that a retry that succeeds pages nobody."""
    fields = {
        "dag_id": failure.run.dag_id,
        "run_id": failure.run.run_id,
        "task_id": failure.task_id,
        "map_index": failure.map_index,
        "try_number": failure.try_number,
    }
    message = "Task %(task_id)r of DAG %(dag_id)r failed in run %(run_id)r, on try %(try_number)d."
    if failure.will_retry:
        _log(logging.WARNING, f"{message} It will be tried again.", fields, failure.error)
    else:
        _log(logging.ERROR, message, fields, failure.error)


def log_callback_failure(call: ExecuteCallback, error: Error) -> None:
    run = call.run
    fields: dict[str, object] = {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "task_id": call.task_id,
    }
    message = f"The {call.kind} callback failed in run %(run_id)r of DAG %(dag_id)r."
    if call.lapse:
        fields["asset"] = call.lapse.uri
        message = "The stale callback of asset %(asset)r failed in DAG %(dag_id)r."
    _log(logging.ERROR, message, fields, error)


def _log(level: int, message: str, fields: dict[str, object], error: Error) -> None:
    """The exception is rebuilt from masked text: the real one's frames could hold secrets."""
    if log.isEnabledFor(level):
        exception = rebuild(error)
        exc_info = type(exception), exception, None
        record = log.makeRecord(log.name, level, __file__, 0, message, (fields,), exc_info)
        # Not as `extra`, which refuses a field that the host's record factory has set.
        vars(record).update(fields)
        record.exc_text = error.traceback.rstrip() or str(error)
        copy_context().run(_handle, record, fields)


def _handle(record: logging.LogRecord, fields: dict[str, object]) -> None:
    fork_sentry_scopes(fields)  # Or the host and all later tasks would have it as a breadcrumb.
    log.handle(record)
