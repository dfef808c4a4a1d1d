"""The errors that operations raise. Each names the thing, the cause and the remedy."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from typing import Literal

LONGEST_NAME = 250


class OperationError(Exception):
    """An operation was refused or could not be done."""


class NotFound(OperationError, LookupError):
    """There is no such DAG, run, task or other named thing."""


class Conflict(OperationError):
    """The request is sound but the present state does not allow it."""


class Changed(Conflict):
    """What the request was to act on no longer has the revision that the request names."""


class NotAllowed(OperationError):
    """Only certain people may do this, and the one who asks is not among them."""


class InvalidInput(OperationError, ValueError):
    """An argument or a setting is wrong. `fields` says what is wrong with each param, by name."""

    def __init__(self, message: str, fields: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.fields = dict(fields or {})


class NotRunning(OperationError):
    """The runtime is not started, has stopped, or was ended by a fatal error."""


class RunFailed(OperationError):
    """A run whose result was asked for did not succeed, or the task of its result did not."""

    def __init__(
        self,
        message: str,
        task_id: str | None = None,
        error: str | None = None,
        state: Literal["failed", "cancelled"] = "failed",
        *,
        dag_id: str = "",
        run_id: str = "",
    ) -> None:
        super().__init__(message)
        self.dag_id, self.run_id = dag_id, run_id
        self.state: Literal["failed", "cancelled"] = state
        self.task_id, self.error = task_id, error

    @property
    def error_type(self) -> str | None:
        """The name of the class of the task's exception, if an exception was the cause."""
        name = (self.error or "").partition(": ")[0].rpartition(".")[2]
        return name if name.isidentifier() else None


def require_name(kind: str, name: object) -> str:
    if isinstance(name, str) and name.isprintable() and 0 < len(name.encode()) <= LONGEST_NAME:
        return name
    raise InvalidInput(
        f"The {kind} {name!r:.80} is not usable. Give 1 to {LONGEST_NAME} bytes of printable text."
    )


def unknown_dag(dag_id: str, known: Iterable[str], hint: str = "") -> NotFound:
    remedy = suggestion(dag_id, known, "See `runtime dags list`.")
    return NotFound(f"There is no DAG {dag_id!r}. {remedy} {hint}".rstrip())


def retired_dag(dag_id: str, file: str) -> Conflict:
    return Conflict(
        f"DAG {dag_id!r} is retired, as {file} no longer defines it. "
        "Restore it there to run it again."
    )


def unknown_backfill(backfill_id: int) -> NotFound:
    return NotFound(f"There is no backfill {backfill_id}. See `runtime backfill list`.")


def unknown_schedule(schedule_id: str) -> NotFound:
    return NotFound(f"There is no schedule {schedule_id!r}. See `runtime schedules list`.")


def unknown_run(dag_id: str, run_id: str) -> NotFound:
    return NotFound(f"DAG {dag_id!r} has no run {run_id!r}. See `runtime runs list {dag_id}`.")


def of_project(project: str | None) -> str:
    """What follows the name of a variable, a connection or a pool, unless it is shared."""
    return f" of the project {project!r}" if project else ""


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    """The remedy for a name that is not among the known ones."""
    similar = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean {similar[0]!r}?" if similar else otherwise
