"""Reads the SQL of loaded DAGs in a thread, so that the tick which stores them need not."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from runtime.commands.load_report import LoadReport
from runtime.commands.versions import digest, version_digest
from runtime.sdk.spec import DagSpec, SqlTables
from runtime.stores.queries.reader import PatientReader, Reader, in_lists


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
    for marks, part in in_lists(list(unread)):
        query = f"SELECT dag_id, digest FROM dag WHERE dag_id IN {marks} AND NOT retired"
        for dag_id, stored in await PatientReader(db).fetch(query, *part):
            spec, text = unread[dag_id].spec, unread[dag_id].text
            if stored == version_digest(spec, None if text is None else digest(text.encode())):
                del unread[dag_id]
    tables = await tables_in(each.spec for each in unread.values())
    for each in unread.values():
        each.tables = {sql.text: tables[sql.text] for task in each.spec.tasks for sql in task.sql}
