"""Waits for a Python function to return something true."""

from __future__ import annotations

import asyncio
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from runtime.triggers.base import TriggerEvent
from runtime.triggers.polling import PollingTrigger


class PythonTrigger(PollingTrigger):
    """Fires with the function's first true result. A plain function is called in a thread.

    The function is stored as `module:name`, so it must be at the top level of its module.
    """

    needs_dag_code = True

    def __init__(
        self,
        python_callable: Callable[..., Any] | str,
        op_args: Sequence[Any] = (),
        op_kwargs: Mapping[str, Any] | None = None,
        poke_interval: float = 60.0,
    ) -> None:
        super().__init__(poke_interval)
        is_path = isinstance(python_callable, str)
        self.python_callable = str(python_callable) if is_path else _path_of(python_callable)
        self.op_args = list(op_args)
        self.op_kwargs = dict(op_kwargs or {})
        self._function: Callable[..., Any] | None = None

    async def check(self) -> TriggerEvent | None:
        if self._function is None:
            self._function = await asyncio.to_thread(pkgutil.resolve_name, self.python_callable)
        if inspect.iscoroutinefunction(self._function):
            result = self._function(*self.op_args, **self.op_kwargs)
        else:
            result = await asyncio.to_thread(self._function, *self.op_args, **self.op_kwargs)
        if inspect.isawaitable(result):
            result = await result
        return TriggerEvent(result) if result else None


def _path_of(function: Any) -> str:
    if not inspect.isfunction(function) or "<" in function.__qualname__:
        raise ValueError(
            f"PythonTrigger cannot store {function!r}. Define the function at the top level of "
            "its module, or use PythonSensor, which takes any callable."
        )
    return f"{function.__module__}:{function.__qualname__}"
