"""An open database, and the way from it to whichever process leads."""

from __future__ import annotations

import asyncio
import getpass
import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import ValidationError, msgpack

from runtime.clock import Clock
from runtime.commands import Command, Deploy, Deposed, Query, Trigger
from runtime.commands.versions import digest
from runtime.errors import InvalidInput, NotFound, NotRunning, require_name, unknown_dag
from runtime.sdk import codec
from runtime.sdk.protocol import CallOperation
from runtime.sdk.spec import DagSpec
from runtime.sdk.support.tracing import current_parent
from runtime.session.conf import encode_conf
from runtime.session.run_waiters import RunWaiters
from runtime.session.sender import CommandSender, new_command_id
from runtime.session.xcom_cache import XComCache
from runtime.settings import Settings
from runtime.stores.database import Database
from runtime.stores.lease import leader
from runtime.stores.queries.dags import all_dag_ids, find_dag, find_version, spec_of
from runtime.stores.queries.reader import row_with
from runtime.stores.tables.dags import LOAD_ERROR, DagRow
from runtime.stores.tables.runs import RunRow
from runtime.stores.vault import Vault

if TYPE_CHECKING:
    from runtime.sdk.model.dag import BaseDAG
    from runtime.session.leader import LocalLeader
    from runtime.stores.lease import Lease, Mark

T = TypeVar("T")

RESERVED = ("scheduled__", "backfill__", "asset_triggered__")
SPECS_KEPT = 256
QUERY_PATIENCE = 3.0


def local_actor() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return f"{user}@{os.uname().nodename}"


@lru_cache(maxsize=1)
def _in_iso(second: float) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat()


def _require_typed(command: Command[Any]) -> None:
    """Refuse an argument of the wrong type here: in the tick it would stop the leader."""
    try:
        msgpack.decode(msgpack.encode(command), type=type(command))
    except (ValidationError, TypeError, OverflowError) as error:
        raise InvalidInput(f"An argument is not usable: {error}.") from None


def _identify(command: Command[Any]) -> str | None:
    """An id, unless a repeat does no harm. A trigger has its run id, if it makes a run."""
    if isinstance(command, Trigger):
        return new_command_id() if command.debounce or command.must_be_new else None
    if isinstance(command, Deploy | Query) or getattr(command, "dry_run", False):
        return None
    return new_command_id()


class Session:
    """Owns the open database and its caches, and takes each command to whoever leads.

    `serve_commands_only` applies the waiting commands under a lease, for when nobody leads.
    """

    def __init__(
        self,
        db: Database,
        settings: Settings,
        clock: Clock,
        serve_commands_only: Callable[[Session, Lease], Awaitable[None]],
    ) -> None:
        self.db, self.settings, self.clock = db, settings, clock
        self.loop, self.pid = asyncio.get_running_loop(), os.getpid()
        self.values = XComCache(db, settings)
        self.vault = Vault(db, settings.secret_key)
        self.run_waiters = RunWaiters(self)
        self.sender = CommandSender(self, partial(serve_commands_only, self))
        self.leader: LocalLeader | None = None  # Set while this process leads.
        self.mark: Mark | None = None
        """While it does not, but runs tasks: the commits that those rest on."""
        self.can_lead = False
        self.await_dag: Callable[[str], Awaitable[None]] | None = None
        """Waits until a DAG that this process may be loading is in the store."""
        self.own_code: Callable[[DagSpec], BaseDAG | None] = lambda spec: None
        """The DAG, if this process has loaded it with those very params."""
        self.call_operation: Callable[[str, CallOperation], Awaitable[bytes]] | None = None
        """Answers a task's `airflow` command, given the actor, a name and the arguments."""
        self.failure: NotRunning | None = None
        self.closed = False
        self._specs: OrderedDict[tuple[str, int, float, int, str], DagSpec] = OrderedDict()

    def require_own_loop(self) -> None:
        """Refuse a call from another loop or process, whose answer would never reach it."""
        if os.getpid() != self.pid:
            raise NotRunning(
                f"The runtime was started in process {self.pid}, of which this is a fork. "
                "Start a new Runtime or Client here, after the fork."
            )
        if asyncio._get_running_loop() not in (self.loop, None):
            raise NotRunning(
                "The runtime was started on another event loop. Pass the call to that loop with "
                "asyncio.run_coroutine_threadsafe(call, loop), or open a Client on this one."
            )

    async def submit(self, command: Command[T]) -> T:
        if not isinstance(command, Trigger | Deploy):  # Those are built from checked parts.
            _require_typed(command)
        command_id = _identify(command)
        if self.leader:
            try:
                return await self.leader.submit(command, command_id)
            except Deposed:
                if isinstance(command, Trigger):
                    command.id_is_new = False
        if self.failure:
            raise self.failure
        return await self.sender.send(command, command_id or new_command_id())

    async def submit_once(self, command: Command[T], request_id: str) -> T:
        """For an hour, the same command under the same `request_id` gets the first one's answer.

        It goes through the database even on the leader, since that is where a repeat is known.
        """
        _require_typed(command)
        if self.failure:
            raise self.failure
        command_id = digest(msgpack.encode((request_id, command)))
        return await self.sender.send(command, command_id, may_come_again=True)

    async def ask_leader(self, query: Query[T]) -> T | None:
        """None if nobody leads. Raises `TimeoutError` rather than hold up a read for long."""
        if self.leader is None and await leader(self.db) is None:
            return None
        async with asyncio.timeout(QUERY_PATIENCE):
            return await self.submit(query)

    def fail(self, failure: NotRunning) -> None:
        """Make all who wait, and all who ask from now on, raise this."""
        self.failure = self.failure or failure
        self.run_waiters.fail(self.failure)
        self.sender.fail(self.failure)

    async def close(self) -> None:
        self.closed = True
        self.fail(NotRunning("The runtime was stopped. What it had committed is kept."))
        await self.run_waiters.close()
        await self.sender.close()
        await self.db.close()

    async def dag(self, dag_id: str) -> DagRow:
        if self.await_dag:
            await self.await_dag(require_name("DAG id", dag_id))
        row = await find_dag(self.db, require_name("DAG id", dag_id))
        if row is None:
            known = await all_dag_ids(self.db)
            hint = ""
            if broken := await row_with(self.db, LOAD_ERROR):
                hint = f"It may be in {broken.file}, which failed to load: {broken.message}"
            raise unknown_dag(dag_id, known, hint)
        return row

    async def spec(self, dag_id: str, version: int | None = None) -> DagSpec:
        """A version of a DAG; by default the newest."""
        if self.leader and (spec := self.leader.live_spec(dag_id, version)):
            return spec
        dag = await self.dag(dag_id)
        # A version's number comes again if the DAG is deleted, or the database loses a deploy.
        key = dag_id, version or dag.version, dag.created_at, dag.version, dag.digest
        if key not in self._specs:
            row = await find_version(self.db, dag_id, key[1])
            if row is None:
                raise NotFound(
                    f"DAG {dag_id!r} has no version {version}; its newest is {dag.version}."
                )
            self._specs[key] = spec_of(row)
        self._specs.move_to_end(key)
        if len(self._specs) > SPECS_KEPT:
            self._specs.popitem(last=False)
        return self._specs[key]

    async def trigger(self, *arguments: Any, **options: Any) -> RunRow:
        return await self.submit(await self.new_trigger(*arguments, **options))

    async def new_trigger(
        self,
        dag_id: str,
        conf: Mapping[str, Any] | None,
        run_id: str | None,
        logical_date: float | None,
        actor: str,
        *,
        date_is_given: bool = True,
        started_by: str | None = None,
        interval: tuple[float, float] | None = None,
    ) -> Trigger:
        """The command that starts such a run, checked and ready to submit."""
        encoded = await encode_conf(self, await self.spec(dag_id), conf, run_id)
        if run_id is None:
            name = f"manual__{_in_iso(self.clock.now() // 1)}_{os.urandom(6).hex()}"
        elif (name := require_name("run id", run_id)).startswith(RESERVED):
            raise InvalidInput(f"The run id {name!r} begins as the scheduler's do. Choose another.")
        return Trigger(
            dag_id=dag_id,
            run_id=name,
            conf=encoded,
            logical_date=logical_date,
            date_is_given=date_is_given,
            id_is_new=run_id is None and self.leader is not None,
            started_by=started_by,
            interval=interval,
            trace=current_parent(),
            actor=actor,
        )

    def encode(self, kind: str, value: Any) -> bytes:
        """Encode a value that arrives from outside."""
        try:
            encoded, limit = codec.encode(value), self.settings.max_conf_size
        except codec.CodecError as error:
            raise InvalidInput(f"The {kind} cannot be stored. {error}") from None
        if len(encoded) > limit:
            raise InvalidInput(
                f"The {kind} takes {len(encoded):,} bytes, over the limit of {limit:,}. "
                "Pass a reference to the data, or raise the max_conf_size setting."
            )
        return encoded
