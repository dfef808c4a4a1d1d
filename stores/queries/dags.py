"""Reads of DAG versions and their source."""

from __future__ import annotations

from msgspec import msgpack

from runtime.sdk.spec import DagSpec
from runtime.stores.queries.reader import Reader
from runtime.stores.tables.dags import DAG, SOURCE, VERSION, DagRow, VersionRow


async def find_dag(db: Reader, dag_id: str) -> DagRow | None:
    return await db.one(DAG, "WHERE dag_id = ?", dag_id)


async def find_version(db: Reader, dag_id: str, version: int) -> VersionRow | None:
    return await db.one(VERSION, "WHERE dag_id = ? AND version = ?", dag_id, version)


async def source_text(db: Reader, version: VersionRow) -> str | None:
    row = version.text_digest and await db.one(SOURCE, "WHERE digest = ?", version.text_digest)
    return row.text.decode() if row else None


def spec_of(version: VersionRow) -> DagSpec:
    return msgpack.decode(version.spec, type=DagSpec)
