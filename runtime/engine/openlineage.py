"""Sends OpenLineage run events for runs and tasks, each at least once.

They are read from the runs' own rows, beside the tick. All that is stored for them is the time up
to which they have been sent, from which the next leader goes on.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections import defaultdict
from math import inf
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from runtime.core.dag_index import DagIndex
from runtime.engine import stretches
from runtime.engine.run_events import Connections, Happening, encode
from runtime.engine.task_requests import TaskRequests
from runtime.errors import InvalidInput
from runtime.lineage.sql_prefetch import read_texts
from runtime.sdk.connection import Connection
from runtime.sdk.protocol import GetConnection
from runtime.stores.queries import since as stored
from runtime.stores.queries.dags import find_version, source_of, spec_of
from runtime.stores.queries.reader import patiently, row_with
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.lineage import SENT, SentRow
from runtime.stores.tables.runs import AttemptRow, RunRow, TaskRow

if TYPE_CHECKING:
    import httpx

    from runtime.core.changes import Changes
    from runtime.engine.engine import Engine

PAGE = 100  # Runs that are read together.
GATHER = 0.5  # Seconds between rounds.
TIMEOUT = 10.0
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30.0
GRACE = 2.0
UNACCEPTABLE = 400, 413, 422  # Answers about the event itself, which no repeat would change.

log = logging.getLogger("runtime")


class Emitter:
    """Owns the time up to which events are sent, and the runs that may have later ones."""

    def __init__(self, engine: Engine) -> None:
        self._engine, session = engine, engine.services.session
        self._url, self._auth = endpoint(engine.settings.openlineage_url or "")
        self._requests = TaskRequests(session.db, session.values, session)
        self._since = self._stored = 0.0
        self._touched: set[int] = set()
        self._earliest = inf  # Of the ticks that touched them. The clock may have been set back.
        self._knows_all = False  # `_touched` lacks no run: it has since a round that was finished.
        self._begun: set[stretches.Key] = set()  # Whose start is sent, and whose end is not.
        self._ended: set[tuple[stretches.Key, float]] = set()  # Ends sent that a round may meet.
        self._has_news = asyncio.Event()
        self._one_round = asyncio.Lock()
        self._client: httpx.AsyncClient | None = None

    async def recover(self) -> None:
        """Before the first commit. History from before there was an endpoint is not sent."""
        core, row = self._engine.core, await row_with(self._engine.db, SENT, id=0)
        self._since = self._stored = min(row.until, core.now) if row else core.now
        if row is None or row.until > core.now:
            core.changes.put(SENT, SentRow(0, self._since))

    def committed(self, changes: Changes) -> None:
        if changes.runs or changes.instances:
            self._touched.update(changes.runs, (key[0] for key in changes.instances))
            self._earliest = min(self._earliest, self._engine.core.now)
            self._has_news.set()

    async def keep_sending(self) -> None:
        while True:
            await self._round()
            await asyncio.sleep(GATHER)
            await self._has_news.wait()

    async def finish(self) -> None:
        """A last round, as the leader stops."""
        try:
            async with asyncio.timeout(GRACE):
                await self._round()
        except TimeoutError:
            log.warning("Stopping with OpenLineage events unsent. The next leader sends them.")

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _round(self) -> None:
        engine = self._engine
        async with self._one_round:
            self._has_news.clear()
            # A large result, or a large mark, is committed some ticks after the time that it bears.
            until = min([engine.clock.now(), *engine.dispatcher.uploading.values()])
            until = min(until, self._since) if engine.core.frozen.keys else until
            await engine.tick.settled()
            self._since, self._earliest = min(self._since, self._earliest), inf
            keys, self._touched = self._touched, set()
            knew_all, self._knows_all = self._knows_all, False
            if not knew_all:
                keys |= await stored.runs_under_way(engine.db, self._since)
            marked = await stored.marked_runs(engine.db, self._since)
            in_order = sorted(keys | marked)
            for start in range(0, len(in_order), PAGE):
                runs = await runs_by_key(engine.db, in_order[start : start + PAGE])
                if start and runs:  # No later run is older, so a stop loses little of a long round.
                    await self._store(
                        min(until, max(self._since, min(run.created_at for run in runs)))
                    )
                await self._send_runs(runs, marked)
            if in_order:
                await self._store(until)
            self._since, self._knows_all = until, True
            self._ended = {each for each in self._ended if each[1] >= until}

    async def _store(self, until: float) -> None:
        core, tick = self._engine.core, self._engine.tick
        if until != self._stored:
            self._stored = until
            tick.post(lambda: core.changes.put(SENT, SentRow(0, until)))
            await tick.settled()

    async def _send_runs(self, runs: list[RunRow], marked: set[int]) -> None:
        rows = defaultdict[int, list[TaskRow | AttemptRow]](list)
        keys = {run.id for run in runs if run.started_at is not None}
        for some, since in ((keys - marked, self._since), (keys & marked, 0.0)):
            latest, earlier = await stored.tries(self._engine.db, list(some), since)
            for attempt in earlier:
                rows[attempt.run].append(attempt)
            for task in latest:
                rows[task.run].append(task)
        versions: dict[tuple[str, int], DagIndex | None] = {}
        for run in sorted(runs, key=lambda run: run.id):
            try:
                if (version := (run.dag_id, run.version)) not in versions:
                    versions[version] = await self._dag_index(*version)
                if dag_index := versions[version]:
                    for happening in self._unsent(run, dag_index, rows.pop(run.id, [])):
                        await self._send(happening, dag_index)
            except Exception as error:
                if self._engine.tick.is_fatal(error):
                    raise
                log.exception(
                    "Run %r of DAG %r gets no OpenLineage events.", run.run_id, run.dag_id
                )

    async def _dag_index(self, dag_id: str, version: int) -> DagIndex | None:
        dag = self._engine.core.dags.get(dag_id)
        if dag and dag.dag_index and dag.dag_index.version == version:
            return dag.dag_index
        row = await find_version(self._engine.db, dag_id, version)
        return DagIndex(spec_of(row), version, source_of(row)) if row else None

    def _unsent(
        self, run: RunRow, dag_index: DagIndex, rows: list[TaskRow | AttemptRow]
    ) -> list[Happening]:
        """By time. Where that is equal, a run's start comes first and its end last."""
        found, own = [], list(stretches.of_run(run))
        for stretch in (*own, *stretches.of_tasks(run, dag_index, rows)):
            if (stretch.ended_at or stretch.started_at) >= self._since:
                found.append(Happening("START", stretch.started_at, stretch))
                if stretch.ended_at is not None:
                    found.append(Happening(stretch.ending, stretch.ended_at, stretch))
        return sorted(found, key=lambda e: (e.at, e.stretch is own[-1] and e.kind != "START"))

    async def _send(self, happening: Happening, dag_index: DagIndex) -> None:
        stretch, is_start = happening.stretch, happening.kind == "START"
        key, task = stretch.key, stretch.task
        if (key, stretch.ended_at) in self._ended or (is_start and key in self._begun):
            return
        tables = await read_texts({sql.text for sql in task.sql} if task else set())
        connections = await self._connections(happening, dag_index)
        await self._post(encode(happening, dag_index.spec.project, tables, connections))
        if is_start:
            self._begun.add(key)
        else:
            self._begun.discard(key)
            self._ended.add((key, happening.at))

    async def _connections(self, happening: Happening, dag_index: DagIndex) -> Connections:
        """Those of a task's SQL, looked up as the task would. They say where its tables are."""
        found: Connections = {}
        task, semantics = happening.stretch.task, dag_index.source.semantics
        for name in {sql.conn_id for sql in task.sql if sql.conn_id} if task else ():
            ask = GetConnection(name, project=dag_index.spec.project)
            with contextlib.suppress(Exception):  # One that is broken must not hold up all events.
                if data := await patiently(self._requests.answer, ask, None, semantics):
                    found[name] = Connection.from_data(data)
        return found

    async def _post(self, body: bytes) -> None:
        """Until the endpoint has taken the event, or has said that it never will."""
        self._client = self._client or await asyncio.to_thread(_client, self._auth)
        import httpx

        pause = FIRST_PAUSE
        while True:
            try:
                status = (await self._client.post(self._url, content=body)).status_code
            except httpx.RequestError as error:
                problem = f"gave {type(error).__name__}"
            else:
                if status in UNACCEPTABLE:
                    log.warning("The OpenLineage endpoint refused an event with %d.", status)
                if status < 300 or status in UNACCEPTABLE:
                    return
                problem = f"answered {status}"
            if pause == FIRST_PAUSE:
                log.warning(
                    "OpenLineage events wait: the endpoint %s. Check openlineage_url.", problem
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)


def endpoint(url: str) -> tuple[str, tuple[str, str] | None]:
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
