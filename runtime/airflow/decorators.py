"""`@task` with the variants that providers declare, and what those are built from."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from runtime import sdk
from runtime.airflow.bases import BaseOperator
from runtime.airflow.providers import ProvidersManager
from runtime.sdk.model import scope
from runtime.sdk.operators.python import CallsFunction

TaskDecorator = Callable[..., Any]

_SCRIPT = """\
from __future__ import annotations
import sys
import {pickling_library} as serializer

{python_callable_source}

with open(sys.argv[1], "rb") as file:
    data = file.read()
call = serializer.loads(data) if data else {{"args": (), "kwargs": {{}}}}
result = {python_callable}(*call["args"], **call["kwargs"])
with open(sys.argv[2], "wb") as file:
    serializer.dump(result, file)
"""


class _Tasks:
    """Airflow's `task`: our decorators, and those that providers add."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        return sdk.task(*args, **options)

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(sdk.task, name)
        except AttributeError as error:
            if name.startswith("_"):
                raise
            if path := ProvidersManager().task_decorator_paths.get(name):
                return pkgutil.resolve_name(path)
            raise AttributeError(f"{error} If it is a provider's, install that.") from None


task = _Tasks()


class DecoratedOperator(CallsFunction, BaseOperator):
    """Goes before another operator among a class's bases, and holds the function."""

    template_fields: Collection[str] = ("op_args", "op_kwargs")

    def __init__(self, *, kwargs_to_upstream: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**(kwargs_to_upstream or {}) | kwargs)

    def get_python_source(self) -> str:
        """The function without its decorators."""
        from runtime.sdk.operators.virtualenv import definition_of

        return str(definition_of(self.python_callable)["source"])


def get_unique_task_id(task_id: str, dag: Any = None, task_group: Any = None) -> str:
    group = scope.group_for(dag, task_group)
    return group.unused_name(task_id) if group else task_id


def write_python_script(jinja_context: dict[str, Any], filename: str) -> None:
    """The script with which `@task.docker` calls a function: `script.py ARGUMENTS RESULT`."""
    Path(filename).write_text(_SCRIPT.format_map(jinja_context), encoding="utf-8")
