"""All that a session knows of a leader in its own process."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from runtime.commands import Command
    from runtime.sdk.spec import DagSpec
    from runtime.sdk.timetables.schedule import Schedule
    from runtime.session.statistics import Statistics
    from runtime.stores.lease import Lease

T = TypeVar("T")


class LocalLeader(Protocol):
    """Commands go in. What comes out saves a read of the store, or is not stored at all."""

    lease: Lease
    statistics: Statistics

    def submit(self, command: Command[T], command_id: str | None = None) -> Awaitable[T]:
        """The answer comes after the commit. Raises `Deposed` if the term ends first."""

    def live_spec(self, dag_id: str, version: int | None) -> DagSpec | None:
        """That version, by default the newest, if it is the one whose code is loaded here."""

    def asset_uri(self, name: str) -> str:
        """The URI of the asset with this name. Safe on any thread."""

    def is_live(self, run_key: int) -> bool:
        """Whether the run is in memory, so that its end will be announced to those who wait."""

    def schedule(self, dag_id: str) -> Schedule | None:
        """The timetable that it follows for the DAG, which may be custom code."""
