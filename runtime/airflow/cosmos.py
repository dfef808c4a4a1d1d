"""What Cosmos knows of a dbt model's inputs, and does not hand to Airflow."""

from __future__ import annotations

from typing import Any


def tables_read(task: Any) -> tuple[str, ...]:
    """Their URIs, as Cosmos names the tables that it emits. It knows them once dbt has ended."""
    try:
        return tuple(sorted({asset.uri for asset in task.get_datasets("inputs")}))
    except Exception as error:  # The model is built, and must not fail over its lineage.
        task.log.warning("The tables that it read cannot be told: %r", error)
        return ()
