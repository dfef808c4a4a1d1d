"""Forgets the secrets that were noted in clear, once no stored value holds them."""

from __future__ import annotations

import time

from msgspec import msgpack

from runtime.sdk import masking
from runtime.stores.care.paging import pages
from runtime.stores.database import Database
from runtime.stores.table import Batch
from runtime.stores.tables.secrets import EVERYWHERE, HIDDEN, STORED_WHOLE, HiddenRow


async def forget_unheld(db: Database) -> None:
    """The encrypted ones stay: an XCom may be older than the secret in it."""
    rows = await db.select(HIDDEN, "WHERE run = ? AND fingerprint = ''", EVERYWHERE)
    unheld = await _unheld(db, {text: row for row in rows for text in msgpack.decode(row.token)})
    if not unheld:
        return
    batch = Batch()
    for row in unheld.values():
        batch.delete(HIDDEN, run=EVERYWHERE, name=row.name)
    # Other processes look for new rows by their count, which may now come back to the same.
    batch.put(HIDDEN, HiddenRow(EVERYWHERE, "cleaned", msgpack.encode([]), "", time.time()))
    await db.write(batch)
    gone, batch = await _unheld(db, unheld), Batch()
    for text in unheld.keys() - gone.keys():  # A value with it was stored while we looked.
        batch.put(HIDDEN, unheld[text])
    if batch:
        await db.write(batch)


async def _unheld(db: Database, rows: dict[str, HiddenRow]) -> dict[str, HiddenRow]:
    if not rows:
        return {}
    secrets, held = masking.SecretSet(rows), set[str]()
    for table, column in STORED_WHOLE.items():
        async for page in pages(db, table, "TRUE", also=column):
            held |= masking.stored_in(b"\0".join(row[-1] for row in page), secrets)
    return {text: row for text, row in rows.items() if text not in held}
