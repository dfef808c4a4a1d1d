"""Copies a paged API into a table. After a crash or a retry it goes on from the page it was at."""

import os
import sqlite3
from contextlib import closing

import httpx

from runtime.sdk import RetryAfter, dag, durable, step, task

SOURCE = os.environ.get("SOURCE_URL", "http://127.0.0.1:8002")


@step(retries=5)
def copy_page(cursor: str) -> tuple[int, str | None]:
    """Only the count and the next cursor are recorded, so the record stays small."""
    response = httpx.get(f"{SOURCE}/customers", params={"cursor": cursor}, trust_env=False)
    if response.status_code == 429:
        raise RetryAfter(float(response.headers["retry-after"]))
    page = response.raise_for_status().json()
    with closing(sqlite3.connect("customers.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS customer (id INTEGER PRIMARY KEY, name TEXT)")
        # A step that is cut off runs again, so it must be safe to repeat.
        db.executemany("INSERT OR REPLACE INTO customer VALUES (:id, :name)", page["items"])
    return len(page["items"]), page["next"]


@dag
def customers():
    @task(retries=3, retry_delay=10)
    def copy() -> int:
        cursor, total = "", 0
        while cursor is not None:
            count, cursor = copy_page(cursor)
            total += count
            durable.blocking.emit({"copied": total})
        return total

    return copy()


customers()
