"""The stream of state changes. It names what has changed; a reader fetches what it shows.

Changes are merged, and sent less often the more the readers' requests cost. With no reader,
nothing is observed or read.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from runtime.errors import OperationError
from runtime.operations.about import their_dags
from runtime.operations.declaring import ADMIN, VIEWER, operation
from runtime.principal import Role
from runtime.states import QUEUED, RUNNING
from runtime.stores.background import start_service, wait_at_most
from runtime.stores.database import Database
from runtime.stores.errors import StoreError
from runtime.stores.queries.dags import all_dag_ids, dags_by_id
from runtime.stores.queries.overview import milestones, run_progress, side_entries
from runtime.stores.queries.runs import runs_by_key
from runtime.stores.tables.commands import COMMAND
from runtime.web.event_stream import EventStream
from runtime.web.responses import encode
from runtime.web.routing import Call

if TYPE_CHECKING:
    from runtime.operations import Operations
    from runtime.session.commit import Commit

SHORTEST_PAUSE, LONGEST_PAUSE = 0.2, 5.0
PAUSE_PER_WORK = 20  # So that open pages take about a twentieth of the process's time.
POLL = 1.0  # A follower gets no hint of a change to a task.
HEARTBEAT = 15.0
RUNS_NAMED = 200


class RunChange(Struct):
    """A run that has changed, with its present state."""

    dag_id: str
    run_id: str
    state: str


class Change(Struct):
    """The runs that changed or whose tasks did, and the DAGs that changed or whose runs did.

    With `everything`, more has changed than is named. If nothing is named, the change was to
    something else, such as a pool.
    """

    runs: list[RunChange]
    dags: list[str]
    everything: bool


class Pending:
    """What one reader has not been sent yet. It stays small however slow the reader is."""

    def __init__(self) -> None:
        self.runs: dict[tuple[str, str], str] = {}
        self.dags: set[str] = set()
        self.everything = False
        self.has_news = asyncio.Event()

    def merge(self, other: Pending) -> None:
        self.runs |= other.runs
        self.dags |= other.dags
        self.everything |= other.everything or len(self.runs) > RUNS_NAMED
        self.runs = dict(islice(self.runs.items(), RUNS_NAMED))
        self.has_news.set()

    def take(self) -> Change:
        runs = [RunChange(*name, state) for name, state in self.runs.items()]
        change = Change(runs, sorted(self.dags | {run.dag_id for run in runs}), self.everything)
        self.clear()
        return change

    def clear(self) -> None:
        self.runs, self.dags, self.everything = {}, set(), False
        self.has_news.clear()


class Feed:
    """Owns the open streams of changes, and merges what they have yet to be told."""

    def __init__(self, operations: Operations) -> None:
        self.work = 0.0
        """Processor seconds that have gone into answering reads since the last event."""
        self.is_closed = False
        self._operations = operations
        self._readers: set[Pending] = set()
        self._seen = Pending()
        self._other_streams: set[asyncio.Event] = set()

    @contextlib.contextmanager
    def reader(self) -> Iterator[Pending]:
        pending = Pending()
        if not self._readers:
            self._seen, self.work = Pending(), 0.0
            self._operations.observers.append(self._committed)
            follower = Follower(self._operations, self._seen)
            jobs = self._announce, follower.follow, follower.listen
            self._task = start_service("runtime changes", *jobs)
        self._readers.add(pending)
        try:
            yield pending
        finally:
            self._readers.remove(pending)
            if not self._readers:
                self._operations.observers.remove(self._committed)
                self._task.cancel()

    @contextlib.contextmanager
    def told_of_closing(self, event: asyncio.Event) -> Iterator[None]:
        """For a stream of something else, which must end with these."""
        self._other_streams.add(event)
        try:
            yield
        finally:
            self._other_streams.remove(event)

    def close(self) -> None:
        """End all streams, which would otherwise keep a server from stopping."""
        self.is_closed = True
        for reader in self._readers:
            reader.has_news.set()
        for event in self._other_streams:
            event.set()

    def _committed(self, commit: Commit) -> None:
        seen = self._seen
        is_only_an_answer = commit.other_rows and all(of is COMMAND for of, _ in commit.other_rows)
        # A page that asks through a follower would otherwise be told to ask again, for ever.
        if commit.dag_ids or commit.runs or commit.instances or not is_only_an_answer:
            seen.has_news.set()
        seen.dags.update(commit.dag_ids)
        if len(seen.runs) <= RUNS_NAMED:
            for run in commit.touched_runs():
                seen.runs[run.row.dag_id, run.row.run_id] = run.row.state

    async def _announce(self) -> None:
        while await self._seen.has_news.wait():
            for reader in self._readers:
                reader.merge(self._seen)
            self._seen.clear()
            await asyncio.sleep(SHORTEST_PAUSE)  # Meanwhile the readers fetch.
            owed, self.work = self.work * PAUSE_PER_WORK, 0.0
            await asyncio.sleep(min(owed, LONGEST_PAUSE) - SHORTEST_PAUSE)


class Follower:
    """Finds the changes that no commit of this process tells of, by comparing readings.

    Those are all changes while another process leads. Variables, connections and tokens never go
    through the leader, and show by their entries in the audit trail.
    """

    def __init__(self, operations: Operations, seen: Pending) -> None:
        self._operations, self._seen = operations, seen
        self._hinted = asyncio.Event()
        self._milestones: tuple[Any, ...] = ()
        self._runs: dict[int, tuple[Any, ...]] = {}
        self._side_entries: int | None = None

    async def listen(self) -> None:
        with contextlib.suppress(OperationError):
            async for _ in self._operations.session.db.hints():
                self._hinted.set()

    async def follow(self) -> None:
        while True:
            began = time.monotonic()
            self._hinted.clear()
            with contextlib.suppress(StoreError, OperationError):
                session = self._operations.session
                if session.leader is None:
                    await self._compare(session.db)
                elif self._milestones:  # This process has taken over since the last reading.
                    self._milestones = ()
                    self._seen.everything = True
                    self._seen.has_news.set()
                before, self._side_entries = self._side_entries, await side_entries(session.db)
                if before not in (None, self._side_entries):
                    self._seen.has_news.set()
            owed = (time.monotonic() - began) * PAUSE_PER_WORK
            await asyncio.sleep(min(max(owed, SHORTEST_PAUSE), LONGEST_PAUSE))
            await wait_at_most(POLL, self._hinted)

    async def _compare(self, db: Database) -> None:
        seen, marks = self._seen, await milestones(db)
        runs = {row[0]: row for row in await run_progress(db, (self._milestones or marks)[0])}
        changed = [row[1:4] for key, row in runs.items() if row != self._runs.get(key)]
        ended = await runs_by_key(db, list(self._runs.keys() - runs.keys()))
        changed += [(row.dag_id, row.run_id, row.state) for row in ended]
        seen.runs |= {(dag_id, run_id): state for dag_id, run_id, state in changed}
        seen.everything |= marks[1:] != self._milestones[1:]
        self._milestones = marks
        self._runs = {key: row for key, row in runs.items() if row[3] in (QUEUED, RUNNING)}
        if changed or seen.everything:
            seen.has_news.set()


@operation(role=VIEWER, about=their_dags)
async def stream(call: Call) -> Annotated[Response, Change]:
    """Server-sent events, each with a JSON description of what has changed.

    The first says `everything`: fetch after it, and nothing is missed.
    """
    return EventStream(call, _events(call))


async def _events(call: Call) -> AsyncIterator[bytes]:
    feed, operations = call.app.feed, call.operations
    # A revoked token, or a runtime that has stopped, ends the stream.
    with feed.reader() as pending, contextlib.suppress(HTTPException, OperationError, StoreError):
        pending.everything = True
        pending.has_news.set()
        roles: dict[str, Role | None] = {}
        while not feed.is_closed:
            change = pending.take() if pending.has_news.is_set() else None
            change = change and await _as_seen_by(operations, change, roles)
            yield b"data: %b\n\n" % encode(change) if change else b":\n\n"
            await wait_at_most(HEARTBEAT, pending.has_news)
            operations = await call.readmitted()


async def _as_seen_by(
    operations: Operations, change: Change, roles: dict[str, Role | None]
) -> Change | None:
    """None if it was all about hidden DAGs. `roles` are the reader's, as they were last told.

    When one changes, as when a DAG is taken from them, any page of theirs may be out of date.
    """
    principal, db = operations._principal, operations.session.db
    if principal.role == ADMIN or (principal.role and not (principal.projects or principal.groups)):
        return change
    if change.everything:
        roles.clear()
        roles |= dict.fromkeys(await all_dag_ids(db, operations._scope), principal.role or VIEWER)
        roles |= await operations.dag_roles()
    now: dict[str, Role | None] = dict.fromkeys(change.dags, principal.role)
    for row in await dags_by_id(db, change.dags):
        now[row.dag_id] = principal.role_on(row.project, row.grants)
    changed = {dag_id: role for dag_id, role in now.items() if role != roles.get(dag_id)}
    roles |= changed
    dags = [dag_id for dag_id in change.dags if now[dag_id]]
    runs = [run for run in change.runs if now[run.dag_id]]
    everything = change.everything or bool(changed)
    return Change(runs, dags, everything) if dags or everything or not change.dags else None
