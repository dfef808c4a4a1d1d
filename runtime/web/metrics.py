"""Counts what this process commits, in plain numbers, so that a task pays next to nothing."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from starlette.responses import Response

from runtime.histogram import DURATIONS, Histogram
from runtime.operations.about import their_dags
from runtime.operations.declaring import VIEWER, operation
from runtime.states import FINISHED, UP_FOR_RETRY
from runtime.web.routing import Call

if TYPE_CHECKING:
    from runtime.operations import Operations
    from runtime.session.commit import Commit

LATENCIES = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30, 300)
OUTCOMES = FINISHED | {UP_FOR_RETRY}


class CommitMetrics:
    """An observer of commits."""

    def __init__(self) -> None:
        self.tasks: dict[tuple[str, str], int] = defaultdict(int)  # By DAG and state.
        self.runs: dict[tuple[str, str], int] = defaultdict(int)
        self.last_run_seconds: dict[str, float] = {}
        self.task_seconds, self.run_seconds = Histogram(DURATIONS), Histogram(DURATIONS)
        self.delay, self.commit_seconds = Histogram(LATENCIES), Histogram(LATENCIES)
        self._newest = 0  # The id of the last scheduled run that was counted.

    @classmethod
    def of(cls, operations: Operations) -> CommitMetrics:
        """A runtime has one, however many apps it is mounted in."""
        for observer in operations.observers:
            if isinstance(observer, cls):
                return observer
        operations.observers.append(metrics := cls())
        return metrics

    def __call__(self, commit: Commit) -> None:
        tasks, add_duration = self.tasks, self.task_seconds.add
        for instance in commit.instances.values():
            if instance.state in OUTCOMES:
                tasks[instance.task.run.row.dag_id, instance.state] += 1
                if instance.started_at and instance.ended_at:
                    add_duration(instance.ended_at - instance.started_at)
        self.commit_seconds.add(commit.seconds)
        for run in commit.runs:
            row = run.row
            if row.kind == "scheduled" and row.created_at == commit.at and row.id > self._newest:
                self._newest = row.id
                self.delay.add(row.created_at - row.run_after)
            if row.ended_at is not None:
                self.runs[row.dag_id, row.state] += 1
                if row.started_at is not None:
                    seconds = self.last_run_seconds[row.dag_id] = row.ended_at - row.started_at
                    self.run_seconds.add(seconds)


@operation(role=VIEWER, about=their_dags)
async def scrape(call: Call) -> Response:
    """Metrics in Prometheus's text format."""
    from runtime.web.exposition import MEDIA_TYPE, exposition

    return Response(
        await exposition(call.operations, call.app.commit_metrics), media_type=MEDIA_TYPE
    )
