"""Digests of an operator's arguments and of callbacks, which are the same at every import."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import PurePath

from runtime.sdk.masking import mask_value
from runtime.sdk.model.constructor import accepted_arguments
from runtime.sdk.model.mapped_operator import MappedOperator
from runtime.sdk.model.operator import BaseOperator
from runtime.sdk.model.xcom_arg import XComArg
from runtime.sdk.support.digests import digest

_DEEPEST = 8  # Which also ends a value that holds itself.


def arguments_digest(task: BaseOperator) -> str:
    """Of those beyond `BaseOperator`'s, which the spec has. A secret counts as its mask."""
    common = accepted_arguments(BaseOperator)
    if isinstance(task, MappedOperator):
        given = task.partial_kwargs
    else:
        names = {*task.template_fields, *accepted_arguments(type(task))}
        given = {name: value for name, value in vars(task).items() if name in names}
    own = {name: value for name, value in given.items() if name not in common}
    mapped = [{name: value} for name, value in task.expansion.written] if task.expansion else []
    text = ascii(mask_value(_steady([own, mapped], _DEEPEST)))
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def callbacks_digest(callbacks: Sequence[object]) -> str:
    """Tells two notifiers apart by their addresses, and two closures by what they hold."""
    text = ascii([_steady([digest(each), _held_by(each)], _DEEPEST) for each in callbacks])
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _held_by(callback: object) -> object:
    if isinstance(callback, partial):
        return [_held_by(callback.func), callback.args, callback.keywords]
    if inspect.isfunction(callback):
        held = [callback.__qualname__, callback.__defaults__, callback.__kwdefaults__]
        for cell in callback.__closure__ or ():
            with suppress(ValueError):  # Its variable has no value yet.
                held.append(cell.cell_contents)
        return held
    owner = getattr(callback, "__self__", callback)
    return [type(owner).__qualname__, getattr(owner, "__dict__", None)]


def _steady(value: object, depth: int) -> object:
    """Dates and other objects count only by their class, as they may differ at each import."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, XComArg | timedelta | PurePath):
        return repr(value)
    if depth and isinstance(value, Mapping):
        items = {str(_steady(key, 0)): _steady(item, depth - 1) for key, item in value.items()}
        return dict(sorted(items.items()))
    if depth and isinstance(value, list | tuple):
        return [_steady(item, depth - 1) for item in value]
    if depth and isinstance(value, set | frozenset):
        return sorted((_steady(item, depth - 1) for item in value), key=ascii)
    return type(value).__name__
