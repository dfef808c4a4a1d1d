"""Which Airflow a database is of, and how that one names what we read."""

from __future__ import annotations

from collections import defaultdict
from datetime import UTC, datetime
from typing import Literal

from runtime.stores.airflow_history.connections import Connection, connect
from runtime.stores.errors import StoreError


def moment(value: str | datetime | None) -> float | None:
    """SQLite has texts and MySQL naive times, both in UTC."""
    if value is None:
        return None
    parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


class AirflowDatabase:
    """Owns the connection and the schema. Columns tell the version, so a newer one may do too."""

    def __init__(self, connection: Connection, columns: dict[str, set[str]]) -> None:
        self._columns = columns
        self.name, self.aclose = connection.name, connection.close
        self.fetch, self.chunks = connection.fetch, connection.chunks
        self.major: Literal[2, 3] = 3 if self.has("dag_run", "logical_date") else 2
        self.asset = "asset" if self.major == 3 else "dataset"
        self.asset_name = "a.name" if self.has(self.asset, "name") else "a.uri"
        self.date = "logical_date" if self.major == 3 else "execution_date"
        # From 3.4, each try is a row of `task_instance`, and its values are kept by its id.
        self.keeps_tries_as_instances = self.has("task_instance", "working_set")
        self.map_index = "t.region_index" if self.keeps_tries_as_instances else "t.map_index"
        self.is_latest_try = "t.working_set IS TRUE" if self.keeps_tries_as_instances else "1 = 1"
        # Before 2.10 a try is counted as it starts, and not as it is scheduled.
        self.numbers_tries_early = self.major == 3 or self.has("task_instance_history")

    def has(self, table: str, column: str | None = None) -> bool:
        return table in self._columns and (column is None or column in self._columns[table])

    def first_of(self, table: str, *columns: str) -> str:
        """The first of the columns that this version has, or else SQL's NULL."""
        return next((column for column in columns if self.has(table, column)), "NULL")


async def open_airflow(url: str) -> AirflowDatabase:
    connection, columns = await connect(url), defaultdict[str, set[str]](set)
    try:
        for table, column in await connection.columns():
            columns[table].add(column)
        database = AirflowDatabase(connection, dict(columns))
        if not (database.has("dag_run", "run_type") and database.has("task_instance")):
            raise StoreError(
                f"The database {connection.name} has no tables of Airflow's. Give the URL that "
                "`airflow config get-value database sql_alchemy_conn` prints."
            )
        if not database.has("slot_pool", "include_deferred"):
            raise StoreError(
                f"The database {connection.name} is of an Airflow before 2.7. Run "
                "`airflow db migrate` of 2.7 or later on a copy of it, and adopt the copy."
            )
    except BaseException:
        await connection.close()
        raise
    return database
