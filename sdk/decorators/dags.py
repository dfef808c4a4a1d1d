"""`DAG` and `@dag`. They stand above the model, since a DAG decorates tasks and compiles itself."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, cast, overload

from runtime.sdk.exceptions import DagDefinitionError
from runtime.sdk.location import author_frame
from runtime.sdk.model import scope
from runtime.sdk.model.argument_copier import ArgumentCopier
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.typed_params import TypedParam
from runtime.sdk.model.xcom_arg import PlainXComArg
from runtime.sdk.support import outside
from runtime.sdk.support.calling import parameters_of
from runtime.sdk.support.semantics import current_semantics
from runtime.sdk.support.typed import Result
from runtime.sdk.support.value_types import type_of

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from datetime import datetime
    from re import Pattern
    from types import EllipsisType

    from runtime.sdk.spec import DagSpec

P = ParamSpec("P")
R = TypeVar("R")


class DAG(BaseDAG, Generic[Result]):
    """Tasks made inside `with DAG(...)` join it. An argument left as None takes its default from
    `runtime.sdk.support.semantics`."""

    def compile(self) -> DagSpec:
        """Check the whole DAG, and give the plain data that the engine schedules from."""
        from runtime.sdk.compile.compiler import compile_dag

        return compile_dag(self)

    def test(
        self,
        *,
        logical_date: datetime | str | EllipsisType | None = ...,
        run_conf: Mapping[str, Any] | None = None,
        mark_success_pattern: str | Pattern[str] | None = None,
        signals: Iterable[tuple[str, Any]] = (),
    ) -> Any:
        """Run the DAG once, one task at a time on this thread, and give the finished run.

        `signals` are names with payloads, which the run is sent as it begins.
        """
        return outside.local("whole_runs:run_dag")(
            self,
            logical_date=logical_date,
            conf=run_conf,
            mark_success=mark_success_pattern,
            signals=signals,
        )

    @property
    def task(self) -> Any:
        """`@dag.task` is `@task` for this DAG."""
        from runtime.sdk.decorators.tasks import task

        return functools.partial(task, dag=self)


# The model knows only `BaseDAG`, of which none is ever made.
collect = cast("Callable[[], AbstractContextManager[list[DAG]]]", scope.collect)


class DagFunction(Protocol[P, Result]):
    """What `@dag` gives. An argument that a call leaves out must come in each run's conf."""

    dag_id: str

    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> DAG[Result]: ...
    @overload
    def __call__(self) -> DAG[Result]: ...  # type: ignore[overload-cannot-match]


class _DagDecorator(Protocol):
    """The type of `dag(...)`."""

    @overload
    def __call__(self, function: Callable[P, None], /) -> DagFunction[P, Any]: ...
    @overload
    def __call__(self, function: Callable[P, PlainXComArg[R]], /) -> DagFunction[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> DagFunction[P, R]: ...


@overload
def dag(function: Callable[P, None], /) -> DagFunction[P, Any]: ...
@overload
def dag(function: Callable[P, PlainXComArg[R]], /) -> DagFunction[P, R]: ...
@overload
def dag(function: Callable[P, R], /) -> DagFunction[P, R]: ...
@overload
def dag(dag_id: str = "", **options: Any) -> _DagDecorator: ...
def dag(dag_id: Any = "", *, dag_class: type[DAG] = DAG, **options: Any) -> Any:
    """Turn a function into one that builds a DAG. Its arguments become params, which their
    annotations check and convert, and a task's output that it returns becomes the DAG's result."""
    caller = sys._getframe(1)
    names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)
    classes = {name: value for name, value in names.items() if callable(value)}

    def decorate(function: Callable[..., object]) -> Callable[..., DAG]:
        name = dag_id if dag_id and isinstance(dag_id, str) else function.__name__

        @functools.wraps(function)
        def build(*args: Any, **kwargs: Any) -> DAG:
            signature = parameters_of(function).signature
            is_typed = current_semantics.get().annotations_bind_conf
            call = (signature.bind_partial if is_typed else signature.bind)(*args, **kwargs)
            call.apply_defaults()
            with dag_class(name, **options) as built:
                _attribute(built, function)
                for key, parameter in signature.parameters.items():
                    if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                        call.arguments[key] = built.param(key, call.arguments.get(key, ...))
                if is_typed:
                    _bind_conf(built, function, classes)
                _take_result(built, function(*call.args, **call.kwargs))
            return built

        vars(build)["dag_id"] = name
        return build

    return decorate(dag_id) if callable(dag_id) else decorate


def _bind_conf(built: DAG, function: Callable[..., object], names: Mapping[str, Any]) -> None:
    parameters = parameters_of(function)
    named = {*parameters.positional, *parameters.keywords}
    built.refuses_other_keys = bool(named) and not parameters.takes_any_keyword
    for name in named:
        param, written = built.params.get_param(name), parameters.signature.parameters[name]
        # A `Param` with keywords has its own rules.
        if not param.schema and (annotation := type_of(function, written.annotation, names)):
            built.params[name] = TypedParam(param, annotation)


def _take_result(built: DAG, returned: object) -> None:
    """An Airflow file may return anything, and so may a DAG that has declared its result."""
    is_meant = built.semantics.result_from_any_return and built.result is None
    if isinstance(returned, PlainXComArg):
        built.add_result(returned)
    elif is_meant and isinstance(returned, BaseOperator):
        built.add_result(returned.output)
    elif is_meant and ArgumentCopier(returned).references:
        raise DagDefinitionError(
            f"DAG {built.dag_id!r} returns {returned!r:.200}, but a result is the output of one "
            "task. Pass the values to a last task and return its output, or return nothing.",
            built.location,
        )


def _attribute(built: DAG, function: Callable[..., object]) -> None:
    """A DAG belongs to the file whose top level builds it, or else to its function's."""
    built.doc_md = built.doc_md or function.__doc__
    if author_frame().f_code.co_name != "<module>":
        built.fileloc = os.path.abspath(function.__code__.co_filename)
        built.module = function.__module__
