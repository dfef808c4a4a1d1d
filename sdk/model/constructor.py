"""What happens around an operator's `__init__`: defaults are filled in and mistakes refused.

Every class's `__init__` is wrapped on its own, so `default_args` reach a parameter only when no
subclass has passed it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from runtime.sdk.exceptions import ArgumentError
from runtime.sdk.model import scope
from runtime.sdk.support.checks import check_names
from runtime.sdk.support.semantics import current_semantics
from runtime.signatures import signature_of

if TYPE_CHECKING:
    from runtime.sdk.model.groups import TaskGroup
    from runtime.sdk.model.operator import BaseOperator

_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def _keywords(init: Callable[..., None]) -> dict[str, inspect.Parameter]:
    if own := getattr(init, "own_keywords", None):
        return dict(own)
    parameters = list(signature_of(init).parameters.values())[1:]
    return {parameter.name: parameter for parameter in parameters if parameter.kind in _BY_KEYWORD}


def accepted_arguments(cls: type) -> dict[str, inspect.Parameter]:
    """The parameters of the class's `__init__` and of those that it inherits."""
    if "_accepted_arguments" not in vars(cls):
        inits = [vars(base).get("__init__") for base in reversed(cls.__mro__[:-1])]
        found = {k: v for init in inits if init for k, v in _keywords(init).items()}
        cls._accepted_arguments = found  # type: ignore[attr-defined]
    accepted: dict[str, inspect.Parameter] = vars(cls)["_accepted_arguments"]
    return accepted


def show_inherited(cls: type, base: type) -> None:
    """Name in a signature what `**kwargs` passes to the classes short of `base`.

    Our operators share arguments through such classes, and DAG factories read only a signature.
    """
    between = [each for each in cls.__mro__[1:] if each not in base.__mro__]
    inits = [vars(each)["__init__"] for each in between if "__init__" in vars(each)]
    if inits and (own := vars(cls).get("__init__")):
        first, *rest = signature_of(own).parameters.values()
        if rest and rest[-1].kind is inspect.Parameter.VAR_KEYWORD:
            named = {k: v for init in (*inits[::-1], own) for k, v in _keywords(init).items()}
            keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in named.values()]
            own.__signature__ = inspect.Signature([first, *keywords, rest[-1]])


def defaults_for(group: TaskGroup | None, own: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """A task's own `default_args` over its groups', over its DAG's."""
    if group is None:
        return own or {}
    if own or group.default_args:
        return {**group.dag.default_args, **group.default_args, **(own or {})}
    return group.dag.default_args


def modernise(cls: type, given: dict[str, Any]) -> None:
    """Let the kind of file rewrite old keywords. A mapped task is built again when it runs."""
    group = scope.group_for(given.get("dag"), given.get("task_group"))
    if rewrite := (group.dag.semantics if group else current_semantics.get()).modernise:
        rewrite(cls, given)


def with_defaults(init: Callable[..., None]) -> Callable[..., None]:
    if hasattr(init, "applies_defaults"):
        return init
    parameters = _keywords(init)
    names = parameters.keys()
    required = {name for name in names if parameters[name].default is inspect.Parameter.empty}

    @functools.wraps(init)
    def construct(self: BaseOperator, /, *args: Any, **kwargs: Any) -> None:
        if args:
            raise ArgumentError(f"{type(self).__name__} takes only keyword arguments.")
        state = self.__dict__
        defaults = state.get("_inherited")
        is_outermost = defaults is None
        if defaults is None or "default_args" in kwargs:
            group = scope.group_for(kwargs.get("dag"), kwargs.get("task_group"))
            defaults = state["_inherited"] = defaults_for(group, kwargs.get("default_args"))
        for name in defaults:
            if name in names and name not in kwargs:
                kwargs[name] = defaults[name]
        modernise(type(self), kwargs)
        try:
            init(self, **kwargs)
        except TypeError as error:
            # With no deeper frame, Python refused the call itself.
            if error.__traceback__ and error.__traceback__.tb_next is None:
                explain_call(type(self), kwargs, required)
            raise
        if is_outermost:
            del state["_inherited"]
            self.wire_references()

    construct.applies_defaults = True  # type: ignore[attr-defined]
    construct.own_keywords = parameters  # type: ignore[attr-defined]
    return construct


def explain_call(cls: type, given: Mapping[str, Any], required: set[str]) -> None:
    """Raise if an argument is unknown or missing. A misspelling causes both, so it goes first."""
    task = f" (task {given['task_id']!r})" if "task_id" in given else ""
    try:
        check_names(cls.__name__ + task, given, accepted_arguments(cls))
        if missing := ", ".join(map(repr, sorted(required - given.keys()))):
            raise ArgumentError(f"{cls.__name__}{task} needs the argument {missing}.")
    except ArgumentError as error:
        raise error from None
