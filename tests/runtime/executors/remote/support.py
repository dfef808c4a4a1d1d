"""What the tests of remote executors share."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from runtime import Runtime
from runtime.cli.server import serving
from tests.runtime.executors.contract import CONTRACT_DAGS
from tests.runtime.executors.support import logged

FAR = Path(__file__).parent / "dags" / "far.py"


class Start(NamedTuple):
    task_id: str
    map_index: int
    try_number: int
    pid: int


def starts(folder):
    lines = (folder / "starts").read_text().splitlines() if (folder / "starts").exists() else []
    return [Start(name, *map(int, numbers)) for name, *numbers in map(str.split, lines)]


def copy_dags(folder):
    folder.mkdir()
    for file in (FAR, CONTRACT_DAGS):
        (folder / file.name).write_bytes(file.read_bytes())
    return folder


@contextlib.asynccontextmanager
async def scheduler(db, dags, port, tested, **settings):
    settings = {"executors": {"tested": tested}, "shutdown_grace": 0, "port": port} | settings
    async with Runtime(db, dags=[dags], **settings) as rt, serving(rt):
        await rt.loaded()
        yield rt


async def start(rt, dag_id, folder, **arguments):
    return await rt.trigger(dag_id, conf={"folder": str(folder)}, **arguments)


async def held(rt, folder, dag_id="holds", task_id="hold"):
    """A run whose task has begun, and goes on until `released`."""
    run = await start(rt, dag_id, folder)
    await logged(run, task_id, "holding")
    return run


async def released(run, folder):
    (folder / "gate").touch()
    return await only_task(run)


async def only_task(run):
    await run.wait(timeout=90)
    (task,) = await run.tasks()
    return task
