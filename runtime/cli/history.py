"""`runtime history`: what was slow, what failed, and where a run's time went."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, TypeVar

from cyclopts import App, Parameter

from runtime.cli import output
from runtime.cli.listing import Listing
from runtime.cli.options import Db, Json, connected, connected_to_show
from runtime.cli.runs import WhichRun
from runtime.cli.tables import label
from runtime.operations.base import PAGE
from runtime.operations.history import SHOWN
from runtime.operations.runs import LATEST
from runtime.queries.history.calendar import CalendarDay
from runtime.queries.history.failures import FailureGroup
from runtime.queries.history.paths import PathStep
from runtime.queries.history.rankings import RetriedTask, SlowerTask, SlowTask
from runtime.queries.history.windows import Findings

T = TypeVar("T")

app = App(
    name="history",
    help="""See what was slow, what failed, and where a run's time went.

For example:
  runtime history slowest --days 7
  runtime history failures orders
  runtime history task orders load
  runtime history path orders latest
""",
)

OnlyDag = Annotated[str | None, Parameter(help="Only this DAG.")]
Days = Annotated[int, Parameter(help="How many days.")]
LastDay = Annotated[str | None, Parameter(metavar="ISO", help="The last day; by default today.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Asking:
    """The flags of every answer about some days."""

    until: LastDay = None

    project: str | None = None
    "Only this project's DAGs."

    limit: int = SHOWN
    "The most rows to show."

    as_json: Json = False

    async def show(
        self,
        ask: Callable[..., Awaitable[Findings[T]]],
        dag_id: str | None,
        days: int,
        print_items: Callable[[list[T]], None],
    ) -> None:
        found = await ask(
            dag_id, project=self.project, days=days, until=self.until, limit=self.limit
        )
        if self.as_json:
            return output.print_json(found)
        if found.items:
            print_items(found.items)
        count = f"{len(found.items):,} of {found.total:,}" if found.total else "None"
        first, last = found.since.date(), found.until.date() - timedelta(1)
        output.note(f"{count} in the runs that ended from {first} to {last}, in UTC.")


PLAINLY = Asking()


def _time(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=seconds)


_TASK: dict[str, Callable[[Any], str]] = {"dag": lambda t: t.dag_id, "task": lambda t: t.task_id}
SLOWEST = Listing[SlowTask](
    {
        **_TASK,
        "mean": lambda task: _time(task.mean_seconds),
        "successes": lambda task: task.successes,
        "in all": lambda task: _time(task.total_seconds),
    },
    "",
)
RETRIED = Listing[RetriedTask](
    {
        **_TASK,
        "retries": lambda task: task.retries,
        "instances": lambda task: task.instances,
        "lost": lambda task: _time(task.lost_seconds),
    },
    "",
)
SLOWER = Listing[SlowerTask](
    {
        **_TASK,
        "before": lambda task: _time(task.mean_seconds_before),
        "now": lambda task: _time(task.mean_seconds),
        "successes": lambda task: task.successes,
    },
    "",
)
CALENDAR = Listing[CalendarDay](
    {"day": lambda day: day.day, "runs": lambda day: output.tally(day.runs)}, "No runs."
)
PATH = Listing[PathStep](
    {
        "task": lambda step: label(step.task_id, step.map_index),
        "state": lambda step: step.state,
        "pool": lambda step: step.pool,
        "took": lambda step: _time(step.seconds),
        "spent": lambda step: [_spent(each.activity, each.seconds) for each in step.phases],
    },
    "No task has begun.",
)


@app.command
async def slowest(
    dag_id: OnlyDag = None, /, *, days: Days = 30, db: Db = None, asking: Asking = PLAINLY
) -> None:
    """List the tasks whose successful tries took longest."""
    async with connected(db) as client:
        await asking.show(client.slowest_tasks, dag_id, days, SLOWEST.print_rows)


@app.command
async def retried(
    dag_id: OnlyDag = None, /, *, days: Days = 30, db: Db = None, asking: Asking = PLAINLY
) -> None:
    """List the tasks that were tried again most often."""
    async with connected(db) as client:
        await asking.show(client.most_retried_tasks, dag_id, days, RETRIED.print_rows)


@app.command
async def slower(
    dag_id: OnlyDag = None, /, *, days: Days = 7, db: Db = None, asking: Asking = PLAINLY
) -> None:
    """List the tasks that have become slower."""
    async with connected(db) as client:
        await asking.show(client.newly_slower_tasks, dag_id, days, SLOWER.print_rows)


@app.command
async def failures(
    dag_id: OnlyDag = None, /, *, days: Days = 30, db: Db = None, asking: Asking = PLAINLY
) -> None:
    """Group failed tries by their error."""
    async with connected_to_show(db) as client:
        await asking.show(client.failure_groups, dag_id, days, _print_groups)


def _print_groups(groups: list[FailureGroup]) -> None:
    for group in groups:
        tasks = output.counted(group.task_count, "task")
        output.say(f"{group.pattern}\n  {output.counted(group.failures, 'failure')} in {tasks}")
        for each in group.tasks:
            latest = f"{label(each.task_id, each.map_index)} of {each.run_id}"
            output.say(f"  {each.failures:,} in {each.dag_id}.{each.task_id}; the latest: {latest}")
        output.say()


@app.command
async def task(
    dag_id: str, task_id: str, /, *, limit: int = PAGE, db: Db = None, as_json: Json = False
) -> None:
    """Show how long a task took and waited in each run, and the deploys between.

    Parameters
    ----------
    limit
        How many of the latest runs.
    """
    async with connected(db) as client:
        found = await client.task_history(dag_id, task_id, limit=limit)
    if as_json:
        return output.print_json(found)
    if not found.runs:
        return output.note("No run with this task has ended.")
    deploys = {each.run_id: f"version {each.version}" for each in found.deploys}
    output.print_table(
        ["run", "ended", "state", "took", "waited", "instances", "retries", "deploy"],
        (
            [
                *(run.run_id, run.ended_at, run.state, _time(run.seconds)),
                *(_time(run.waited_seconds), run.instances, run.retries, deploys.get(run.run_id)),
            ]
            for run in found.runs
        ),
    )


@app.command
async def path(
    dag_id: str, run_id: WhichRun = LATEST, /, *, db: Db = None, as_json: Json = False
) -> None:
    """Show a run's critical path: the chain of tasks that decided how long it took."""
    async with connected(db) as client:
        run = await client.find_run(dag_id, run_id)
        found = await client.critical_path(dag_id, run.run_id)
    if as_json:
        return output.print_json(found)
    if not found.steps:
        return output.note(PATH.empty)
    PATH.print_rows(found.steps)
    sums = [_spent(*each) for each in found.seconds.items()]
    output.say(f"In all: {', '.join([_spent('queued', found.queued_seconds or 0), *sums])}")


def _spent(activity: str, seconds: float) -> str:
    return f"{activity.replace('_', ' ')} {output.cell(_time(seconds))}"


@app.command
async def calendar(
    dag_id: str,
    /,
    *,
    days: Days = 366,
    until: LastDay = None,
    timezone: str | None = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Count a DAG's runs by day.

    Parameters
    ----------
    timezone
        Whose days, such as Europe/Berlin; by default the DAG's.
    """
    async with connected(db) as client:
        found = await client.run_calendar(dag_id, days=days, until=until, timezone=timezone)
    if as_json:
        output.print_json(found)
    elif found:
        CALENDAR.print_rows(found)
    else:
        output.note(CALENDAR.empty)
