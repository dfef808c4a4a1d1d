"""Where the servers of this database listen, so that a command beside one can link to it."""

from __future__ import annotations

import os
import socket
import time

from runtime.stores.database import Database
from runtime.stores.table import Batch
from runtime.stores.tables.system import SERVER, ServerRow


async def record_server(db: Database, address: str) -> None:
    """This process serves there. It replaces what has stopped on this machine."""
    host, batch = socket.gethostname(), Batch()
    for row in await db.select(SERVER, "WHERE host = ?", host):
        if not _is_running(row):
            await db.transact([("DELETE FROM server WHERE host = ? AND pid = ?", [host, row.pid])])
    batch.put(SERVER, ServerRow(host, os.getpid(), address, time.time()))
    await db.write(batch)


async def local_server(db: Database) -> str | None:
    """The address of the newest server that runs on this machine."""
    rows = await db.select(SERVER, "WHERE host = ? ORDER BY started_at DESC", socket.gethostname())
    return next((row.address for row in rows if _is_running(row)), None)


def _is_running(server: ServerRow) -> bool:
    import psutil

    return psutil.pid_exists(server.pid)
