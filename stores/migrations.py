"""What must be done to a database before this version can use it."""

from __future__ import annotations

from collections.abc import Callable, Collection

from runtime.stores.dialect import Dialect
from runtime.stores.errors import NoStore, OlderStore, StoreError
from runtime.stores.format_2 import from_format_1
from runtime.stores.tables import TABLES

Migration = Callable[[Dialect], list[str]]

# The first takes format 1 to format 2, and so on. A released change to any table needs one.
MIGRATIONS: list[Migration] = [from_format_1]

READ_FORMAT = "SELECT format FROM runtime_format"


def current_format() -> int:
    return len(MIGRATIONS) + 1


def refuse_newer(name: str, found: int) -> None:
    if found > current_format():
        raise StoreError(
            f"{name} is in format {found}, and this version of runtime knows formats up to "
            f"{current_format()}. Upgrade runtime."
        )


def missing(name: str) -> NoStore:
    return NoStore(
        f"There is no runtime database at {name}. Check the URL, or make one with "
        "`runtime serve` or `runtime db migrate`."
    )


def creation(dialect: Dialect) -> list[str]:
    return [
        *(statement for table in TABLES for statement in dialect.create_table(table)),
        f"INSERT INTO runtime_format VALUES ({current_format()})",
        "INSERT INTO lease VALUES (1, 0, 0, 0, '', '', 0, '', '', 0, 0)",
    ]


def upgrade(dialect: Dialect, name: str, found: int, *, allowed: bool = True) -> list[str]:
    refuse_newer(name, found)
    if found == current_format():
        return []
    if not allowed:
        raise OlderStore(
            f"{name} has the older format {found}. Use the version of runtime that is deployed. "
            "To upgrade, stop that version, take a backup with it, and run `runtime db migrate`."
        )
    return [
        # No process of the older version may keep the lease, or take it after a look from before.
        # It is not released: its holder needs time to notice, and to stop its tasks.
        "UPDATE lease SET term = term + 1",
        *(statement for step in MIGRATIONS[found - 1 :] for statement in step(dialect)),
        f"UPDATE runtime_format SET format = {current_format()}",
    ]


def foreign(name: str, tables: Collection[str], remedy: str) -> StoreError:
    shown = ", ".join(sorted(tables)[:3])
    return StoreError(f"{name} holds another program's tables ({shown}). {remedy}")
