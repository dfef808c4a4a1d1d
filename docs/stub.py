"""Writes the stub from which type checkers and editors learn the methods of `SyncClient`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from runtime.blocking.deriving import members_of
from runtime.operations import Operations
from runtime.operations.run import Run

FILE = Path(__file__).parents[1] / "runtime/blocking/derived.pyi"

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


if __name__ == "__main__":
    FILE.write_text(stub())
