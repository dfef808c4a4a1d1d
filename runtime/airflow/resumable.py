"""What lets a retry find the job that an earlier try started in another system."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from datetime import timedelta
from typing import Any

from runtime.airflow.configuration import conf
from runtime.sdk.model import state_store
from runtime.sdk.model.constructor import with_defaults

log = logging.getLogger("runtime.task")


class TaskStateStore(state_store.TaskStateStore):
    """Follows the deployment's [state_store] settings."""

    def default_retention(self) -> timedelta:
        days = conf.getint("state_store", "default_retention_days", fallback=30)
        if days < 0:
            raise ValueError(
                f"[state_store] default_retention_days is {days}. Give 0 to keep state for good."
            )
        return timedelta(days=days) if days else state_store.NEVER_EXPIRE

    def ends_with_success(self) -> bool:
        return bool(conf.getboolean("state_store", "clear_on_success", fallback=False))


class ResumableJobMixin(ABC):
    """For an operator that submits one job and waits for it. It owns the job's stored id."""

    external_id_key = "remote_job_id"

    @with_defaults
    def __init__(self, *, durable: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.durable = durable

    def execute_resumable(self, context: Any) -> Any:
        """Rejoin a job that is under way, take one that succeeded, or else submit a new one."""
        store = context.get("task_state_store") if self.durable else None
        if store is not None and (job := store.get(self.external_id_key)):
            status = self.get_job_status(job, context)
            if self.is_job_active(status):
                log.info("Job %s of an earlier try is %s. Waiting for it again.", job, status)
                return self.poll_until_complete(job, context)
            if self.is_job_succeeded(status):
                log.info("Job %s of an earlier try has succeeded. Taking its result.", job)
                return self.get_job_result(job, context)
            log.warning("Job %s of an earlier try is %s. Submitting another.", job, status)
        job = self.submit_job(context)
        if store is not None and job is not None:
            store.set(self.external_id_key, job)
        self.poll_until_complete(job, context)
        return self.get_job_result(job, context)

    @abstractmethod
    def submit_job(self, context: Any) -> Any:
        """Start the job, and return its id."""

    @abstractmethod
    def get_job_status(self, external_id: Any, context: Any) -> str: ...

    @abstractmethod
    def is_job_active(self, status: str) -> bool: ...

    @abstractmethod
    def is_job_succeeded(self, status: str) -> bool: ...

    @abstractmethod
    def poll_until_complete(self, external_id: Any, context: Any) -> Any:
        """Wait for the job's end, and raise if it fails."""

    @abstractmethod
    def get_job_result(self, external_id: Any, context: Any) -> Any: ...
