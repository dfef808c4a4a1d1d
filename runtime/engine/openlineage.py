"""Sends OpenLineage run events for runs and tasks. A slow or dead endpoint only loses events."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections import defaultdict
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from msgspec import msgpack

from runtime.engine.run_events import Connections, Happening, encode
from runtime.engine.task_requests import TaskRequests
from runtime.errors import InvalidInput
from runtime.lineage.sql_prefetch import read_texts
from runtime.sdk.connection import Connection
from runtime.sdk.protocol import GetConnection
from runtime.states import (
    CANCELLED,
    FAILED,
    QUEUED,
    RUNNING,
    SKIPPED,
    SUCCESS,
    UP_FOR_RETRY,
    WAITING,
)
from runtime.stores.background import start_service
from runtime.stores.tables.runs import ATTEMPT, AttemptRow

if TYPE_CHECKING:
    import httpx

    from runtime.core.model import Instance, LiveRun
    from runtime.session.commit import Commit
    from runtime.session.session import Session

QUEUE = 10_000
TIMEOUT = 10.0
PAUSES = (0.0, 0.5, 2.0)
"""Before each try to send an event."""
GRACE = 2.0

TYPES = {
    **dict.fromkeys((RUNNING, *WAITING), "START"),
    **dict.fromkeys((SUCCESS, SKIPPED), "COMPLETE"),
    **dict.fromkeys((FAILED, UP_FOR_RETRY), "FAIL"),
    CANCELLED: "ABORT",
}

log = logging.getLogger("runtime")


class Emitter:
    """Owns the queue of unsent events, and remembers what it has said of each live run."""

    def __init__(self, session: Session) -> None:
        self._url, self._auth = _endpoint(session.settings.openlineage_url or "")
        self._clock = session.clock
        self._requests = TaskRequests(session.db, session.values, session)
        self._queue: asyncio.Queue[Happening] = asyncio.Queue(QUEUE)
        self._said: dict[int, dict[tuple[str, int, int] | None, str]] = defaultdict(dict)
        self._has_warned = False
        self._sender = start_service("runtime OpenLineage", self._send_all)

    def observe(self, commit: Commit) -> None:
        for run in commit.runs:
            if run.row.started_at is not None:
                self._note(run, None, "START")
        for attempt in commit.rows(ATTEMPT):
            if instance := commit.instances.get((attempt.run, attempt.task_id, attempt.map_index)):
                self._note_replaced(instance.task.run, attempt)
        for instance in commit.instances.values():
            self._note_latest(instance)
        for run in commit.runs:
            if run.row.ended_at is not None:
                if run.row.started_at is not None:
                    self._note(run, None, TYPES[run.row.state])
                self._said.pop(run.key, None)

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._queue.join(), GRACE)
        self._sender.cancel()
        await asyncio.wait([self._sender])
        if left := self._queue.qsize():
            log.warning("Stopping with %d OpenLineage events unsent.", left)

    def _note_latest(self, instance: Instance) -> None:
        run, state = instance.task.run, instance.state
        if state == QUEUED:
            self._said[run.key].setdefault((*instance.key[1:], instance.try_number), "")
        elif state in TYPES and (instance.started_at is not None or state == SUCCESS):
            error = instance.detail.error if instance.detail else None
            marked_at = instance.detail.marked_at if instance.detail else None
            times = instance.started_at, marked_at or instance.ended_at
            encoded = msgpack.encode(error) if error else None
            attempt = AttemptRow(*instance.key, instance.try_number, state, *times, encoded)
            self._note(run, attempt, TYPES[state])

    def _note_replaced(self, run: LiveRun, attempt: AttemptRow) -> None:
        """A try can end and be replaced in one commit, by a prompt retry or by a clear."""
        if (attempt.task_id, attempt.map_index, attempt.try_number) in self._said[run.key]:
            kind = TYPES.get(attempt.state, "ABORT")
            self._note(run, attempt, "ABORT" if kind == "START" else kind)

    def _note(self, run: LiveRun, attempt: AttemptRow | None, kind: str) -> None:
        """A row can be written many times, but it starts once and ends once."""
        key = (attempt.task_id, attempt.map_index, attempt.try_number) if attempt else None
        said = self._said[run.key]
        if kind != "START":
            self._note(run, attempt, "START")
        if said.get(key, "") != ("" if kind == "START" else "START"):
            return
        said[key] = kind
        if self._queue.full():
            self._warn(f"over {QUEUE:,} are waiting")
        else:
            self._queue.put_nowait(Happening.of(kind, run, attempt, self._clock.now()))

    async def _send_all(self) -> None:
        async with await asyncio.to_thread(_client, self._auth) as client:
            while True:
                happening = await self._queue.get()
                try:
                    sql = happening.task.sql if happening.task else ()
                    tables = await read_texts({each.text for each in sql})
                    body = encode(happening, tables, await self._connections(happening))
                    await self._post(client, body)
                except Exception as error:
                    self._warn(type(error).__name__)
                finally:
                    self._queue.task_done()

    async def _connections(self, happening: Happening) -> Connections:
        """Those of a task's SQL, looked up as the task would. They say where its tables are."""
        found: Connections = {}
        for name in {sql.conn_id for sql in happening.task.sql} if happening.task else ():
            ask = GetConnection(name, project=happening.project) if name else None
            if ask and (data := await self._requests.answer(ask, None, happening.semantics)):
                found[name] = Connection.from_data(data)
        return found

    async def _post(self, client: httpx.AsyncClient, body: bytes) -> None:
        import httpx

        for pause in PAUSES:
            await asyncio.sleep(pause)
            try:
                status = (await client.post(self._url, content=body)).status_code
            except httpx.TransportError as error:
                problem = f"the endpoint gave {type(error).__name__}"
                continue
            if status < 300:
                self._has_warned = self._has_warned and not self._queue.empty()
                return
            problem = f"the endpoint answered {status}"
            if status < 500 and status != 429:
                break
        self._warn(problem)

    def _warn(self, cause: str) -> None:
        """Once, until the endpoint has caught up."""
        if not self._has_warned:
            self._has_warned = True
            log.warning("OpenLineage events are being dropped: %s. Check openlineage_url.", cause)


def _endpoint(url: str) -> tuple[str, tuple[str, str] | None]:
    """The address without its password, which httpx would log."""
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise InvalidInput("openlineage_url is no HTTP address. Give one like http://host:5000.")
    auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    path = parts.path if parts.path.strip("/") else "/api/v1/lineage"
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path).geturl(), auth


def _client(auth: tuple[str, str] | None) -> httpx.AsyncClient:
    import httpx

    headers = {"content-type": "application/json"}
    return httpx.AsyncClient(auth=auth, headers=headers, timeout=TIMEOUT)
