"""Answers a query of Airflow's tables. The database filters, sorts and counts."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from msgspec import json, msgpack

from runtime.sdk.protocol import ReadTables, RequestFailed, Scope
from runtime.sdk.support.semantics import Semantics
from runtime.states import FAILED, FINISHED
from runtime.stores.airflow.statement import MOST_ROWS, PREFIX, Statement, confine, name_of
from runtime.stores.airflow.tables import ENCRYPTED, VIEWS
from runtime.stores.database import Database
from runtime.stores.dialect import marks
from runtime.stores.errors import StoreError, TooSlow
from runtime.stores.queries.dags import find_version, spec_of
from runtime.stores.queries.reader import Rows, Where, patiently
from runtime.stores.sqlite.connections import fetch_within
from runtime.stores.tables.runs import LIVE, UNSUCCESSFUL
from runtime.stores.vault import Vault

MOST_SECONDS = 60.0
"""For one query."""

# Numbers that a database gives as decimals are sums and averages.
_ENCODER = msgpack.Encoder(decimal_format="number")
# Keeps a planner from leaving the small index for one that has the order which it wants.
_AS_WRITTEN = f"LIMIT {2**62} OFFSET 0"
_Part = tuple[str, list[Any]]


class AirflowTables:
    """Owns the definitions of the views, for one database. With none, they are all empty."""

    def __init__(self, db: Database | None, vault: Vault | None) -> None:
        self._db, self._vault = db, vault

    async def read(self, ask: ReadTables, semantics: Semantics) -> bytes:
        statement = confine(ask.sql, ask.args)
        encrypted = ENCRYPTED.intersection(statement.tables)
        if encrypted and len(encrypted) < len(statement.tables):
            raise RequestFailed(
                "Connections and variables cannot be joined with runs or DAGs. Make two queries."
            )
        try:
            if encrypted or self._db is None:
                tables = {
                    name: await self._decrypted(name, ask.project) for name in statement.tables
                }
                rows = await asyncio.to_thread(_in_memory, statement, tables)
            else:
                query = _Query(self._db, ask, semantics.asset_run_type)
                rows = await patiently(query.fetch, statement)
        except TooSlow:
            raise RequestFailed(
                f"The query of Airflow's tables was stopped after {MOST_SECONDS:g} s. "
                "Filter it by dag_id, and give each join its condition."
            ) from None
        except (StoreError, sqlite3.Error) as error:
            reason = str(error).replace(PREFIX, "")
            raise RequestFailed(f"The query of Airflow's tables failed. {reason}") from error
        if len(rows) > MOST_ROWS:
            raise RequestFailed(
                f"The query finds over {MOST_ROWS:,} rows. Filter it, or read it in pages."
            )
        return _ENCODER.encode(rows)

    async def _decrypted(self, table: str, project: str | None) -> Rows:
        if self._vault is None or table not in ENCRYPTED:
            return []
        found: Sequence[Any] = await patiently(
            self._vault.variables_for if table == "variable" else self._vault.connections_for,
            project,
        )
        view = VIEWS[table]
        return [
            tuple(
                f"{name}\n{getattr(each, view.key[0])}"
                if column.kind == "secret"
                else getattr(each, name)
                for name, column in view.columns.items()
            )
            for each in found
        ]


def _in_memory(statement: Statement, tables: dict[str, Rows]) -> Rows:
    """What is encrypted in the database is never sent to it in clear."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("PRAGMA case_sensitive_like = ON")
        for table, rows in tables.items():
            columns = VIEWS[table].columns
            db.execute(f"CREATE TABLE {name_of(table)} ({', '.join(map(name_of, columns))})")
            db.executemany(f"INSERT INTO {name_of(table)} VALUES ({marks(len(columns))})", rows)
        return fetch_within(db, statement.sql, statement.args, MOST_SECONDS)


class _Query:
    """Puts the views that one statement names before it."""

    def __init__(self, db: Database, ask: ReadTables, by_assets: str) -> None:
        self._db, self._by_assets = db, by_assets
        self._scopes, self._pushed = ask.scopes, ask.pushed

    async def fetch(self, statement: Statement) -> Rows:
        views, args = [], []
        for table in statement.tables:
            columns = ", ".join(
                f"{column.sql.format(by_assets=self._by_assets)} AS {name_of(name)}"
                for name, column in VIEWS[table].columns.items()
            )
            sources = await self._sources(table, self._scopes.get(table, Scope()))
            selects = " UNION ALL ".join(f"SELECT {columns} FROM {sql}" for sql, _ in sources)
            views.append(f"{name_of(table)} AS NOT MATERIALIZED ({selects})")
            args += [value for _, values in sources for value in values]
        before = f"WITH {', '.join(views)} " if views else ""
        # PostgreSQL takes max() from an index only in a SELECT that has no WITH of its own.
        sql = f"{before}SELECT * FROM ({statement.sql}) AS answer"
        return await self._read(sql, *args, *statement.args)

    async def _read(self, sql: str, *args: Any) -> Rows:
        return await self._db.fetch_aside(sql, *args, seconds=MOST_SECONDS)

    async def _sources(self, table: str, scope: Scope) -> list[_Part]:
        """What follows FROM, for each part of a view. CROSS JOIN makes SQLite begin with runs."""
        if table == "dag":
            return [("dag d", [])]
        if table == "dag_tag":
            stored = await self._db.fetch("SELECT dag_id, tags FROM dag")
            tags = [(dag, tag) for dag, text in stored for tag in text.split("\n") if tag]
            sql, args = self._given(tags, dag_id="text", name="text")
            return [(f"{sql} g", args)]
        where = _runs(scope)
        runs = f"SELECT * FROM dag_run r {where}"
        if scope.state and FINISHED.isdisjoint(scope.state):  # Only a live run has such a state.
            runs = f"SELECT * FROM dag_run r {where.add(LIVE)} {_AS_WRITTEN}"
        elif table == "dag_run" and scope.state == [FAILED]:
            runs = f"SELECT * FROM dag_run r {where.add(UNSUCCESSFUL)} {_AS_WRITTEN}"
        if table == "dag_run":
            return [(f"({runs}) r", where.args)]
        if table == "xcom":
            owner = "t.run = x.run AND t.task_id = x.task_id AND t.map_index = x.map_index"
            joined = f"LEFT JOIN task_instance t ON {owner} WHERE x.run = r.id"
            stored_xcoms = f"({runs}) r CROSS JOIN xcom x {joined}", where.args
            return [stored_xcoms, *self._not_yet_stored(joined)]
        with_rows = f"({runs}) r CROSS JOIN task_instance t WHERE t.run = r.id", where.args
        return [with_rows, *([] if scope.state else await self._unstarted(scope))]

    def _not_yet_stored(self, joined: str) -> list[_Part]:
        """The caller's own XComs are on their way, or go with its outcome."""
        if not self._pushed:
            return []
        types = {"run": "bigint", "task_id": "text", "map_index": "bigint", "key": "text"}
        given, args = self._given(self._pushed, **types)
        same = " AND ".join(f's."{name}" = x."{name}"' for name in types)
        unstored = f"NOT EXISTS (SELECT 1 FROM xcom s WHERE {same})"
        return [(f"{given} x CROSS JOIN dag_run r {joined} AND {unstored}", args)]

    async def _unstarted(self, scope: Scope) -> list[_Part]:
        """Instances that nothing has happened to have no rows. Their versions' specs name them."""
        db, runs = self._db, _runs(scope)
        if not scope.run_id:
            runs.add(f"r.{LIVE}")
        found = await self._read(
            "SELECT r.dag_id, r.version, max(e.length) FROM dag_run r "
            f"LEFT JOIN expansion e ON e.run = r.id {runs} GROUP BY r.dag_id, r.version",
            *runs.args,
        )
        if not found:
            return []
        planned = []
        for dag_id, version, _ in found:
            if row := await find_version(db, dag_id, version):
                planned += [(dag_id, version, task.task_id) for task in spec_of(row).tasks]
        tasks, task_args = self._given(planned, dag_id="text", version="bigint", task_id="text")
        longest = max(length or 0 for _, _, length in found)
        indexes, index_args = self._given(((i,) for i in range(longest)), i="bigint")
        blank = (
            "'none' AS state, 0 AS try_number, CAST(NULL AS double precision) AS started_at, "
            "CAST(NULL AS double precision) AS ended_at"
        )
        # The map indexes are read only for a task that has some.
        instances = f"""
            WITH p AS MATERIALIZED {tasks}, n AS MATERIALIZED {indexes}, places AS MATERIALIZED (
                SELECT r.id AS run, p.task_id, e.length FROM dag_run r
                JOIN p ON p.dag_id = r.dag_id AND p.version = r.version
                LEFT JOIN expansion e ON e.run = r.id AND e.task_id = p.task_id {runs}
            )
            SELECT u.*, {blank} FROM (
                SELECT run, task_id, -1 AS map_index FROM places WHERE length IS NULL
                UNION ALL SELECT run, task_id, n.i FROM places CROSS JOIN n
                WHERE length IS NOT NULL AND n.i < length
            ) u WHERE NOT EXISTS (
                SELECT 1 FROM task_instance s
                WHERE s.run = u.run AND s.task_id = u.task_id AND s.map_index = u.map_index
            )"""
        sql = f"({instances}) t CROSS JOIN dag_run r WHERE r.id = t.run"
        return [(sql, [*task_args, *index_args, *runs.args])]

    def _given(self, rows: Iterable[Sequence[Any]], **types: str) -> _Part:
        """A table of values that travels as one parameter, however long it is."""
        return f"({self._db.dialect.json_rows(types)})", [json.encode(list(rows)).decode()]


def _runs(scope: Scope) -> Where:
    """Repeats the query's conditions, which a planner does not carry into every view."""
    where = Where()
    for column, values in (("dag_id", scope.dag_id), ("run_id", scope.run_id)):
        if values:
            where.add(f"r.{column} IN ({marks(len(values))})", *values)
    return where
