"""Work that is done before parsers are forked, since each of them would repeat it."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import pkgutil
from datetime import datetime

import runtime.sdk
from runtime.processes.framing import frame
from runtime.sdk import DAG, task

_LIBRARIES = ("croniter", "jinja2.sandbox", "jsonschema", "pendulum")


@functools.cache
def warm_up() -> None:
    ours = [module.name for module in pkgutil.walk_packages(runtime.sdk.__path__, "runtime.sdk.")]
    for name in (*ours, *_LIBRARIES):
        with contextlib.suppress(Exception):  # A file that needs it will be told what is wrong.
            importlib.import_module(name)
    with contextlib.suppress(Exception):
        _rehearse()


def _rehearse() -> None:
    """Build a DAG, so that what the libraries set up on first use is not set up in every fork."""

    def step(value: str) -> str:
        return value

    ast.parse("")
    for _ in range(10):  # Python speeds up code that it has run a few times.
        with DAG("rehearsal", schedule="0 3 * * *", start_date=datetime(2000, 1, 1)) as dag:
            task(step)(task(step)("{{ ds }}"))
        frame(dag.compile())
