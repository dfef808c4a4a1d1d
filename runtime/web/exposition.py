"""Turns the tally, the engine's state and the store's into Prometheus metrics, at each scrape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from runtime import states
from runtime.queries.usage import queued
from runtime.web.health import brokers_of, loop_lag
from runtime.web.metrics import CommitMetrics, Histogram

if TYPE_CHECKING:
    from runtime.engine.engine import Engine
    from runtime.executors.base import BrokerStatus
    from runtime.operations import Operations

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
WAITS = (states.DEFERRED, states.UP_FOR_RESCHEDULE, states.UP_FOR_RETRY)
BY_DAG_AND_STATE = ("dag_id", "state")


class Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


async def exposition(operations: Operations, tally: CommitMetrics) -> bytes:
    """Only the leader reports on the shared state, so that a sum over processes is right."""
    metrics = []
    if engine := operations.session.engine:
        metrics = [*_of_brokers(await brokers_of(engine)), *await _of_store(operations)]
    lag, engine = await loop_lag(operations), operations.session.engine
    metrics += [
        _gauge("leader", "1 if this process leads.", (), {(): engine is not None}),
        _gauge("loop_lag_seconds", "How late the event loop is.", (), {(): lag}),
        *_of_tally(tally, engine.core.dags if engine else ()),
        *(_of_engine(engine) if engine else ()),
    ]
    registry = CollectorRegistry()  # The global one would clash with the host's.
    registry.register(Snapshot(metrics))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _of_tally(tally: CommitMetrics, dag_ids: Iterable[str]) -> Iterator[Metric]:
    # A counter that first appears at 1 has no increase, and the first failure would go unnoticed.
    zeros = {(dag_id, states.FAILED): 0 for dag_id in dag_ids}
    for name, about, counts in (
        ("task_outcomes", "Task instances that ended, or failed and await a retry.", tally.tasks),
        ("run_outcomes", "Runs that ended.", tally.runs),
    ):
        family = CounterMetricFamily(f"runtime_{name}", about, labels=BY_DAG_AND_STATE)
        for labels, count in (zeros | counts).items():
            family.add_metric(labels, count)
        yield family
    latest = {(dag_id,): seconds for dag_id, seconds in tally.last_run_seconds.items()}
    yield _gauge("last_run_duration_seconds", "The DAG's latest ended run.", ["dag_id"], latest)
    yield _histogram("task_duration", "From an attempt's start to its end.", tally.task_seconds)
    yield _histogram("run_duration", "From a run's start to its end.", tally.run_seconds)
    yield _histogram("scheduling_delay", "From a scheduled run's tick to its making.", tally.delay)
    yield _histogram("commit_duration", "One transaction of the scheduler.", tally.commit_seconds)


def _of_engine(engine: Engine) -> Iterator[Metric]:
    placer, runs = engine.core.placer, engine.core.runs.live.values()
    executors = {(name,): each.tasks for name, each in placer.executors.items()}
    pools = {(name,): each.slots for name, each in placer.pools.items() if each.is_limited}
    for kind, limits in ("executor", executors), ("pool", pools):
        slots = {key: limit.capacity for key, limit in limits.items()}
        used = {key: limit.used for key, limit in limits.items()}
        waiting = {key: queued(limit) for key, limit in limits.items()}
        yield _gauge(f"{kind}_slots", f"The {kind}'s slots.", [kind], slots)
        yield _gauge(f"{kind}_slots_used", f"The {kind}'s slots in use.", [kind], used)
        yield _gauge(f"{kind}_queued_tasks", "Tasks that wait for a slot.", [kind], waiting)
    live = Counter(run.row.state for run in runs)
    by_state = {(state,): live[state] for state in (states.QUEUED, states.RUNNING)}
    yield _gauge("live_runs", "Runs that have not ended.", ["state"], by_state)
    tasks = Counter(instance.state for run in runs for instance in run.live_instances())
    waits = {(state,): tasks[state] for state in WAITS}
    yield _gauge("waiting_tasks", "Tasks that wait without a slot.", ["state"], waits)


def _of_brokers(brokers: Mapping[str, BrokerStatus]) -> Iterator[Metric]:
    up = {(name,): broker.up for name, broker in brokers.items()}
    yield _gauge("broker_up", "1 if the executor's broker takes work.", ["executor"], up)
    queues = {(name, key): q for name, each in brokers.items() for key, q in each.queues.items()}
    backlog = {key: queue.backlog for key, queue in queues.items()}
    workers = {key: queue.workers for key, queue in queues.items()}
    labels = "executor", "queue"
    yield _gauge("queue_backlog", "Tasks that no worker has claimed.", labels, backlog)
    yield _gauge("queue_workers", "Live workers that take from the queue.", labels, workers)


async def _of_store(operations: Operations) -> list[Metric]:
    db = operations.session.db
    parsed = "SELECT file, max(parse_seconds) FROM dag WHERE NOT retired GROUP BY file"
    seconds = {(file,): took for file, took in await db.fetch(parsed) if took is not None}
    [(errors, broken)] = await db.fetch(
        "SELECT (SELECT count(*) FROM load_error), "
        "(SELECT count(*) FROM dag WHERE error IS NOT NULL AND NOT retired)"
    )
    return [
        _gauge("parse_duration_seconds", "The file's latest import.", ["file"], seconds),
        _gauge("load_errors", "DAG files that failed to load.", (), {(): errors}),
        _gauge("unschedulable_dags", "DAGs whose schedule fails or has no code.", (), {(): broken}),
    ]


def _gauge(name: str, about: str, labels: Iterable[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"runtime_{name}", about, labels=list(labels))
    for key, value in values.items():
        family.add_metric(key, float(value))
    return family


def _histogram(name: str, about: str, histogram: Histogram) -> Metric:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"runtime_{name}_seconds", about, buckets, histogram.total)
