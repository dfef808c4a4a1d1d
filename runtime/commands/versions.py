"""Decides when a DAG is a new version, and which of its dates merely move with the clock."""

from __future__ import annotations

from hashlib import blake2b
from operator import attrgetter

from msgspec import msgpack
from msgspec.structs import replace

from runtime.sdk.spec import DagSpec
from runtime.sdk.workloads import Source
from runtime.stores.tables.dags import DagRow

_LONGEST_DAY = 25 * 3600.0  # A date that is rounded to midnight keeps pace only so closely.


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def version_digest(spec: DagSpec, source: Source) -> str:
    """Start and end dates are left out, as many files compute them from the time of import.

    So is the order in which tasks were made: a loop over a set has another in each process.
    """
    tasks = tuple(
        replace(task, start_date=None, end_date=None) if task.start_date or task.end_date else task
        for task in sorted(spec.tasks, key=attrgetter("task_id"))
    )
    groups = tuple(
        replace(group, children=tuple(sorted(group.children)))
        for group in sorted(spec.groups, key=attrgetter("group_id"))
    )
    labels, assets = sorted(spec.labels), sorted(spec.assets, key=attrgetter("uri"))
    schedule = replace(spec.schedule, start_date=None, end_date=None)
    timeless = replace(
        spec, tasks=tasks, groups=groups, labels=(*labels,), assets=(*assets,), schedule=schedule
    )
    files = source.text_digest + source.manifest or None
    return digest(msgpack.encode((timeless, files), order="deterministic"))


def steady_start(spec: DagSpec, row: DagRow, built_at: float) -> DagSpec:
    """Keep the first start date of an unchanged DAG, if it has only moved as the clock has.

    Otherwise `start_date=now() - 1 day` would keep running away from its own first interval.
    """
    start = spec.schedule.start_date
    if start is None or row.start_date is None:
        return spec
    moved, passed = start - row.start_date, built_at - row.start_seen_at
    if moved <= 0 or abs(moved - passed) > _LONGEST_DAY:
        return spec
    return replace(spec, schedule=replace(spec.schedule, start_date=row.start_date))
