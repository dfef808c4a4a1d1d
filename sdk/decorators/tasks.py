"""`@task` with its variants, and the decorators that go on top of it."""

from __future__ import annotations

import copy
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from runtime.sdk.exceptions import AirflowSkipException, ArgumentError
from runtime.sdk.model.context import Context
from runtime.sdk.model.decorator import Task, task_decorator_factory
from runtime.sdk.model.operator import BaseOperator, as_list
from runtime.sdk.model.typed_calls import Decorator
from runtime.sdk.model.xcom_arg import AnyOutput
from runtime.sdk.operators.python import (
    BranchPythonOperator,
    FunctionSensor,
    PythonOperator,
    ShortCircuitOperator,
)
from runtime.sdk.support.awaiting import is_pending
from runtime.sdk.support.checks import suggest

if TYPE_CHECKING:
    from runtime.sdk.model.options import (
        BashOptions,
        ExternalPythonOptions,
        SensorOptions,
        ShortCircuitOptions,
        TeardownOptions,
        VirtualenvOptions,
    )

P = ParamSpec("P")
T = TypeVar("T", bound=Task[..., Any, Any])


class SensorDecorator(Protocol):
    """The type of `task.sensor`."""

    @overload
    def __call__(
        self, function: Callable[P, Any], /, **options: Unpack[SensorOptions]
    ) -> Task[P, Any, AnyOutput[Any]]: ...
    @overload
    def __call__(self, **options: Unpack[SensorOptions]) -> SensorDecorator: ...


class BashDecorator(Protocol):
    """The type of `task.bash`."""

    @overload
    def __call__(
        self, function: Callable[P, Any], /, **options: Unpack[BashOptions]
    ) -> Task[P, Any, AnyOutput[Any]]: ...
    @overload
    def __call__(self, **options: Unpack[BashOptions]) -> BashDecorator: ...


class ShortCircuitDecorator(Protocol):
    """The type of `task.short_circuit`."""

    @overload
    def __call__(
        self, function: Callable[P, Any], /, **options: Unpack[ShortCircuitOptions]
    ) -> Task[P, Any, AnyOutput[Any]]: ...
    @overload
    def __call__(self, **options: Unpack[ShortCircuitOptions]) -> Decorator: ...


class VirtualenvDecorator(Protocol):
    """The type of `task.virtualenv`."""

    @overload
    def __call__(
        self, function: Callable[P, Any], /, **options: Unpack[VirtualenvOptions]
    ) -> Task[P, Any, AnyOutput[Any]]: ...
    @overload
    def __call__(self, **options: Unpack[VirtualenvOptions]) -> Decorator: ...


class ExternalPythonDecorator(Protocol):
    """The type of `task.external_python`."""

    @overload
    def __call__(
        self, function: Callable[P, Any], /, **options: Unpack[ExternalPythonOptions]
    ) -> Task[P, Any, AnyOutput[Any]]: ...
    @overload
    def __call__(self, **options: Unpack[ExternalPythonOptions]) -> Decorator: ...


class TeardownDecorator(Protocol):
    """The type of `teardown`."""

    @overload
    def __call__(
        self, function: Callable[P, Any], /, **options: Unpack[TeardownOptions]
    ) -> Task[P, Any, AnyOutput[Any]]: ...
    @overload
    def __call__(self, **options: Unpack[TeardownOptions]) -> TeardownDecorator: ...


class TaskDecorators(Decorator, Protocol):
    """The type of `task`, for type checkers and editors."""

    python: Decorator
    branch: Decorator
    short_circuit: ShortCircuitDecorator
    sensor: SensorDecorator
    bash: BashDecorator
    virtualenv: VirtualenvDecorator
    external_python: ExternalPythonDecorator
    branch_virtualenv: VirtualenvDecorator
    branch_external_python: ExternalPythonDecorator

    def run_if(
        self, condition: Callable[[Context], object], skip_message: str | None = None
    ) -> Callable[[T], T]: ...

    def skip_if(
        self, condition: Callable[[Context], object], skip_message: str | None = None
    ) -> Callable[[T], T]: ...


VARIANTS: dict[str, type[BaseOperator] | str] = {
    "python": PythonOperator,
    "branch": BranchPythonOperator,
    "short_circuit": ShortCircuitOperator,
    "sensor": FunctionSensor,
    "bash": "runtime.sdk.operators.bash:_BashFunction",
    "virtualenv": "runtime.sdk:PythonVirtualenvOperator",
    "external_python": "runtime.sdk:ExternalPythonOperator",
    "branch_virtualenv": "runtime.sdk:BranchPythonVirtualenvOperator",
    "branch_external_python": "runtime.sdk:BranchExternalPythonOperator",
}
"""The operator behind each `task.NAME`, or the path to import it from on first use."""


class _Tasks:
    """`task` itself: a decorator, with one for each kind of operator as its attributes."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.python(*args, **options)

    def __getattr__(self, name: str) -> Any:
        if name not in VARIANTS:
            raise AttributeError(f"There is no @task.{name}.{suggest(name, VARIANTS)}")
        variant = VARIANTS[name]
        operator = pkgutil.resolve_name(variant) if isinstance(variant, str) else variant
        return partial(task_decorator_factory, decorated_operator_class=operator)

    def run_if(self, condition: Callable[[Context], Any], skip_message: str | None = None) -> Any:
        """Skip the task unless `condition(context)` is true."""
        return _guard(condition, skip_message, runs_if=True)

    def skip_if(self, condition: Callable[[Context], Any], skip_message: str | None = None) -> Any:
        """Skip the task if `condition(context)` is true."""
        return _guard(condition, skip_message, runs_if=False)


_tasks: Any = _Tasks()
task: TaskDecorators = _tasks


def _guard(condition: Callable[[Context], Any], message: str | None, runs_if: bool) -> Any:
    def judge(answer: Any) -> None:
        holds, reason = answer if isinstance(answer, tuple) else (answer, None)
        if bool(holds) is not runs_if:
            raise AirflowSkipException(reason or message or "The task's condition said to skip.")

    async def judge_later(answer: Any) -> None:
        judge(await answer)

    def check(context: Context) -> Any:
        answer = condition(context)
        return judge_later(answer) if is_pending(answer) else judge(answer)

    def decorate(decorated: object) -> Task[..., Any, Any]:
        if not isinstance(decorated, Task):
            raise ArgumentError("run_if and skip_if go above @task, not below it.")
        return decorated.override(
            pre_execute=[*as_list(decorated.kwargs.get("pre_execute")), check]
        )

    return decorate


def _marked(function: Any, **marks: bool) -> Any:
    decorated = copy.copy(function) if isinstance(function, Task) else task(function)
    vars(decorated).update(marks)
    return decorated


def _setup(function: Any) -> Any:
    return _marked(function, is_setup=True)


def _teardown(function: Any = None, *, on_failure_fail_dagrun: bool = False) -> Any:
    if function is None:
        return lambda later: _teardown(later, on_failure_fail_dagrun=on_failure_fail_dagrun)
    return _marked(function, is_teardown=True, on_failure_fail_dagrun=on_failure_fail_dagrun)


def _result(function: Any) -> Any:
    return _marked(function, returns_dag_result=True)


setup: Decorator = _setup  # type: ignore[assignment]
"""A task that prepares something for the tasks between it and its teardown."""
teardown: TeardownDecorator = _teardown
"""A task that runs once the work above it has ended, if its setup succeeded."""
result: Decorator = _result  # type: ignore[assignment]
"""The task whose return value is the DAG's result."""
