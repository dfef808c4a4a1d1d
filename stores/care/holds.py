"""Keeps a finished run from being deleted between being read and being brought back to life."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import AsyncIterator

from runtime.stores.database import Database, Statement
from runtime.stores.errors import StoreError

LONGEST_HOLD = 120  # A process that died while holding delays cleaning by this many seconds.

# Holding and deleting both begin with this, so that each sees what the other did.
TAKE_TURN: Statement = ("UPDATE runtime_format SET format = format", ())


def is_held(db: Database) -> str:
    return f"EXISTS (SELECT 1 FROM history_hold WHERE until > {db.dialect.now})"


@contextlib.asynccontextmanager
async def holding_history(db: Database) -> AsyncIterator[None]:
    """A run that is found inside this block stays whole until the block ends."""
    token, now = secrets.token_hex(8), db.dialect.now
    hold = f"INSERT INTO history_hold VALUES (?, {now} + {LONGEST_HOLD})"
    try:
        await db.transact([TAKE_TURN, (hold, [token])])
        yield
    finally:
        with contextlib.suppress(StoreError):  # It runs out by itself.
            await db.transact(
                [(f"DELETE FROM history_hold WHERE token = ? OR until < {now}", [token])]
            )
