"""Where a row of one DAG touches another DAG, which the one who asks may not see."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import msgpack
from msgspec.structs import replace

from runtime.principal import Scope
from runtime.stores.queries.dags import dags_by_id
from runtime.stores.queries.reader import Reader, select_in
from runtime.stores.tables.dags import DAG, VersionRow
from runtime.stores.tables.runs import RunRow


async def hidden_among(db: Reader, scope: Scope, dag_ids: Iterable[str | None]) -> set[str]:
    """Those that are outside the scope. A deleted DAG is in no project."""
    if scope.is_everything:
        return set()
    asked = {dag_id for dag_id in dag_ids if dag_id is not None}
    rows = await dags_by_id(db, list(asked))
    return asked - {row.dag_id for row in rows if scope.has(row.project, row.grants)}


async def without_hidden_parents(db: Reader, scope: Scope, rows: list[RunRow]) -> list[RunRow]:
    """The runs, without the name of a hidden DAG's task that started any of them."""
    if scope.is_everything:
        return rows
    details = [row.decode_detail() for row in rows]
    hidden = await hidden_among(db, scope, (each.parent.dag_id for each in details if each.parent))
    return [
        replace(row, detail=msgpack.encode(replace(detail, parent=None)))
        if detail.parent and detail.parent.dag_id in hidden
        else row
        for row, detail in zip(rows, details, strict=True)
    ]


async def shares_text(db: Reader, scope: Scope, versions: Sequence[VersionRow]) -> bool:
    """Whether the file of one of these versions also defined a hidden DAG."""
    if scope.is_everything:
        return False
    digests = [version.text_digest for version in versions if version.text_digest]
    clause = "WHERE dag_id IN (SELECT dag_id FROM dag_version WHERE text_digest IN ...)"
    rows = await select_in(db, DAG, clause, digests)
    return not all(scope.has(row.project, row.grants) for row in rows)
