"""What is stored of files' last imports."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runtime.stores.database import Database


async def forget_imports(db: Database, *, before: float) -> None:
    await db.transact([("DELETE FROM dag_import WHERE at < ?", (before,))])
