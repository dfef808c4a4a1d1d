"""Reads of DAG versions and their source."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import msgpack
from msgspec.structs import replace

from runtime.principal import EVERY_DAG, Scope
from runtime.sdk.spec import DagSpec
from runtime.sdk.workloads import Source
from runtime.stores.queries.reader import Reader, Where, rows_among
from runtime.stores.tables.dags import DAG, SOURCE, VERSION, DagRow, VersionRow


async def find_dag(db: Reader, dag_id: str) -> DagRow | None:
    return await db.one(DAG, "WHERE dag_id = ?", dag_id)


async def find_version(db: Reader, dag_id: str, version: int) -> VersionRow | None:
    return await db.one(VERSION, "WHERE dag_id = ? AND version = ?", dag_id, version)


async def source_text(db: Reader, version: VersionRow) -> str | None:
    row = version.text_digest and await db.one(SOURCE, "WHERE digest = ?", version.text_digest)
    return row.text.decode() if row else None


def source_of(version: VersionRow) -> Source:
    """In format 1 only the row has the digest of the file."""
    source = msgpack.decode(version.source, type=Source)
    return replace(source, text_digest=version.text_digest or "")


def spec_of(version: VersionRow) -> DagSpec:
    return msgpack.decode(version.spec, type=DagSpec)


async def all_dag_ids(db: Reader, scope: Scope = EVERY_DAG) -> list[str]:
    where = Where().within(scope)
    return [dag_id for (dag_id,) in await db.fetch(f"SELECT dag_id FROM dag {where}", *where.args)]


async def all_projects(db: Reader, scope: Scope) -> list[str]:
    where = Where().within(scope)
    rows = await db.fetch(f"SELECT DISTINCT project FROM dag {where}", *where.args)
    return [project for (project,) in rows]


async def deployed_files(db: Reader) -> dict[str, str]:
    """The file of each DAG that is not retired."""
    return dict[str, str](await db.fetch("SELECT dag_id, file FROM dag WHERE NOT retired"))


async def origins_loaded_on(db: Reader, host: str) -> set[str]:
    rows = await db.fetch("SELECT DISTINCT origin FROM dag WHERE host = ?", host)
    return {origin for (origin,) in rows}


async def deployed_files_by_origin(db: Reader) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for origin, dag_id, file in await db.fetch(
        "SELECT origin, dag_id, file FROM dag WHERE NOT retired"
    ):
        found.setdefault(origin, {})[dag_id] = file
    return found


async def dags_by_id(db: Reader, ids: Sequence[str]) -> list[DagRow]:
    return await rows_among(db, DAG, "dag_id", ids)
