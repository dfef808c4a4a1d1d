"""What an adoption has copied, and what it has not."""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from itertools import takewhile
from typing import Literal

from msgspec import Struct, field

from runtime.commands.load_report import LoadError

NAMED = 20
"""How many things that were left for one reason are named in one DAG. All are counted."""


class Left(Struct):
    """Things that were not copied, for one reason."""

    reason: str
    dag_id: str | None
    count: int = 0
    names: list[str] = []


class UnderWay(Struct):
    """A run that had not ended in Airflow."""

    dag_id: str
    run_id: str
    finished: int  # Task instances, which are not run again.
    restarted: list[str]  # Those that had begun a try, and begin another.


class AdoptedDag(Struct):
    """How one DAG stands after the adoption. The counts are of what was new."""

    dag_id: str
    runs: int = 0
    task_instances: int = 0
    paused: bool = True
    held_because: str | None = None  # Set if Airflow still works on it.
    next_logical_date: datetime | None = None


class Adoption(Struct):
    """All that `runtime adopt` tells."""

    airflow: Literal[2, 3]
    dry_run: bool
    dags: list[AdoptedDag] = []
    copied: Counter[str] = field(default_factory=Counter)
    under_way: list[UnderWay] = []
    left: list[Left] = []
    warnings: list[str] = []
    errors: list[LoadError] = []

    def leave(self, reason: str, name: str, dag_id: str | None = None) -> None:
        # DAGs are adopted one after another, so only the last few entries can be this one's.
        own = takewhile(lambda each: each.dag_id == dag_id, reversed(self.left))
        if (left := next((each for each in own if each.reason == reason), None)) is None:
            self.left.append(left := Left(reason, dag_id))
        left.count += 1
        if len(left.names) < NAMED or dag_id is None:
            left.names.append(name)
