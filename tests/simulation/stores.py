"""The two stores in virtual time: a server behind links that fail, and a real SQLite file."""

import asyncio
import contextlib
import functools
import shutil
import sqlite3
import tempfile
from pathlib import Path
from types import SimpleNamespace

from runtime.stores import migrations
from runtime.stores.background import in_background
from runtime.stores.database import Database, Seat
from runtime.stores.errors import StoreError, StoreUnavailable
from runtime.stores.postgres import database as postgres
from runtime.stores.sqlite import connections
from runtime.stores.sqlite.database import SQLite
from runtime.stores.sqlite.rows import SQLiteDialect, write_batch
from tests.simulation.machines import EPOCH


class ServerDialect(SQLiteDialect):
    now = "clock()"
    up_since = "up_since()"


@functools.cache
def empty_store():
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as raw:
        raw.execute("PRAGMA page_size = 1024")
        for statement in migrations.creation(ServerDialect()):
            raw.execute(statement)
        return raw.serialize()


class Server:
    """Plays PostgreSQL's part with SQLite in memory: its clock, sessions, restarts and replica."""

    def __init__(self, world):
        self.world = world
        self.is_up, self.up_since = True, EPOCH - 1000
        self.sessions = set()  # The signs of the leaders' sessions that it takes to be open.
        self.clients = []
        self.raw = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
        self.raw.deserialize(empty_store())
        self.raw.create_function("clock", 0, world.outside.wall)
        self.raw.create_function("up_since", 0, lambda: self.up_since)

    async def connect(self, node):
        self.clients.append(db := ServerDatabase(self, node.link))
        await db.prepare(True)
        return db

    def read(self, sql, *args):
        return self.raw.execute(sql, args).fetchall()

    def commit(self, work, notify=False):
        """Run the work in a transaction, which is kept unless it returns False."""
        self.raw.execute("BEGIN")
        with self.raw:
            if (result := work(self.raw)) is False:
                self.raw.rollback()
            elif notify:
                self.ring()
        return result

    def ring(self):
        for db in self.clients:
            if not db.link.is_cut:
                db.link.process.call_later(db.link.delay(), db._hints.ring)

    def stop(self):
        self.is_up = False
        self.sessions.clear()
        for db in self.clients:
            for seat in db.seats if not db.link.is_cut else ():
                db.link.process.call_soon(seat.dropped)

    def start(self, replica=None):
        if replica:
            self.raw.deserialize(replica)
        self.is_up, self.up_since = True, self.world.outside.wall()
        self.ring()

    def forget(self, node):
        """A process has ended. Behind a cut link its sessions seem to go on."""
        for db in [db for db in self.clients if db.link is node.link]:
            self.clients.remove(db)
            for seat in db.seats:
                seat.hang_up()

    def close(self):
        self.raw.close()


class Link:
    """The network between one process and the server."""

    def __init__(self, world, process):
        self._world, self.process = world, process
        self.slowness = 0.0
        self.is_cut = False
        self.lose_reply = None  # Called once, as the reply to the next commit of rows is lost.
        self.contacts = []  # When the process got an answer.
        self._held = []

    def delay(self):
        return (0.002 + self.slowness) * (0.2 + self._world.noise.random())

    def heal(self):
        """What was sent meanwhile may still arrive, long after its sender gave up."""
        held, self._held, self.is_cut = self._held, [], False
        for resume in held:
            if self._world.noise.random() < 0.5:
                resume()
        self._world.store.ring()

    async def ask(self, work, patience, has_rows=False):
        if self.process.is_dead:
            raise asyncio.CancelledError
        outside, server = self._world.outside, self._world.store
        reply, deadline = self.process.create_future(), outside.time() + patience

        def settle(outcome):
            if reply.done():
                return
            if isinstance(outcome, Exception):
                reply.set_exception(outcome)
            else:
                self.contacts.append(outside.time())
                reply.set_result(outcome)

        def give_up_in_time():
            outside.call_at(deadline, settle, StoreUnavailable("The server gave no answer."))

        def arrive():
            if self.is_cut:
                self._held.append(arrive)
                return give_up_in_time()
            if not server.is_up:
                return settle(StoreUnavailable("The server refuses connections."))
            try:
                outcome = work()
            except sqlite3.Error as error:
                outcome = connections.translated(error, Path("the server"))
            if has_rows and self.lose_reply:
                lose, self.lose_reply = self.lose_reply, None
                lose()
                if self.is_cut:
                    return give_up_in_time()
                outcome = StoreUnavailable("The connection was reset.")
            if self.slowness:
                outside.call_later(self.delay(), settle, outcome)
            else:
                settle(outcome)

        if self.slowness:
            give_up_in_time()
        outside.call_later(self.delay(), arrive)
        return await reply


class ServerDatabase(Database):
    """One process's connections to the server, with the time limits that PostgreSQL's have."""

    name = "the server"
    dialect = ServerDialect()
    time_to_return = postgres.Postgres.time_to_return
    _typed = SQLite._typed

    def __init__(self, server, link):
        super().__init__()
        self.server, self.link = server, link
        self.seats = []

    async def prepare(self, create):
        await self.fetch(migrations.READ_FORMAT)

    async def fetch(self, sql, *args):
        return await self.link.ask(lambda: self.server.read(sql, *args), 2 * postgres.QUICK_ANSWER)

    async def fetch_aside(self, sql, *args, seconds):
        return await self.link.ask(lambda: self.server.read(sql, *args), seconds)

    async def write(self, batch):
        await self.commit(lambda raw: write_batch(raw, batch), 4 * postgres.QUICK_ANSWER, batch)

    async def rehearse(self, batch):
        await self.commit(lambda raw: write_batch(raw, batch) or False, 4 * postgres.QUICK_ANSWER)

    async def transact(self, statements):
        def run_all(raw):
            return [max(raw.execute(sql, args).rowcount, 0) for sql, args in statements]

        return await self.commit(run_all, 4 * postgres.QUICK_ANSWER)

    async def commit(self, work, patience, batch=None):
        notify = batch is not None and batch.notify
        return await self.link.ask(lambda: self.server.commit(work, notify), patience, bool(batch))

    def seat(self, duration, renew):
        self.seats.append(seat := ServerSeat(self, duration, renew))
        return seat

    async def has_vanished(self, sign):
        def is_gone():
            is_of_this_life = sign.startswith(f"{self.server.up_since} ")
            return is_of_this_life and sign not in self.server.sessions

        return await self.link.ask(is_gone, 2 * postgres.QUICK_ANSWER)

    async def close(self):
        for seat in list(self.seats):
            await seat.close()
        await super().close()

    async def _watch(self):
        while True:
            await asyncio.sleep(postgres.SLOW_POLL)
            self._hints.ring()


class ServerSeat(Seat):
    """A leader's session, which is replaced after any failure."""

    sign = "'<sign>'"

    def __init__(self, db, duration, renew):
        self._db, self._renew = db, renew
        self._patience = min(postgres.QUICK_ANSWER, max(duration / 3, 1.0))
        self._session = self._returning = None

    async def apply(self, change, args, batch):
        server = self._db.server
        session = self._session = self._session or SimpleNamespace(sign=None, is_open=True)

        def fenced(raw):
            if session.sign is None:
                session.sign = f"{server.up_since} {next(server.world.true.serial)}"
                if session.is_open:
                    server.sessions.add(session.sign)
            elif session.is_open and session.sign not in server.sessions:
                return StoreUnavailable("The connection was reset.")
            if not raw.execute(f"UPDATE lease {change}", args).rowcount:
                return False
            raw.execute("UPDATE lease SET sign = ? WHERE sign = '<sign>'", [session.sign])
            write_batch(raw, batch)
            return True

        try:
            return await self._db.commit(fenced, self._patience, batch)
        except StoreUnavailable:
            self.dropped()
            raise

    def hang_up(self):
        if session := self._session:
            self._session, session.is_open = None, False
            if not self._db.link.is_cut:
                self._db.server.sessions.discard(session.sign)

    def dropped(self):
        self.hang_up()
        if self in self._db.seats and (self._returning is None or self._returning.done()):
            self._returning = in_background(self._return(), "lease reconnection")

    async def _return(self):
        while self in self._db.seats:
            try:
                return await self._renew()
            except StoreUnavailable:
                await asyncio.sleep(postgres.RECONNECT_PAUSE)
            except StoreError:
                return

    async def close(self):
        if self in self._db.seats:
            self._db.seats.remove(self)
        if self._returning and self._returning is not asyncio.current_task():
            self._returning.cancel()
        self.hang_up()


class File:
    """The product's SQLite store on a real file. Its connections' threads become callbacks."""

    def __init__(self, world, patch):
        self.world = world
        memory = Path("/dev/shm")
        self._root = Path(tempfile.mkdtemp(dir=memory if memory.is_dir() else None))
        self._path = self._root / "store" / "state.db"
        self._clients, self._drivers = [], []
        patch.setattr(connections, "_start", self._new_driver)
        patch.setattr(SQLite, "_watch", lambda _: asyncio.Event().wait())

    async def connect(self, node):
        self._clients.append((node.process, db := SQLite(str(self._path), None)))
        await db.prepare(True)
        return db

    def read(self, sql, *args):
        with contextlib.closing(sqlite3.connect(self._path)) as raw:
            return raw.execute(sql, args).fetchall()

    def delete(self):
        shutil.rmtree(self._path.parent, ignore_errors=True)

    def ring(self):
        for process, db in self._clients:
            process.call_later(0.02, db._hints.ring)

    def forget(self, node):
        """A process has ended, and the system closes its files."""
        for process, db in self._clients:
            for seat in db.seats if process is node.process else ():
                seat._lock.disown()
        self._clients = [each for each in self._clients if each[0] is not node.process]
        for driver in self._drivers:
            if driver.process is node.process:
                driver.connection.close()

    def close(self):
        shutil.rmtree(self._root)

    async def _new_driver(self, connection):
        self._drivers.append(driver := Driver(self, connection))
        return driver


class Driver:
    """Stands in for aiosqlite, and runs a connection's work a moment later on the same thread."""

    def __init__(self, store, connection):
        self._store, self.connection = store, connection
        self.process = asyncio.get_running_loop()
        self._has_clock = False

    def execute_fetchall(self, work, parameters):
        return self._later(
            lambda: self.connection.execute(lambda raw: self._run(work, raw), parameters).fetchall()
        )

    def close(self):
        return self._later(self.connection.close)

    stop = close

    def _run(self, work, raw):
        if not self._has_clock:
            self._has_clock, wall = True, self.process.wall
            raw.create_function("julianday", 1, lambda _: wall() / 86400 + 2440587.5)
        changes, result = raw.total_changes, work(raw)
        if raw.total_changes != changes:
            self._store.ring()
        return result

    def _later(self, job):
        def run():
            if not self.process.is_dead:
                with contextlib.suppress(asyncio.InvalidStateError):  # Its caller has left.
                    try:
                        done.set_result(job())
                    except StoreError as error:
                        done.set_exception(error)

        done = self.process.create_future()
        self.process.call_later(0.001, run)
        return done
