"""What `runtime check` finds out about DAG files, and how that reads. It runs no task."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Collection
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec import Struct

from runtime.cli import output, tables
from runtime.commands.load_report import FoundDag, LoadError, LoadReport
from runtime.core.placement import check_executors
from runtime.core.resources import check_resources
from runtime.errors import InvalidInput
from runtime.lineage import problems
from runtime.lineage.records import Problem
from runtime.loading.code_cache import DagCodeCache
from runtime.loading.migration import Migration, Scanned
from runtime.loading.no_dags import WithoutDags
from runtime.queries.holds import ForeseenHold, foreseen_holds
from runtime.queries.records import when
from runtime.sdk.masking import mask
from runtime.sdk.protocol import Channel
from runtime.sdk.support.semantics import Semantics
from runtime.sdk.timetables.schedule import Schedule, Tick
from runtime.settings import Settings
from runtime.stores.queries.reader import Reader


class NextRun(Struct):
    """A run that a DAG would get."""

    run_after: datetime
    start: datetime
    end: datetime
    logical_date: datetime


class DagReport(Struct):
    """What `runtime check` says of one DAG."""

    dag_id: str
    file: str
    tasks: int
    schedule: str
    timezone: str
    next_runs: list[NextRun]


class Report(Struct):
    """All that `runtime check` found."""

    dags: list[DagReport]
    errors: list[LoadError]
    warnings: list[Problem]  # Not errors, since the DAG that one names may live elsewhere.
    airflow: Migration | None = None
    holds: list[ForeseenHold] = []  # The live runs that deploying these files would hold.
    without_dags: list[WithoutDags] = []

    def count_warnings(self) -> int:
        """Of all that it tells of and that is no error."""
        files = self.airflow.files if self.airflow else ()
        notes = sum(len(file.install + file.unsupported + file.warnings) for file in files)
        return notes + len(self.warnings) + len(self.holds) + len(self.without_dags)


class Checker:
    """`channel_for(semantics)` answers what files read while they are imported."""

    def __init__(
        self,
        settings: Settings,
        channel_for: Callable[[Semantics], Channel],
        db: Reader | None,
        resources: Collection[str] = (),
    ) -> None:
        self._resources = resources
        self._settings, self._channel_for, self._db = settings, channel_for, db
        self._library = DagCodeCache(settings.import_timeout)

    async def report(self, found: LoadReport, now: float, runs: int) -> Report:
        warnings = await problems.check([each.spec for each in found.dags], self._db)
        report = Report([], list(found.errors), warnings)
        if isinstance(found, Scanned):
            report.airflow, report.without_dags = found.migration, found.without_dags
        report.holds = await foreseen_holds(self._db, found.dags) if self._db else []
        with contextlib.closing(self._library):
            for each in sorted(found.dags, key=lambda each: each.spec.dag_id):
                spec, file = each.spec, each.source.path
                about = len(spec.tasks), spec.schedule.summary, spec.schedule.timezone
                report.dags.append(dag := DagReport(spec.dag_id, file, *about, []))
                try:
                    check_executors(spec, self._settings)
                    check_resources(spec, self._resources)
                    await self._foresee(each, now, runs, dag.next_runs)
                except InvalidInput as refusal:
                    report.errors.append(LoadError(file, str(refusal)))
                except (Exception, SystemExit) as error:  # A custom timetable is the user's code.
                    cause = f"{type(error).__name__}: {error}"
                    message = f"The timetable of DAG {spec.dag_id!r} failed: {cause}"
                    report.errors.append(LoadError(file, message))
        for error_found in report.errors:
            error_found.message = mask(error_found.message)
        report.errors.sort(key=lambda error: error.file)
        return report

    async def _foresee(self, found: FoundDag, now: float, count: int, runs: list[NextRun]) -> None:
        """The first runs of the DAG, if it were deployed and active at `now`."""
        spec, source, timetable = found.spec, found.source, None
        if spec.schedule.timetable is None:
            return
        if spec.schedule.is_custom:
            channel = self._channel_for(source.semantics)
            timetable = (await self._library.load_found(found, channel)).timetable
        schedule = Schedule(spec.schedule, now, timetable)
        tick: Tick | None = None
        while len(runs) < count and (tick := schedule.next(tick, now)):
            start = when(tick.start)
            runs.append(NextRun(when(tick.run_after), start, when(tick.end), start))
            await asyncio.sleep(0)  # Lets Ctrl-C in.


def print_report(report: Report) -> None:
    for dag in report.dags:
        output.say(f"{dag.dag_id}  {_relative(dag.file)}")
        schedule = f"{dag.schedule} ({dag.timezone})" if dag.next_runs else dag.schedule
        output.say(f"  {output.counted(dag.tasks, 'task')}, schedule: {schedule or 'none'}")
        for run in dag.next_runs:
            at, date = (_local(each, dag.timezone) for each in (run.run_after, run.logical_date))
            output.say(f"  runs at {at} for logical date {date}")
        output.say()
    if report.airflow:
        _print_migration(report.airflow)
    for warning in report.warnings:
        output.say(f"Warning: {warning.message}\n")
    for file in report.without_dags:
        output.say(f"Warning: {_relative(file.file)} gives no DAG. {file.reason}")
        output.say("".join(f"  {line}\n" for line in file.output.splitlines()))
    for live in report.holds:
        output.say(f"Warning: deploying this would hold run {live.run_id} of {live.dag_id}.")
        output.say("".join(f"  {task_id}: {why}\n" for task_id, why in live.held.items()))
    for error in report.errors:
        output.say(f"{tables.located(error)}\n")
    dags, errors = len(report.dags), len(report.errors)
    output.say(f"{output.counted(dags, 'DAG')}, {output.counted(errors, 'error')}.")


def _print_migration(migration: Migration) -> None:
    version = f"Airflow {migration.version}" if migration.version else "Airflow, version unknown"
    output.say(f"{version}: {migration.reason}.")
    for file in migration.files:
        verdict = "loads" if file.loads else "does not load"
        output.say(f"  {_relative(file.file)}: {verdict} as Airflow {file.airflow}")
        notes = {"install": file.install, "unsupported": file.unsupported, "warning": file.warnings}
        for kind, texts in notes.items():
            for text in texts:
                output.say(f"    {kind}: {text}")
    if migration.install:
        output.say(f"  To install the providers: pip install {' '.join(migration.install)}")
    output.say()


def _local(moment: datetime, timezone: str) -> str:
    return moment.astimezone(ZoneInfo(timezone)).isoformat(" ", "seconds")


def _relative(file: str) -> str:
    path, here = Path(file), Path.cwd()
    return str(path.relative_to(here)) if path.is_relative_to(here) else file
