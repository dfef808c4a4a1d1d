"""The commands by which Airflow's history becomes ours."""

from __future__ import annotations

from msgspec import Struct

from runtime.commands import Command
from runtime.stores.tables.events import AssetUseRow
from runtime.stores.tables.runs import RunRow


class BeginAdoption(Command[None]):
    """Stop scheduling the DAGs that could repeat Airflow's work, until their history is whole."""

    dag_ids: list[str]  # Those that are about to be copied.
    last_dates: dict[str, float]  # Of Airflow's last scheduled runs, also for other DAGs.


class Arrival(Struct):
    """A run whose contents are stored under its key already."""

    row: RunRow
    theirs: str  # How it stands in Airflow.
    uses: list[AssetUseRow] = []


class AdoptRuns(Command[list[str]]):
    """Make runs exist, in place of earlier copies. The answer names those that are ours by now."""

    dag_id: str
    arrivals: list[Arrival]


class FinishAdoption(Command[bool]):
    """Let a DAG go on where Airflow stopped. The answer is whether it is paused now."""

    dag_id: str
    last_tick: tuple[float, float, float] | None
    pending: list[AssetUseRow]
    is_paused: bool  # In Airflow.
    held_because: str | None  # Set if Airflow still works on it.
