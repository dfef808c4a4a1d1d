"""Writes the log of a try to the bucket that its folder's Airflow settings name."""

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
from runtime.stores.tables.objects import UncopiedRow

if TYPE_CHECKING:
    from runtime.session.session import Session

log = logging.getLogger("runtime")


class Buckets:
    """Owns the buckets that one round of copying has opened."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._opened: dict[Source, tuple[RemoteLogs, BucketBackend] | None] = {}

    async def try_to_copy(self, row: UncopiedRow) -> bool:
        """A bucket that has failed is left alone for the rest of the round."""
        source, buckets = remote_logs.source_of(row), self._opened
        try:
            if source not in buckets:
                if not is_wanted(source):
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


def is_wanted(source: Source) -> bool:
    try:
        return remote_logs.is_on(cfg := Cfg(source)) and RemoteLogs(cfg).is_followed
    except Exception:
        return False  # Wrong settings are the error of each file's load.
