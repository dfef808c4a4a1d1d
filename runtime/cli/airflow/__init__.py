"""`runtime airflow`: Airflow's own commands, with their flags, output and exit codes."""

from __future__ import annotations

import asyncio
import inspect
from argparse import Namespace
from typing import Annotated

from cyclopts import Parameter

from runtime.cli import output
from runtime.cli.airflow import backfills, configuration, dags, tasks, upkeep
from runtime.cli.airflow.line import open_line
from runtime.cli.airflow.parsing import Command, parse
from runtime.errors import OperationError
from runtime.sdk.protocol import RequestFailed
from runtime.stores.errors import StoreError

FAILED = 1
MODULES = (dags, tasks, backfills, configuration, upkeep)


def airflow(*args: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> int:
    """Run one of Airflow's commands, with its flags, its output and its exit code.

    For example:
      runtime airflow dags list -o json
      runtime airflow tasks clear orders -s 2025-01-01 --only-failed --yes
    """
    commands = [each for m in MODULES for each in vars(m).values() if isinstance(each, Command)]
    try:
        command, given = parse(commands, args, inspect.getdoc(airflow) or "")
    except SystemExit as stop:  # After the help, or a mistake in the words.
        return int(stop.code or 0)
    try:
        if inspect.iscoroutinefunction(command.function):
            return asyncio.run(_run(command, given))
        return int(command.function(given) or 0)
    except (OperationError, StoreError, RequestFailed) as error:
        output.note(str(error))
        return FAILED


async def _run(command: Command, given: Namespace) -> int:
    async with open_line(given.db) as line:
        return int(await command.function(line, given) or 0)
