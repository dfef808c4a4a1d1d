"""What the holder of the lease does beside applying commands."""

from __future__ import annotations

from typing import NamedTuple


class Role(NamedTuple):
    """Fixed for the life of an engine."""

    executes: bool
    """It starts its executors, and runs what its own process triggers."""
    schedules: bool
    """It also recovers and runs every other run, follows timetables, and cleans up."""
    leads: bool = True
    """Otherwise it takes the lease only as it stops, if nobody else would record its tasks."""


LEADER = Role(executes=True, schedules=True)
SOLO = Role(executes=True, schedules=False)
"""For `runtime run`. It refuses a database that has a leader."""
WORKER = Role(executes=True, schedules=True, leads=False)
"""For the further processes of `runtime serve`, which only run tasks."""
COMMANDS_ONLY = Role(executes=False, schedules=False)
"""For a client that finds no leader, just until its commands are applied."""
