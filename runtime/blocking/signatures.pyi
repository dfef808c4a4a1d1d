# Tells type checkers what becomes of an async method's signature when it is made to block.

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from runtime.blocking.client import SyncRun
from runtime.operations.run import Run

_P = ParamSpec("_P")
_T = TypeVar("_T")

def blocks(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate[Any, _P], _T]: ...
def gives_run(
    method: Callable[Concatenate[Any, _P], Coroutine[Any, Any, Run[_T]]],
) -> Callable[Concatenate[Any, _P], SyncRun[_T]]: ...
def iterates(
    method: Callable[Concatenate[Any, _P], AsyncIterator[_T]],
) -> Callable[Concatenate[Any, _P], Iterator[_T]]: ...
