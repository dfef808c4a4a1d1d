"""Compares the runs that our schedule gives with those that Airflow made, and would make next."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from runtime.adoption.findings import DagFindings, Difference
from runtime.adoption.history import tick_of
from runtime.sdk.spec import ScheduleSpec
from runtime.sdk.timetables.schedule import Schedule, Tick
from runtime.stores.airflow_history.runs import AirflowRun
from runtime.stores.airflow_history.state import AirflowDag

Build = Callable[[ScheduleSpec], Schedule]


def compare_runs(
    findings: DagFindings, spec: ScheduleSpec, build: Build, runs: list[AirflowRun]
) -> None:
    """`runs` are the latest scheduled ones, the latest first. Each must be a tick of ours."""
    # Dates that the DAG has been given since say nothing about these runs.
    unbounded = replace(spec, catchup=True, end_date=None, skip_ticks_later_than=None)
    for run in runs:
        if run.interval_end is None or spec.is_continuous:
            continue
        findings.compared["run date"] += 1
        theirs = Tick(*tick_of(run, None))
        schedule = build(replace(unbounded, start_date=theirs.start))
        ours = schedule.on(theirs.start) or schedule.next(None, theirs.run_after)
        if not _is_same(ours, theirs):
            difference = Difference("schedule", "the interval of a run", _text(theirs), _text(ours))
            difference.hint = f"The schedule here is {spec.summary or 'none'}, in {spec.timezone}."
            findings.add(difference, run.run_id)


def compare_next(
    findings: DagFindings, spec: ScheduleSpec, build: Build, last: Tick | None, dag: AirflowDag
) -> None:
    """Airflow worked out its next run when it last parsed the file, or as it made the last."""
    has_no_dates = spec.partitions is not None and spec.partitions.kind == "cron"
    if dag.parsed_at is None or spec.is_continuous or has_no_dates:
        return
    theirs = None
    if dag.next_start is not None and dag.next_end is not None:
        theirs = Tick(dag.next_end, dag.next_start, dag.next_end)
    moments = [dag.parsed_at, *([last.run_after] if last else [])]
    ours = [build(spec).next(last, now) for now in sorted(moments, reverse=True)]
    findings.compared["next run"] += 1
    # Airflow may not have moved on yet from a run that it has just made.
    if any(_is_same(each, theirs) for each in ours) or (last and _is_same(last, theirs)):
        return
    if theirs and ours[0] and not last and _are_both_now(ours[0], theirs, dag.parsed_at):
        return
    difference = Difference("schedule", "the next run", _text(theirs), _text(ours[0]))
    difference.hint = (
        f"The schedule here is {spec.summary or 'none'}, in {spec.timezone}, with catchup "
        f"{'on' if spec.catchup else 'off'}. "
        + (f"The last run was {_text(last)}." if last else "It has had no scheduled run.")
    )
    findings.add(difference)


def _is_same(ours: Tick | None, theirs: Tick | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return abs(ours.start - theirs.start) < 1e-3 and abs(ours.end - theirs.end) < 1e-3


def _are_both_now(ours: Tick, theirs: Tick, parsed_at: float) -> bool:
    """A timedelta's first run may be due at the moment of asking, which Airflow has not stored."""
    is_as_long = abs((ours.end - ours.start) - (theirs.end - theirs.start)) < 1e-3
    return is_as_long and abs(ours.end - parsed_at) < 1e-3 and abs(theirs.end - parsed_at) < 60


def _text(tick: Tick | None) -> str:
    if tick is None:
        return "no run"
    start, end = (f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z" for at in tick[1:])
    return f"at {start}" if start == end else f"from {start} to {end}"
