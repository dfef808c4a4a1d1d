"""The one condition that keeps a query to the DAGs of a scope."""

from __future__ import annotations

from runtime.principal import Scope
from runtime.stores.dialect import marks

LAST = "(dag_id || '')"
"""As the column, where another index finds few rows. By DAG, all their history would be read."""


def within(scope: Scope, column: str = "dag_id") -> tuple[str, list[str]]:
    """An SQL condition on a column of DAG ids, and its arguments. `Where.within` adds it.

    A DAG is judged as it stands now, so its history follows it to another project.
    """
    if scope.projects is None:
        return "TRUE", []
    projects, grants = sorted(scope.projects), [f"\n{grant}\n" for grant in sorted(scope.grants)]
    if not grants:
        return "FALSE", []
    # Many DAGs grant the same, so each text is searched once. LIKE would ignore case in SQLite.
    holds_one = " OR ".join(["replace(min(grants), ?, '') <> min(grants)"] * len(grants))
    texts = f"SELECT grants FROM dag WHERE grants IS NOT NULL GROUP BY grants HAVING {holds_one}"
    ids = f"SELECT dag_id FROM dag WHERE grants IS NOT NULL AND grants IN ({texts})"
    if projects:
        ids += f" UNION ALL SELECT dag_id FROM dag WHERE project IN ({marks(len(projects))})"
    return f"{column} IN ({ids})", [*grants, *projects]
