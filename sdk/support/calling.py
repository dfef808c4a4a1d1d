"""Calls an author's function with its own arguments and the context keys that it asks for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from runtime.signatures import signature_of

Kind = inspect.Parameter

current_resources: ContextVar[Mapping[str, object] | None] = ContextVar("resources", default=None)
"""What the embedding program lends to the tasks that run in its process, by name."""


class Parameters:
    """What a function takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self.signature = signature_of(function)
        except ValueError:  # Some built-in functions do not say.
            self.signature = inspect.Signature([Kind("args", Kind.VAR_POSITIONAL)])
        every = self.signature.parameters.values()
        by_position = (Kind.POSITIONAL_ONLY, Kind.POSITIONAL_OR_KEYWORD)
        by_keyword = (Kind.POSITIONAL_OR_KEYWORD, Kind.KEYWORD_ONLY)
        self.positional = [p.name for p in every if p.kind in by_position]
        self.keywords = [p.name for p in every if p.kind in by_keyword]
        self.takes_any_keyword = any(p.kind is Kind.VAR_KEYWORD for p in every)


_known: WeakKeyDictionary[Callable[..., Any], Parameters] = WeakKeyDictionary()


def parameters_of(function: Callable[..., Any]) -> Parameters:
    try:
        return _known[function]
    except (KeyError, TypeError):
        parameters = Parameters(function)
    with suppress(TypeError):  # Not everything callable can be hashed and weakly referred to.
        _known[function] = parameters
    return parameters


def context_keywords(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    context: Mapping[str, Any],
) -> dict[str, Any]:
    """`kwargs`, with each key of the context that the function takes and is not given."""
    parameters = parameters_of(function)
    given = parameters.positional[: len(args)]
    keywords = dict(kwargs)
    for name in context if parameters.takes_any_keyword else parameters.keywords:
        if name not in keywords and name not in given and name in context:
            keywords[name] = context[name]
    return keywords


def call_with_context(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    context: Mapping[str, Any],
) -> Any:
    return function(*args, **context_keywords(function, args, kwargs, context))
