"""`runtime serve`: the scheduler, the API and the pages, until a signal stops them."""

from __future__ import annotations

import asyncio
import logging
import sys
from pathlib import Path

from runtime.cli import hosting, output
from runtime.cli.followers import FollowerProcesses
from runtime.cli.options import Airflow, Db, load_settings
from runtime.cli.server import serving
from runtime.embedded import Runtime
from runtime.errors import InvalidInput, NotFound
from runtime.settings import Settings
from runtime.stores.queries.reader import patiently

DEFAULT_FOLDER = Path("dags")
DATABASE_WAIT = 30.0  # It may be starting too, or restarting.
MORE_ACCESS = (
    "That link works once, for an hour. `runtime tokens link` makes another, and\n"
    "`runtime tokens create NAME --role ROLE` makes a token for the API."
)

log = logging.getLogger("runtime")


class _Service(Runtime):
    """The runtime as `runtime serve` starts it."""

    _patience = 0.0  # HTTP answers at once, and DAGs go live as their files load.


def serve(
    dags: Path = DEFAULT_FOLDER,
    /,
    *,
    db: Db = None,
    host: str | None = None,
    port: int | None = None,
    workers: int = 1,
    airflow: Airflow = None,
) -> int:
    """Schedule and run a folder of DAGs, and serve the API and the pages.

    Ctrl-C or SIGTERM lets running tasks finish, then exits.
    A second one does not wait for them.

    For example:
      runtime serve
      runtime serve pipelines/ --db postgresql://app@db/runtime --port 9000

    Parameters
    ----------
    dags
        A folder of DAG files, or one file. Edits go live as they are saved.
    host
        The address to listen on; by default 127.0.0.1.
    port
        The port to listen on; by default 8080. With 0, any free one.
    workers
        How many processes run async and thread tasks, this one included. Use one for each core.
    """
    if workers < 1:
        raise InvalidInput(f"--workers is {workers}. Give 1 or more: it counts this process too.")
    if workers > 1 and sys.platform != "linux":
        raise InvalidInput("--workers needs Linux. Leave it out, and use executor='process'.")
    settings = load_settings(db=db, host=host, port=port, airflow=airflow)
    if not dags.exists():
        if dags != DEFAULT_FOLDER:
            raise NotFound(f"There is no DAG file or folder at {dags.absolute()}.")
        output.note(f"There is no folder ./{dags} yet. `runtime init` makes one with an example.")
    return hosting.host(_serve(dags, settings, workers - 1), is_service=True)


async def _serve(dags: Path, settings: Settings, followers: int) -> int:
    rt, stop = _Service(dags=dags, settings=settings), asyncio.Event()
    others = FollowerProcesses(followers, dags, settings)

    def on_signal() -> None:
        if stop.is_set():
            rt.hurry()
            others.hurry()
        else:
            log.info("Stopping when running tasks have finished. Signal again to stop them now.")
        stop.set()

    hosting.on_stop_signals(on_signal)
    try:
        await hosting.first_of(patiently(rt.start, seconds=DATABASE_WAIT), stop.wait())
        if not stop.is_set():
            async with serving(rt) as link:
                others.start()
                role = "Scheduling" if rt.is_leader else "Standing by to schedule"
                output.say(f"{role} {dags.absolute()} on {rt.session.db.name}")
                output.say(f"Sign in: {link}")
                output.say(MORE_ACCESS)
                await hosting.first_of(stop.wait(), rt.supervisor.ended.wait())
                others.stop()
                await rt.supervisor.drain()
    finally:
        await asyncio.gather(rt.stop(), others.close())
    return 0 if stop.is_set() else 1
