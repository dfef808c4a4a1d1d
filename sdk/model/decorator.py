"""`Task`: a decorated function, each call of which adds a task to the DAG."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, get_origin

from runtime.sdk.exceptions import ArgumentError, DagDefinitionError
from runtime.sdk.model import scope
from runtime.sdk.model.constructor import accepted_arguments, defaults_for, modernise
from runtime.sdk.model.context import current_context
from runtime.sdk.model.context_keys import NATIVE_KEYS
from runtime.sdk.model.groups import TaskGroup
from runtime.sdk.model.mapping import (
    Expansion,
    MappedArgument,
    MappedKeywords,
    Product,
    Rows,
    expand_task,
    refuse_repeats,
)
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.typed_calls import Calls, Out_co
from runtime.sdk.model.xcom_arg import AnyOutput, PlainXComArg
from runtime.sdk.support.calling import parameters_of
from runtime.sdk.support.checks import check_names
from runtime.sdk.support.semantics import current_semantics

if TYPE_CHECKING:
    from runtime.sdk.model.typed_calls import ListOutput

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Decorated:
    """What decorated tasks and groups share: a function, its options, and fixed arguments."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        if isinstance(function, Decorated) or not callable(function):
            raise ArgumentError(
                f"Only a function can be decorated, not {function!r}. Give options by keyword."
            )
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self.function = function
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.kwargs = options
        self.fixed: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"<decorated function {self.name}>"

    def override(self, **options: Any) -> Self:
        """A copy with other options, such as another id."""
        changed = copy.copy(self)
        changed.kwargs = self.kwargs | options
        return changed

    def partial(self, **arguments: Any) -> Self:
        """Fix the arguments that all instances share; `expand` then maps the others."""
        self._check_keywords(arguments)
        changed = copy.copy(self)
        changed.fixed = self.fixed | arguments
        return changed

    def _check_keywords(self, arguments: Mapping[str, Any]) -> None:
        parameters = parameters_of(self.function)
        if not parameters.takes_any_keyword:
            check_names(f"{self.name}()", arguments, parameters.keywords)
        refuse_repeats(self.fixed, arguments)


class Task(Decorated, Calls[P, Callable[P, Any], Out_co], Generic[P, R_co, Out_co]):
    """Call it inside a DAG to add a task. `.function` is the function itself, for tests."""

    function: Callable[P, Any]
    is_setup = False
    is_teardown = False
    on_failure_fail_dagrun = False
    returns_dag_result = False

    def __init__(
        self,
        function: Callable[..., Any],
        operator_class: type[BaseOperator],
        options: dict[str, Any],
    ) -> None:
        super().__init__(function, options)
        self.operator_class = operator_class
        self._returns_mapping = _returns_mapping(function)
        modernise(operator_class, options)
        check_names(f"@task on {self.name}()", options, accepted_arguments(operator_class))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """On a method, pass the object as the first argument."""
        if instance is None:
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        return bound

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> PlainXComArg[R_co]:
        self._check_keywords(kwargs)
        return self._add(args, self.fixed | kwargs).output

    def expand(self, **mapped: Any) -> ListOutput[R_co]:
        """Run once for each combination of the arguments' items."""
        self._check_keywords(mapped)
        expansion = Product(mapped)
        items = {name: MappedArgument(expansion, name, renders=True) for name in mapped}
        return self._add((), self.fixed | items, expansion).output

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> ListOutput[R_co]:
        """Run once for each dict of arguments. Unless `strict`, these override `partial`'s."""
        expansion = Rows(kwargs)
        task: Any = self._add((), dict(self.fixed), expansion)
        inherited = {name: task.op_kwargs[name] for name in task.op_kwargs.keys() - self.fixed}
        task.op_kwargs = MappedKeywords(expansion, self.fixed, inherited, strict)
        return AnyOutput(task)

    def _add(
        self, args: Sequence[Any], kwargs: dict[str, Any], expansion: Expansion | None = None
    ) -> BaseOperator:
        options: dict[str, Any] = {"task_id": self.name, **self.kwargs}
        group = scope.group_for(options.get("dag"), options.get("task_group"))
        if group is not None:
            options["task_id"] = group.unused_name(options["task_id"])
        elif current_context.get(None) is not None:
            raise DagDefinitionError(
                f"{self.name}() was called inside a running task, where it cannot add a task. "
                f"Call it in the DAG, or call {self.name}.function() to run its code here."
            )
        defaults = defaults_for(group, options.get("default_args"))
        if options.get("multiple_outputs") is None:
            options["multiple_outputs"] = defaults.get("multiple_outputs", self._returns_mapping)
        lacks = self._complete(args, kwargs, defaults, group, expansion)
        options.update(python_callable=self.function, op_args=args, op_kwargs=kwargs)
        task = self.operator_class(**options)
        task.is_decorated = True
        if lacks:
            vars(task)["lacks"] = lacks
        task.custom_operator_name = task.custom_operator_name or _NAMES.get(task.task_type)
        task.doc_md = task.doc_md or (None if task.doc else self.function.__doc__)
        if expansion is not None:
            expand_task(task, expansion)
        self._give_role(task)
        return task

    def _complete(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        defaults: Mapping[str, Any],
        group: TaskGroup | None,
        expansion: Expansion | None,
    ) -> list[str]:
        """Add the `default_args` that the function takes, and refuse a call that cannot work.

        Return the parameters that are left for resources, which are known only to a runtime.
        """
        lacks = []
        parameters = parameters_of(self.function)
        try:
            given = parameters.signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"{self.name}() cannot be called so: {error}.") from None
        context_keys = group.dag.context_keys if group else NATIVE_KEYS
        for name, parameter in parameters.signature.parameters.items():
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name in given or is_variadic:
                continue
            if name in defaults:
                kwargs[name] = defaults[name]
            elif name in context_keys:
                if parameter.default is not None and parameter.default is not parameter.empty:
                    raise ArgumentError(
                        f"The default of {name!r} in {self.name}() would never be used, because "
                        "the context has a key of that name. Rename it, or make the default None."
                    )
            elif parameter.default is parameter.empty and not isinstance(expansion, Rows):
                if name not in parameters.keywords or not self._takes_resources(group):
                    raise ArgumentError(f"{self.name}() needs the argument {name!r}.")
                lacks.append(name)
        return lacks

    def _takes_resources(self, group: TaskGroup | None) -> bool:
        takes = getattr(self.operator_class, "takes_resources", None)
        return bool(takes and takes(group.dag.semantics if group else current_semantics.get()))

    def _give_role(self, task: BaseOperator) -> None:
        if self.is_setup:
            task.as_setup()
        if self.is_teardown:
            if "trigger_rule" in self.kwargs:
                raise ArgumentError(f"The teardown {self.name}() cannot have a trigger_rule.")
            task.as_teardown(on_failure_fail_dagrun=self.on_failure_fail_dagrun)
        if self.returns_dag_result:
            task.dag.add_result(task.output)

    def override(self, *, on_failure_fail_dagrun: bool | None = None, **options: Any) -> Self:
        changed = super().override(**options)
        if on_failure_fail_dagrun is not None:
            changed.on_failure_fail_dagrun = on_failure_fail_dagrun
        return changed


_NAMES = {
    "PythonOperator": "@task",
    "BranchPythonOperator": "@task.branch",
    "ShortCircuitOperator": "@task.short_circuit",
    "FunctionSensor": "@task.sensor",
}


def _returns_mapping(function: Callable[..., Any]) -> bool:
    """Whether the return annotation is a kind of dict whose keys can be text."""
    annotation = parameters_of(function).signature.return_annotation
    if annotation is inspect.Signature.empty:
        return False
    if isinstance(annotation, str):
        names = getattr(inspect.unwrap(function), "__globals__", {})
        try:
            annotation = eval(annotation, names)
        except Exception:
            return False  # It names something that exists only for type checkers.
    kind, parts = get_origin(annotation) or annotation, getattr(annotation, "__args__", ())
    has_text_keys = not parts or parts[0] not in (int, float, bool, bytes)
    return isinstance(kind, type) and issubclass(kind, Mapping) and has_text_keys


def task_decorator_factory(
    python_callable: Callable[..., Any] | None = None,
    *,
    decorated_operator_class: type[BaseOperator],
    **options: Any,
) -> Any:
    """Make a decorator from an operator that takes `python_callable`, `op_args` and `op_kwargs`.
    It works bare and with options."""
    if python_callable is None:
        return lambda function: Task(function, decorated_operator_class, options)
    return Task(python_callable, decorated_operator_class, options)
