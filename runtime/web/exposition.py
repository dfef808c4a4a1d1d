"""Turns the counts of commits, the leader and the store into Prometheus metrics, at each scrape."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from runtime import states
from runtime.histogram import Histogram
from runtime.queries.freshness import freshness
from runtime.queries.history.durations import last_successes
from runtime.stores.queries.dags import all_dag_ids
from runtime.stores.queries.overview import load_figures
from runtime.web.health import loop_lag
from runtime.web.metrics import CommitMetrics

if TYPE_CHECKING:
    from runtime.executors.base import BrokerStatus
    from runtime.operations import Operations
    from runtime.session.statistics import Statistics

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
WAITS = (states.DEFERRED, states.UP_FOR_RESCHEDULE, states.UP_FOR_RETRY)
BY_DAG_AND_STATE = ("dag_id", "state")


class Snapshot(Collector):
    """Holds metrics that were gathered already, for Prometheus's client to format."""

    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


async def exposition(operations: Operations, commits: CommitMetrics) -> bytes:
    """Only the leader reports on the shared state, so that a sum over processes is right."""
    metrics = []
    if leader := operations.session.leader:
        metrics = [*_of_brokers(await leader.statistics.brokers()), *await _of_store(operations)]
    lag, leader = await loop_lag(operations), operations.session.leader
    metrics += [
        _gauge("leader", "1 if this process leads.", (), {(): leader is not None}),
        _gauge("loop_lag_seconds", "How late the event loop is.", (), {(): lag}),
        *_of_commits(commits, leader.statistics.dag_ids() if leader else ()),
        *(_of_leader(leader.statistics) if leader else ()),
        *(_of_pool_waits(leader.statistics, operations.session.clock.now()) if leader else ()),
    ]
    registry = CollectorRegistry()  # The global one would clash with the host's.
    if (scope := operations._scope).is_everything:
        ProcessCollector(registry=registry)
    else:
        metrics = _of_dags(metrics, set(await all_dag_ids(operations.session.db, scope)))
    registry.register(Snapshot(metrics))
    return generate_latest(registry)


def _of_dags(metrics: list[Metric], dag_ids: set[str]) -> list[Metric]:
    """A figure that names no DAG sums up all projects, and is left out."""
    for metric in metrics:
        if not metric.name.startswith("runtime_asset_"):  # Those were read for the scope.
            metric.samples = [s for s in metric.samples if s.labels.get("dag_id") in dag_ids]
    return [metric for metric in metrics if metric.samples]


def _of_commits(commits: CommitMetrics, dag_ids: Iterable[str]) -> Iterator[Metric]:
    # A counter that first appears at 1 has no increase, and the first failure would go unnoticed.
    zeros = {(dag_id, states.FAILED): 0 for dag_id in dag_ids}
    for name, about, counts in (
        ("task_outcomes", "Task instances that ended, or failed and await a retry.", commits.tasks),
        ("run_outcomes", "Runs that ended.", commits.runs),
    ):
        family = CounterMetricFamily(f"runtime_{name}", about, labels=BY_DAG_AND_STATE)
        for labels, count in (zeros | counts).items():
            family.add_metric(labels, count)
        yield family
    latest = {(dag_id,): seconds for dag_id, seconds in commits.last_run_seconds.items()}
    yield _gauge("last_run_duration_seconds", "The DAG's latest ended run.", ["dag_id"], latest)
    yield _histogram("task_duration", "From an attempt's start to its end.", commits.task_seconds)
    yield _histogram("run_duration", "From a run's start to its end.", commits.run_seconds)
    yield _histogram(
        "scheduling_delay", "From a scheduled run's tick to its making.", commits.delay
    )
    yield _histogram("commit_duration", "One transaction of the scheduler.", commits.commit_seconds)


def _of_leader(statistics: Statistics) -> Iterator[Metric]:
    for kind, limits, queued in (
        ("executor", statistics.executor_slots(), statistics.queued_at_executor),
        ("pool", statistics.pool_slots(only_limited=True), statistics.queued_at_pool),
    ):
        slots = {(name,): limit.capacity for name, limit in limits.items()}
        used = {(name,): limit.used for name, limit in limits.items()}
        waiting = {(name,): queued(name) for name in limits}
        yield _gauge(f"{kind}_slots", f"The {kind}'s slots.", [kind], slots)
        yield _gauge(f"{kind}_slots_used", f"The {kind}'s slots in use.", [kind], used)
        yield _gauge(f"{kind}_queued_tasks", "Tasks that wait for a slot.", [kind], waiting)
    live = statistics.run_states()
    by_state = {(state,): live[state] for state in (states.QUEUED, states.RUNNING)}
    yield _gauge("live_runs", "Runs that have not ended.", ["state"], by_state)
    tasks = statistics.task_states()
    waits = {(state,): tasks[state] for state in WAITS}
    yield _gauge("waiting_tasks", "Tasks that wait without a slot.", ["state"], waits)
    held = {(dag_id,): count for dag_id, count in statistics.held_tasks().items()}
    yield _gauge("held_tasks", "Tasks that no present code can run.", ["dag_id"], held)


def _of_pool_waits(statistics: Statistics, now: float) -> Iterator[Metric]:
    about = "From when a task of the pool was ready to its start."
    waits, longest = HistogramMetricFamily("runtime_pool_wait_seconds", about, labels=["pool"]), {}
    for name in statistics.pool_slots(only_limited=True):
        histogram, since = statistics.pool_waits(name), statistics.waiting_since_at_pool(name)
        waits.add_metric([name], _buckets(histogram), histogram.total)
        longest[name,] = 0 if since is None else max(now - since, 0)
    yield waits
    yield _gauge("pool_longest_wait_seconds", "Of the tasks that wait now.", ["pool"], longest)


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
    parsed, errors, broken = await load_figures(operations.session.db)
    seconds = {(file,): took for file, took in parsed if took is not None}
    now = operations.session.clock.now()
    assets = await freshness(operations.session.db, now, operations._scope)
    stale = {(each.uri,): each.is_stale for each in assets}
    ages = {(a.uri,): now - a.updated_at.timestamp() for a in assets if a.updated_at}
    latest = {(dag_id,): at for dag_id, at in (await last_successes(operations.session.db)).items()}
    return [
        _gauge(
            "last_success_timestamp_seconds", "When the DAG last succeeded.", ["dag_id"], latest
        ),
        _gauge("asset_stale", "1 if the asset is older than its fresh_within.", ["asset"], stale),
        _gauge("asset_age_seconds", "Of an asset that has a fresh_within.", ["asset"], ages),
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
    buckets = _buckets(histogram)
    return HistogramMetricFamily(f"runtime_{name}_seconds", about, buckets, histogram.total)


def _buckets(histogram: Histogram) -> list[tuple[str, int]]:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    return list(zip(bounds, accumulate(histogram.counts), strict=True))
