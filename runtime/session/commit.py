"""What the observers of a leader are told of each transaction."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct

if TYPE_CHECKING:
    from runtime.core.model import Instance, InstanceKey, LiveRun
    from runtime.stores.table import R, Table, Values


class Commit(Struct, frozen=True, kw_only=True):
    """Nothing is copied for it, so read it during the call, and neither keep nor change a part."""

    at: float  # The time of its tick, which the rows that it created bear.
    seconds: float  # How long the database took.
    dag_ids: Collection[str]
    runs: Collection[LiveRun]
    instances: Mapping[InstanceKey, Instance]
    other_rows: Mapping[tuple[Table[Any], Values], Values]  # By table and key.

    def rows(self, table: Table[R]) -> Iterator[R]:
        """Those that were put into a table other than of DAGs, runs, task instances or XComs."""
        return (table.row(*row) for (of, _), row in self.other_rows.items() if of is table)

    def touched_runs(self) -> set[LiveRun]:
        """The runs that changed, or that have a task instance which did."""
        return {*self.runs, *(instance.task.run for instance in self.instances.values())}


Observer = Callable[[Commit], None]
