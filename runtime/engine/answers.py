"""Turns a person's answer into a signal, unless it could reach another question than theirs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runtime.commands.revisions import changed
from runtime.commands.steps import Answer, receive_revision
from runtime.engine.controls import send_signal
from runtime.engine.handlers import Audit, handles
from runtime.errors import Conflict
from runtime.stores.queries.steps import next_signal, open_receives

if TYPE_CHECKING:
    from runtime.engine.engine import Engine


@handles(
    Answer,
    reads_store=True,
    audit=lambda c: Audit("answer", c.signal.dag_id, c.signal.run_id, c.signal.name),
)
async def answer(engine: Engine, command: Answer) -> None:
    signal = command.signal
    waiting = await open_receives(engine.db, command.run, name=signal.name)
    asked = next((row for row in waiting if receive_revision(row) == command.revision), None)
    if asked is None:
        raise changed(command.revision, None, "The question")
    if await next_signal(engine.db, signal.dag_id, signal.run_id, signal.name):
        raise Conflict(
            f"The signal {signal.name!r} has already been sent. The first answer stands."
        )
    if asked.due_at is not None and asked.due_at <= engine.core.now:
        raise Conflict(f"The time to answer {signal.name!r} is over. Nothing was sent.")
    if len(waiting) > 1:
        raise Conflict(
            f"{len(waiting):,} calls of this run wait for the signal {signal.name!r}, and any "
            "could take the answer. Give each its own name, or use `runtime signals send`."
        )
    signal.actor = command.actor
    await send_signal(engine, signal)
