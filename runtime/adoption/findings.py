"""What `runtime adopt --verify` has compared, and where we and Airflow differ."""

from __future__ import annotations

from collections import Counter
from typing import Literal

from msgspec import Struct, field

from runtime.commands.load_report import LoadError

Kind = Literal["load", "schedule", "tasks", "edges", "rule", "template"]


class Difference(Struct):
    """One cause, however many runs show it. The two values are from the first of them."""

    kind: Kind
    subject: str
    airflow: str
    ours: str
    runs: list[str] = []  # The latest first.
    hint: str | None = None


class DagFindings(Struct):
    """What was compared of one DAG. `differences` are those that the switch would make."""

    dag_id: str
    file: str | None = None
    compared: Counter[str] = field(default_factory=Counter)
    differences: list[Difference] = []
    earlier: list[Difference] = []  # Only in runs of a version that Airflow too has replaced.
    not_compared: list[str] = []

    def add(self, found: Difference, run_id: str | None = None) -> None:
        same = (d for d in self.differences if (d.kind, d.subject) == (found.kind, found.subject))
        if (known := next(same, None)) is None:
            self.differences.append(known := found)
        if run_id is not None and run_id not in known.runs:
            known.runs.append(run_id)

    def skip(self, what: str) -> None:
        if what not in self.not_compared:
            self.not_compared.append(what)


class Verification(Struct):
    """All that `runtime adopt --verify` tells."""

    airflow: Literal[2, 3]
    dags: list[DagFindings] = []
    only_here: list[str] = []  # DAGs of the folder that Airflow does not know.
    errors: list[LoadError] = []

    @property
    def differences(self) -> int:
        return sum(len(dag.differences) for dag in self.dags)
