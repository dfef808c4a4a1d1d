"""Copies each ended try's log to the bucket of Airflow's remote logging.

A row says that a copy is owed. It is committed with the log's text, so a crash loses no copy.
"""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from runtime.airflow import remote_logs
from runtime.airflow.cfg import Cfg
from runtime.airflow.remote_logs import RemoteLogs
from runtime.queries import logs
from runtime.sdk.connection import Connection
from runtime.sdk.masking import mask
from runtime.sdk.workloads import Source
from runtime.session.secret_resolver import SecretResolver
from runtime.stores.objects import log_copies
from runtime.stores.objects.backends import BucketBackend
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.objects import UNCOPIED, UncopiedRow
from runtime.stores.tables.runs import LogRow

if TYPE_CHECKING:
    from runtime.engine.engine import Engine

GATHER, RETRY = 1.0, 60.0
"""Seconds between rounds while logs are written, and after a failure."""

log = logging.getLogger("runtime")


class LogCopier:
    """Owns which DAG folders have their logs copied, and the rounds that copy them."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._session = engine, engine.services.session
        self._is_wanted: dict[str, bool] = {}
        self._is_owed = asyncio.Event()
        self._one_round = asyncio.Lock()

    def owe(self, row: LogRow, source: Source) -> None:
        """Call it with each piece of the log of an Airflow file's task, before the commit."""
        if source.folder not in self._is_wanted:
            self._is_wanted[source.folder] = _is_wanted(source)
        if self._is_wanted[source.folder]:
            self._engine.core.changes.put(UNCOPIED, remote_logs.owed(row, source))
            self._is_owed.set()

    async def keep_copying(self) -> None:
        pause = await self._round()  # What the last leader left.
        while True:
            if pause is None:
                await self._is_owed.wait()
            await asyncio.sleep(pause or GATHER)
            self._is_owed.clear()
            await self._engine.tick.settled()
            pause = await self._round()

    async def finish(self) -> None:
        """A last round, as the leader stops."""
        if any(self._is_wanted.values()):
            await self._round()

    async def _round(self) -> float | None:
        """Returns how soon the next is due, if anything is left."""
        db, position, pause = self._session.db, 0, None
        buckets: dict[Source, tuple[RemoteLogs, BucketBackend] | None] = {}
        async with self._one_round:
            while rows := await log_copies.owed_after(db, position):
                position, running = rows[-1].position, self._running()
                for row in rows:
                    source = remote_logs.source_of(row)
                    if (row.run, row.task_id, row.map_index, row.try_number) in running:
                        pause = pause or GATHER
                    elif not await self._try(row, source, buckets):
                        pause = RETRY
        return pause

    def _running(self) -> set[tuple[int, str | None, int, int]]:
        active = (each.workload for each in self._engine.core.dispatches.active.values())
        return {(w.run.key, w.task_id, w.map_index, w.try_number) for w in active if w.run}

    async def _try(
        self,
        row: UncopiedRow,
        source: Source,
        buckets: dict[Source, tuple[RemoteLogs, BucketBackend] | None],
    ) -> bool:
        """A bucket that has failed is None in `buckets`, and is left alone for this round."""
        try:
            if source not in buckets:
                if not _is_wanted(source):
                    await log_copies.settle(self._session.db, row)
                    return True
                buckets[source] = await self._open(source)
            if opened := buckets[source]:
                await self._copy(row, *opened)
            return opened is not None
        except Exception as error:
            buckets[source] = None
            cause = mask(str(error).partition("\n")[0])
            log.warning("Logs are copied to remote_base_log_folder later. %s", cause)
            return False

    async def _open(self, source: Source) -> tuple[RemoteLogs, BucketBackend]:
        remote, session = RemoteLogs(Cfg(source)), self._session
        resolver = SecretResolver(session.settings.secrets_backend, session.vault)
        conn_id = remote.conn_id
        data = await resolver.connection(conn_id, source.semantics) if conn_id else None
        if conn_id and not data and not conn_id.endswith("_default"):  # Airflow makes those, empty.
            raise LookupError(f"There is no connection {conn_id!r}. Add it.")
        options = remote.storage_options(Connection.from_data(data) if data else None)
        retries = {"max_retries": 1}  # The next round tries again.
        return remote, await asyncio.to_thread(
            BucketBackend, remote.url, retry_config=retries, **options
        )

    async def _copy(self, row: UncopiedRow, remote: RemoteLogs, bucket: BucketBackend) -> None:
        key, parts, after = (row.run, row.task_id, row.map_index), [], 0
        for run in await runs_by_key(self._session.db, [row.run]):
            while True:
                chunk = await logs.read(self._session, key, row.try_number, after, is_closed=True)
                parts.append(chunk.text)
                after = chunk.position
                if chunk.is_complete:
                    break
            if text := mask("".join(parts)):  # History that was cleaned must not empty its copy.
                name = remote.name(run.info(), row.task_id, row.map_index, row.try_number)
                await asyncio.to_thread(bucket.put, name, text.encode())
        await log_copies.settle(self._session.db, row)


def _is_wanted(source: Source) -> bool:
    try:
        return remote_logs.is_on(cfg := Cfg(source)) and RemoteLogs(cfg).is_followed
    except Exception:
        return False  # Wrong settings are the error of each file's load.
