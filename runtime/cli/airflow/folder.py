"""For the commands that load DAG files themselves, and need no scheduler to have done so."""

from __future__ import annotations

import asyncio
import os
from argparse import Namespace
from pathlib import Path

from runtime.cli.airflow.line import Line, ToStore
from runtime.cli.options import connected, load_settings
from runtime.commands.load_report import LoadReport
from runtime.errors import InvalidInput
from runtime.processes.child_socket import is_child_of_task
from runtime.stores.errors import NoStore


def dags_folder(given: str | None) -> Path:
    """`DAGS_FOLDER` in a path stands for the usual one, as in Airflow."""
    home = Path(os.environ.get("AIRFLOW_HOME", "."), "dags")
    usual = os.environ.get("AIRFLOW__CORE__DAGS_FOLDER") or str(home if home.exists() else "dags")
    return Path(given.replace("DAGS_FOLDER", usual) if given else usual).expanduser()


async def loaded_here(line: Line, given: Namespace) -> LoadReport | None:
    """The files as they load now, if that is asked for or no scheduler keeps the store fresh."""
    folder, is_asked = dags_folder(given.subdir), given.subdir or given.local
    if not isinstance(line, ToStore):
        if is_asked:
            raise InvalidInput("Inside a task, --subdir and --local are not supported here.")
        return None
    if not is_asked and (not folder.exists() or await line.operations.leader()):
        return None
    from runtime.cli.check import scan

    session = line.operations.session
    return await scan(folder, session.settings, session.vault, session.db)


def store_to_read(given: Namespace) -> str | None:
    """For a test of a DAG or task: the database with the variables, if there is one yet."""
    if is_child_of_task():
        raise InvalidInput(f"`airflow {given.command.name}` is not supported inside a task.")
    settings = load_settings(db=given.db)

    async def is_there() -> bool:
        try:
            async with connected(given.db):
                return True
        except NoStore:
            if settings.db != type(settings)().db:  # One that was named must be reached.
                raise
            return False

    return settings.db if asyncio.run(is_there()) else None
