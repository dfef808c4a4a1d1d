"""What a trigger means, where its caller and the leader must agree."""

from __future__ import annotations

from runtime.commands import Trigger
from runtime.errors import Conflict
from runtime.sdk import codec
from runtime.stores.tables.runs import RunRow


def require_same(row: RunRow, command: Trigger) -> None:
    if command.date_is_given and row.logical_date != command.logical_date:
        differs = "logical date"
    elif row.user_key != command.key:
        differs = "key"
    elif row.partition_key != command.partition_key:
        differs = "partition key"
    elif row.conf != command.conf and codec.readable(row.conf) != codec.readable(command.conf):
        differs = "conf"
    else:
        return
    raise Conflict(
        f"DAG {row.dag_id!r} already has a run {row.run_id!r}, with another {differs}. "
        "Choose a new run id, or repeat the same inputs to get that run."
    )


def run_exists(dag_id: str, run_id: str, state: str) -> Conflict:
    return Conflict(
        f"DAG {dag_id!r} already has a run {run_id!r} ({state}). None was started. "
        "Choose another run id."
    )


def start_of(command: Trigger, now: float) -> float:
    asked = command.run_after
    if asked is None and command.date_is_given:
        asked = command.logical_date
    earliest = now + command.debounce if command.debounce else now
    # A date has whole microseconds, so the present may have been rounded up.
    return asked if asked is not None and asked > earliest + 1e-6 else earliest
