"""Stands in for a name that Airflow has and we lack, so that only its use fails.

A file may import it, annotate with it, derive a class from it and decorate with it.
"""

from __future__ import annotations

import functools
import inspect
from abc import ABCMeta
from collections.abc import Callable
from typing import Any, NoReturn, Union

from runtime.airflow.unsupported import why_not


class Unsupported(NotImplementedError):
    """Code has used a part of Airflow that we do not have."""


class Refused:
    """A function or a value. Whatever would take an answer from it fails."""

    def __init__(self, path: str, home: str) -> None:
        self._path, self._home = path, home
        self.__name__ = self.__qualname__ = path.rpartition(".")[2]

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise Unsupported(why_not(self._path, self._home))

    __bool__ = __str__ = __int__ = __float__ = __index__ = __fspath__ = __len__ = _refuse
    __iter__ = __contains__ = __setitem__ = __enter__ = __exit__ = __add__ = __radd__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __clause_element__ = _refuse  # SQLAlchemy asks for this.
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<unsupported {self._path}>"

    def __eq__(self, other: object) -> bool:
        """`typing` compares it with types. Against data, False might be the wrong answer."""
        return self._refuse() if isinstance(other, str | int | float) else self is other

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 1:
            self._refuse()
        if isinstance(args[0], type):
            return refused_class(self._path, self._home)
        return self._decorate(args[0]) if inspect.isfunction(args[0]) else self._refuse()

    def _decorate(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def refuse(*args: object, **kwargs: object) -> NoReturn:
            self._refuse()

        return refuse

    def __getattr__(self, name: str) -> Refused:
        if name.startswith("_"):
            raise AttributeError(name)
        return Refused(f"{self._path}.{name}", self._home)

    # It may be an alias of a type.

    def __getitem__(self, key: object) -> Refused:
        return self

    def __or__(self, other: Any) -> Any:
        return Union[self, other]  # noqa: UP007

    __ror__ = __or__

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (refused_class(self._path, self._home),)


class RefusedDecorators(Refused):
    """A function that is called with options to make a decorator."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        decorator = Refused(self._path, self._home)
        return decorator(*args) if args and inspect.isfunction(args[0]) else decorator


class _RefusedClass(ABCMeta):
    """Gives the class's columns, members and class methods, each of them refused."""

    def __getattr__(cls, name: str) -> Refused:
        # A subclass may be an operator, which is asked what it has.
        if name.startswith("_") or "_refused" not in vars(cls):
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}")
        value: Refused = getattr(vars(cls)["_refused"], name)
        return value


@functools.cache
def refused_class(path: str, home: str) -> type:
    refused = Refused(path, home)
    module, _, name = path.rpartition(".")
    members = {
        "__module__": module,
        "__init__": refused._refuse,
        "__clause_element__": refused._refuse,
        "__init_subclass__": lambda cls, **options: None,
        "__class_getitem__": lambda cls, key: cls,
        "_refused": refused,
    }
    return _RefusedClass(name, (), members)
