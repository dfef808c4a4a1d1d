"""The table of what was adopted from Airflow, by which a repeat tells news from our own work."""

from __future__ import annotations

from runtime.stores.table import Row, Table


class AdoptedRow(Row):
    """One thing that was adopted. It outlasts a cleaning, so that what was cleaned stays away."""

    dag_id: str  # Empty for what belongs to no DAG.
    kind: str  # run, dag, use (of an event), variable, connection, pool, event, events or version
    name: str
    theirs: str = ""  # How it stood in Airflow.
    ours: str = ""  # How we stored it. If it stands otherwise now, it is ours.


ADOPTED = Table("adopted", AdoptedRow, ("dag_id", "kind", "name"))

TABLES = (ADOPTED,)
