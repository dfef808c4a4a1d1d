"""The exceptions that DAG files and tasks raise, under the names that Airflow gives them."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from runtime.sdk.location import Location, locate

if TYPE_CHECKING:
    from runtime.triggers.base import BaseTrigger


class AirflowException(Exception):
    """Base of the errors here. Raised from a task, it is an ordinary failure."""


class AirflowFailException(AirflowException):
    """Fail the task at once, whatever retries it has left."""


class AirflowSkipException(AirflowException):
    """End the task as skipped."""


class AirflowSensorTimeout(AirflowException):
    """A sensor ran out of time. It is not retried."""


class AirflowRescheduleException(AirflowException):
    """Give up the slot, and run the task again at a date (or epoch seconds) in the same try."""

    def __init__(self, reschedule_date: datetime | float) -> None:
        self.reschedule_date = reschedule_date


class AirflowNotFoundException(AirflowException):
    """A connection or another named thing does not exist."""


class AirflowConfigException(AirflowException):
    """A setting is missing or wrong."""


class AirflowBadRequest(AirflowException):
    """An outside system was asked for something that makes no sense."""


class AirflowOptionalProviderFeatureException(AirflowException):
    """A feature needs a package that is not installed."""


class AirflowTimetableInvalid(AirflowException):
    """A timetable cannot be used."""


class AirflowTaskTimeout(BaseException):
    """The task ran past a time limit. `except Exception` does not catch it."""


class AirflowTaskTerminated(BaseException):
    """The task was stopped from outside. It is not retried."""


class TaskDeferred(BaseException):
    """Wait for a trigger, then call the named method of a fresh operator."""

    def __init__(
        self,
        *,
        trigger: BaseTrigger,
        method_name: str | None,
        kwargs: dict[str, Any] | None = None,
        timeout: timedelta | float | None = None,
    ) -> None:
        self.trigger = trigger
        self.method_name = method_name
        self.kwargs = kwargs
        self.timeout = timeout


class TaskDeferralError(AirflowException):
    """A trigger failed, or the task cannot resume from it."""


class TaskDeferralTimeout(AirflowException):
    """A trigger did not fire in time."""


class DownstreamTasksSkipped(AirflowException):
    """End the task as a success, with no return value, and skip the tasks with these ids."""

    def __init__(self, *, tasks: list[str]) -> None:
        self.tasks = tasks


class XComNotFound(AirflowException):
    """An argument names a key that its task did not push."""


class UnmappableXComTypePushed(AirflowException, TypeError):
    """Other tasks are mapped over a value that is not a list, a tuple or a dict."""


class TaskNotFound(AirflowException, KeyError):
    """A DAG or a group has no task with that id."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the sentence in quotes.


class DagDefinitionError(AirflowException, ValueError):
    """A DAG cannot be built. The message starts with the file and line of the author's code."""

    def __init__(self, message: str, where: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.is_placed = where is not None
        self.file, self.line = where or locate()

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class ArgumentError(DagDefinitionError, TypeError):
    """An argument is unknown, missing or of the wrong type."""


class AirflowDagCycleException(DagDefinitionError):
    """Tasks depend on each other in a circle."""


class DuplicateTaskIdFound(DagDefinitionError):
    """Two tasks or groups of one DAG have the same id."""


class FailFastDagInvalidTriggerRule(DagDefinitionError):
    """A `fail_fast` DAG has a task that could run after a failure."""
