"""Reads the SQL of loaded DAGs in a thread, so that the tick which stores them need not."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from runtime.commands.load_report import LoadReport
from runtime.commands.versions import version_digest
from runtime.sdk.spec import DagSpec, SqlTables
from runtime.stores.queries.dags import dags_by_id
from runtime.stores.queries.reader import PatientReader, Reader


def has_sql(spec: DagSpec) -> bool:
    return any(task.sql for task in spec.tasks)


async def tables_in(specs: Iterable[DagSpec]) -> dict[str, SqlTables]:
    texts = {sql.text for spec in specs for task in spec.tasks for sql in task.sql}
    return await read_texts(texts)


async def read_texts(texts: set[str]) -> dict[str, SqlTables]:
    def read() -> dict[str, SqlTables]:
        from runtime.lineage.sql import read_sql

        return {text: read_sql(text) for text in texts}

    return await asyncio.to_thread(read) if texts else {}


async def read_ahead(db: Reader, found: LoadReport) -> None:
    """Set `tables` on each DAG that has SQL, unless it is deployed as it is."""
    unread = {d.spec.dag_id: d for d in found.dags if d.tables is None and has_sql(d.spec)}
    for row in await dags_by_id(PatientReader(db), list(unread)):
        current = version_digest(unread[row.dag_id].spec, unread[row.dag_id].source)
        if row.digest == current and not row.retired:
            del unread[row.dag_id]
    tables = await tables_in(each.spec for each in unread.values())
    for each in unread.values():
        each.tables = {sql.text: tables[sql.text] for task in each.spec.tasks for sql in task.sql}
