"""The files that do not load. A file belongs to the DAGs that it last defined."""

from __future__ import annotations

from collections import defaultdict

from runtime.principal import Scope
from runtime.queries.records import LoadErrorView, when
from runtime.stores.queries.reader import Reader, rows_among, rows_with
from runtime.stores.tables.dags import DAG, LOAD_ERROR

SHARED = "It also defines a DAG that you may not see, so its error is not shown."


async def load_errors(db: Reader, scope: Scope, file: str | None) -> list[LoadErrorView]:
    """A file that has never defined a DAG is in no project."""
    rows = await rows_with(db, LOAD_ERROR, "file", **({} if file is None else {"file": file}))
    views = [LoadErrorView(row.file, row.line, row.message, when(row.at)) for row in rows]
    if scope.is_everything:
        return views
    is_seen = defaultdict[str, list[bool]](list)
    for dag in await rows_among(db, DAG, "file", [row.file for row in rows]):
        if not dag.retired:
            is_seen[dag.file].append(scope.has(dag.project, dag.grants))
    return [
        view if all(is_seen[view.file]) else LoadErrorView(view.file, None, SHARED, view.at)
        for view in views
        if any(is_seen[view.file])
    ]
