"""Writes what type checkers and editors know of `SyncClient`, and of the options of `@task`."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path

from runtime.blocking.deriving import members_of
from runtime.operations import Operations
from runtime.operations.run import Run
from runtime.sdk.decorators.tasks import VARIANTS
from runtime.sdk.model.operator import BaseOperator

ROOT = Path(__file__).parents[1]

HEAD = """\
# `make docs` writes this file.

from datetime import datetime, timedelta
from typing import Any, Generic, Self

from runtime.blocking.deriving import Blocking
from runtime.blocking.signatures import blocks, gives_run, iterates
from runtime.operations import Operations
from runtime.operations.run import Run
from runtime.queries.records import RunView
from runtime.sdk.support.typed import Result
from runtime.states import RunState

class BlockingOperations(Blocking):
"""


def lines(cls: type, name_in_stub: str) -> Iterator[str]:
    for name, member in members_of(cls).items():
        signature = inspect.signature(getattr(member, "fget", member))
        returned = signature.return_annotation
        if isinstance(member, property):
            yield "    @property\n"
        if isinstance(member, property) or returned in ("Self", "Result"):
            yield f"    def {name}{signature}: ...\n".replace("'", "")
        elif inspect.isasyncgenfunction(member):
            yield f"    {name} = iterates({name_in_stub}.{name})\n"
        else:
            how = "gives_run" if re.match(r"Run\b", returned) else "blocks"
            yield f"    {name} = {how}({name_in_stub}.{name})\n"


def stub() -> str:
    run = "\nclass BlockingRun(Blocking, Generic[Result]):\n"
    return "".join([HEAD, *lines(Operations, "Operations"), run, *lines(Run, "Run[Any]")])


OPTIONS_HEAD = """\
# `make docs` writes this file from the operators' constructors. Only type checkers import it.

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from types import EllipsisType
from typing import Any, TypedDict

from runtime.sdk.model.context import Context
from runtime.sdk.model.dag import BaseDAG
from runtime.sdk.model.groups import TaskGroup
from runtime.sdk.model.operator import Callback, Callbacks
from runtime.sdk.model.retry_policy import RetryPolicy


class TaskOptions(TypedDict, total=False):
"""

TEARDOWN = """

class TeardownOptions(TypedDict, total=False):
    on_failure_fail_dagrun: bool
"""


def options_of(variant: str) -> dict[str, str]:
    found, operator = {}, VARIANTS[variant]
    operator = pkgutil.resolve_name(operator) if isinstance(operator, str) else operator
    for cls in reversed(operator.__mro__):
        if issubclass(cls, BaseOperator) and "__init__" in vars(cls):
            found |= inspect.unwrap(cls.__init__).__annotations__
    given = ("python_callable", "op_args", "op_kwargs", "bash_command", "kwargs", "return")
    return {name: f"    {name}: {hint}\n" for name, hint in found.items() if name not in given}


def options() -> str:
    common = options_of("python")
    parts = [OPTIONS_HEAD, *common.values()]
    for variant in ("sensor", "bash", "short_circuit", "virtualenv", "external_python"):
        name = variant.title().replace("_", "")
        parts.append(f"\n\nclass {name}Options(TaskOptions, total=False):\n")
        parts += [line for key, line in options_of(variant).items() if key not in common]
    return "".join([*parts, TEARDOWN])


FILES = {ROOT / "runtime/blocking/derived.pyi": stub, ROOT / "sdk/model/options.py": options}

if __name__ == "__main__":
    for path, write in FILES.items():
        path.write_text(write())
