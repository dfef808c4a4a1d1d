"""The commands that start a repair, and that move all repairs on."""

from __future__ import annotations

from msgspec import Struct

from runtime.commands import Command

AT_ONCE = 16
"""How many runs of each DAG a repair may have under way, unless it is told otherwise."""


class PlannedRun(Struct, array_like=True):
    """A stale run, and the keys of those that must be repaired before it."""

    run: int
    dag_id: str
    after: list[int]
    cycle: int | None


class StartRepair(Command[int | None]):
    """Store a plan. The answer is its backfill's id, or None if other repairs have all its runs."""

    target: str | None
    runs: list[PlannedRun]
    max_active_runs: int = AT_ONCE


class AdvanceRepairs(Command[None]):
    """The leader sends this to itself, so that its clears take their turn among other edits."""
