"""The warm process that parsers are forked from. It has one thread and never runs users' code."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib
import os
import pkgutil
import resource
import sys
from datetime import datetime
from typing import NoReturn

import runtime.sdk
from runtime.loading import parser
from runtime.loading.messages import ORDERS
from runtime.processes.child_socket import ChildSocket
from runtime.processes.fork_server import ForkServer
from runtime.processes.framing import frame
from runtime.sdk import DAG, task

_LIBRARIES = ("croniter", "jinja2.sandbox", "jsonschema", "pendulum")


@functools.cache
def _warm() -> None:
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


def main(fd: int, kill_grace: float) -> NoReturn:
    sys.argv[:] = [""]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    connection = ChildSocket(fd, ORDERS, has_listener=False)
    crash_output = ForkServer(connection, kill_grace, _warm).serve()
    try:
        os.set_inheritable(crash_output, False)
        os.dup2(1, 2)
        parser.serve(connection, crash_output)
    finally:
        os._exit(1)
