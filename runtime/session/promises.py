"""Commands that are sent in the caller's own transaction, and exist only if that commits."""

from __future__ import annotations

import time
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, cast

from msgspec import DecodeError, Struct, msgpack

from runtime.commands import Command, Reply, Trigger
from runtime.commands.triggers import require_same
from runtime.errors import InvalidInput, NotFound, NotRunning
from runtime.session.sender import answer_of, new_command_id
from runtime.stores.queries.reader import patiently
from runtime.stores.queries.runs import find_run
from runtime.stores.tables.commands import CommandRow
from runtime.stores.tables.runs import RunRow

if TYPE_CHECKING:
    from collections.abc import AsyncGenerator

    from runtime.session.session import Session
    from runtime.stores.postgres.database import Postgres


async def send_within(session: Session, connection: object, command: Command[Any]) -> Promise:
    """Nobody hears if the leader refuses the command later, so it must have been checked."""
    from runtime.stores.postgres.borrowed import post_command
    from runtime.stores.postgres.database import Postgres

    if not isinstance(db := session.db, Postgres):
        raise InvalidInput(
            f"connection needs a runtime on PostgreSQL, and this one is on {db.name}. "
            "Leave it out, and make the call after your commit."
        )
    row = CommandRow(new_command_id(), time.time(), msgpack.encode(command))
    return Promise(db, row.id, await post_command(db, connection, row))


async def find_committed(
    session: Session, dag_id: str, run_id: str
) -> tuple[Promise, Trigger] | None:
    """The trigger of that run, if a transaction has committed it and no leader has taken it up."""
    from runtime.stores.postgres.borrowed import open_commands_with

    db = cast("Postgres", session.db)
    for row in await open_commands_with(db, run_id):
        with suppress(DecodeError):  # It is another kind of command.
            trigger = msgpack.decode(row.body, type=Trigger)
            if trigger.is_promised and (trigger.dag_id, trigger.run_id) == (dag_id, run_id):
                return Promise(db, row.id, transaction=0), trigger
    return None


class Promise(Struct):
    """A command in a transaction that may still be open."""

    db: Postgres
    command_id: str
    transaction: int  # Zero is one that is known to be over.

    async def run_of(self, trigger: Trigger) -> RunRow | None:
        """None until the leader has made it. Raises `NotFound` if it never will."""
        from runtime.stores.postgres.borrowed import fate_of

        is_over, is_stored, reply = await fate_of(self.db, self.transaction, self.command_id)
        if reply is not None:
            return answer_of(trigger, msgpack.decode(reply, type=Reply))
        if is_stored or not is_over:
            return None
        if row := await find_run(self.db, trigger.dag_id, trigger.run_id):  # Old replies go.
            require_same(row, trigger)  # Or it was rolled back, and another took the id.
            return row
        raise NotFound(
            f"DAG {trigger.dag_id!r} has no run {trigger.run_id!r}, as the transaction that "
            "triggered it was rolled back."
        )

    async def wait_for_run(self, trigger: Trigger) -> RunRow:
        async with aclosing(cast("AsyncGenerator[None]", self.db.hints())) as hints:
            async for _ in hints:
                if row := await patiently(self.run_of, trigger):
                    return row
        raise NotRunning("The runtime was stopped. What it had committed is kept.")
