"""What the arguments of a `@dag` function become."""

from __future__ import annotations

from typing import Any

from runtime.sdk.model.argument_copier import Placeholder
from runtime.sdk.model.context import Context
from runtime.sdk.model.task_runtime import TaskRuntime


class DagParam(Placeholder):
    """A param's value in the run, which is what a `@dag` function gets for each argument."""

    is_from_trigger = True

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        """A template, so that an f-string gives the value when the task runs."""
        return "{{ params[" + repr(self.name) + "] }}"

    async def fetch(self, runtime: TaskRuntime) -> Any:
        return Context(runtime)["params"][self.name]
