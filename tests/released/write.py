"""Writes this format's fixtures: `python -m tests.released.write`. It refuses a released one.

A store names its DAG files and its machine. So run this from an installed package and a copy of
`tests` in a neutral folder such as /srv, under a neutral host name.
"""

import asyncio
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

from runtime import Runtime
from runtime.stores.care import backup
from runtime.stores.migrations import current_format
from runtime.testing import VirtualClock
from tests.released import contents_2
from tests.released.contents import SECRET_KEY, START, dags
from tests.released.stores import keep
from tests.support.postgres import PostgresServer, program


async def fill(url, folder, snapshot):
    """Take the snapshot while work is running, as a crash would leave it."""
    clock = VirtualClock(START, patience=0.5)
    settings = {"secret_key": SECRET_KEY, "pools": {"two": 2}, "shutdown_grace": 0}
    every = [*dags(is_resumed=False), *contents_2.dags(is_resumed=False), folder]
    async with Runtime(url, every, clock=clock, **settings) as rt:
        await rt.loaded()
        rt = rt.acting_as("fixture")
        await rt.set_variable("unit", "kg")
        await rt.set_connection("shop", "postgresql://reader:pass@db.invalid/shop")
        await clock.advance(timedelta(hours=2))
        await rt.signal("go", "early", dag_id="everything", run_id="finished")
        await (await rt.trigger("everything", run_id="finished", conf={"n": (1, 2)})).result()
        await clock.advance(1)
        await rt.clear("everything", "finished", task_ids=["checking"])
        await clock.advance(0)
        await contents_2.fill(rt, clock)
        for run_id, hours in ("live", 3), ("queued", 4):
            date = START + timedelta(hours=hours)
            await rt.trigger("everything", run_id=run_id, logical_date=date, run_after=START)
        await clock.advance(1)
        await rt.task_history("keyed", "greets")  # It stores the sums over ended runs.
        await snapshot(rt.session.db)


async def main(folder, server):
    async def copy_file(db):
        await backup(db, folder / "copy.db")
        keep(current_format(), "sqlite", (folder / "copy.db").read_bytes())

    async def dump(_):
        command = [program("pg_dump"), "--no-owner", "--no-privileges", server.url()]
        keep(
            current_format(),
            "postgresql",
            subprocess.run(command, capture_output=True, check=True).stdout,
        )

    files = contents_2.write_folder(folder / "dags", "old")
    await fill(f"sqlite:///{folder}/state.db", files, copy_file)
    await fill(server.url(), files, dump)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as scratch, PostgresServer() as postgres:
        asyncio.run(main(Path(scratch).resolve(), postgres))
