"""Checks the arguments of durable calls, and finds the journal of the try that makes them."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from runtime.errors import require_name
from runtime.sdk import codec
from runtime.sdk.model.context import current_context
from runtime.sdk.steps import Kind
from runtime.sdk.support.dates import to_seconds
from runtime.sdk.workloads import ExecuteTask

if TYPE_CHECKING:
    from runtime.sdk.durable.decorator import StepSpec


class HasDagId(Protocol):
    """A DAG object."""

    @property
    def dag_id(self) -> str: ...


class Wait(Struct):
    """A wait as the body asks for it. Its deadline is no part of its identity."""

    kind: Kind
    name: str
    deadline: float | datetime | None = None  # Seconds from now, or a moment.
    conf: dict[str, Any] | None = None


class RunningStep:
    """Owns what the code inside a step can ask about it."""

    __slots__ = ("_of_task", "emitted", "key", "name")

    def __init__(self, name: str, key: str, of_task: Callable[[], str] | None = None) -> None:
        self.name, self.key, self._of_task = name, key, of_task
        self.emitted = 0

    def idempotency_key(self) -> str:
        if self._of_task is None:  # Outside a task, each call is one of its own.
            self.key = self.key or os.urandom(16).hex()
            return self.key
        return hashlib.blake2b((self._of_task() + self.key).encode(), digest_size=16).hexdigest()


current_step: ContextVar[RunningStep | None] = ContextVar("current_step", default=None)

called_dags: ContextVar[dict[str, Any] | None] = ContextVar("called_dags", default=None)
"""A test sets it to learn what `call` was given, since it has no deployed DAGs to look in."""


class Journal(Protocol):
    """Records and replays the durable calls of one try. The task runner provides it."""

    async def step(self, spec: StepSpec, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...

    async def wait(self, wait: Wait) -> Any: ...

    async def emit(self, value: Any) -> None: ...

    def step_blocking(
        self, spec: StepSpec, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any: ...

    def wait_blocking(self, wait: Wait) -> Any: ...

    def emit_blocking(self, value: Any) -> None: ...


def journal_if_any() -> Journal | None:
    runtime = getattr(current_context.get(None), "runtime", None)
    if runtime is None or runtime.journal is None or type(runtime.workload) is not ExecuteTask:
        return None
    found: Journal = runtime.journal()
    return found


def journal(call: str, *, in_step: bool = False) -> Journal:
    if (found := journal_if_any()) is None:
        raise RuntimeError(f"durable.{call}() works only in a task that a runtime is running.")
    if not in_step and (running := current_step.get()):
        raise RuntimeError(
            f"durable.{call}() cannot be used inside the step {running.name!r}, which is "
            "recorded as a whole. Move it to the task's body."
        )
    return found


def sleep_of(until: float | timedelta | datetime) -> Wait:
    return Wait("sleep", "sleep", _deadline(until))


def receive_of(name: str, timeout: float | timedelta | datetime | None) -> Wait:
    deadline = None if timeout is None else _deadline(timeout)
    return Wait("receive", require_name("signal", name), deadline)


def call_of(dag: str | HasDagId, conf: Mapping[str, Any] | None) -> Wait:
    if conf is not None and not isinstance(conf, Mapping):
        raise TypeError(f"The conf {conf!r:.80} is not usable. Give names with values.")
    copied = codec.decode(codec.encode(dict(conf or {})))
    dag_id = require_name("DAG id", getattr(dag, "dag_id", dag))
    if (known := called_dags.get()) is not None:
        known[dag_id] = dag
    return Wait("call", dag_id, conf=copied)


def _deadline(until: float | timedelta | datetime) -> float | datetime:
    return until if isinstance(until, datetime) else to_seconds(until)
