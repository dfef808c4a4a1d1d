"""Each answer about the past, against a history in which it is known."""

import asyncio
from datetime import UTC, date, datetime

import pytest

from runtime import Client, Principal, Runtime
from runtime.errors import InvalidInput, NotFound
from runtime.sdk import DAG
from runtime.stores.tables.tallies import TABLES, TURN
from runtime.testing import VirtualClock
from tests.runtime.history.known import DAYS, LAST_DAY, PATTERN, etl, make_history

pytestmark = pytest.mark.anyio


@pytest.fixture
async def rt(db):
    clock = await make_history(db)
    async with Runtime(db, [etl(is_slower=True)], clock=clock) as runtime:
        await runtime.loaded()
        yield runtime


def spent(step):
    return [(phase.activity, phase.seconds) for phase in step.phases]


async def test_every_answer_has_the_known_figures(rt):
    load = await rt.task_history("etl", "load")
    assert [run.run_id for run in load.runs] == [f"day{day}" for day in reversed(DAYS)]
    assert [run.seconds for run in load.runs] == [120] * 2 + [60] * 8
    assert {run.waited_seconds for run in load.runs} == {15}
    [deploy] = load.deploys
    assert (deploy.version, deploy.run_id) == (2, "day9")
    newest = await rt.task_history("etl", "check", limit=2)
    assert [(run.retries, run.waited_seconds) for run in newest.runs] == [(1, 0), (0, 0)]
    assert [each.run_id for each in newest.deploys] == ["day9"]
    older = await rt.task_history("etl", "check", after=newest.next)
    assert (len(older.runs), older.deploys, older.next) == (8, [], None)

    slowest = await rt.slowest_tasks()
    assert [(t.task_id, t.successes, t.mean_seconds, t.total_seconds) for t in slowest.items] == [
        ("load", 10, 72, 720),
        ("hog", 10, 25, 250),
        ("extract", 10, 10, 100),
        ("check", 9, 5, 45),
    ]
    some = await rt.slowest_tasks("etl", days=3, until="2030-03-09", limit=1)
    assert (some.since, some.until) == tuple(datetime(2030, 3, d, tzinfo=UTC) for d in (7, 10))
    assert (some.total, [task.mean_seconds for task in some.items]) == (4, [80])
    assert (await rt.slowest_tasks(project="sales")).total == 4
    assert (await rt.slowest_tasks(project="finance")).items == []

    [retried] = (await rt.most_retried_tasks()).items
    assert (retried.task_id, retried.retries, retried.instances) == ("check", 5, 10)
    assert retried.lost_seconds == 25

    [slower] = (await rt.newly_slower_tasks(days=2)).items
    assert (slower.task_id, slower.mean_seconds_before, slower.mean_seconds) == ("load", 60, 120)
    assert (slower.successes_before, slower.successes) == (8, 2)
    assert (await rt.newly_slower_tasks(days=3, until="2030-03-09")).items == []  # Once is chance.

    missing, away = (await rt.failure_groups()).items
    assert (missing.pattern, missing.failures, missing.task_count) == (PATTERN, 5, 1)
    assert (missing.tasks[0].run_id, missing.tasks[0].try_number) == ("day10", 1)
    assert missing.tasks[0].error == "OSError: Order 10010 is missing from /data/day10/orders"
    assert (away.pattern, away.failures) == ("TimeoutError: The warehouse is away", 1)
    [earlier] = (await rt.failure_groups(until="2030-03-05")).items
    assert (earlier.failures, earlier.tasks[0].run_id) == (2, "day4")

    path = await rt.critical_path("etl", "day2")
    assert [(step.task_id, step.pool, spent(step)) for step in path.steps] == [
        ("extract", None, [("running", 10)]),
        ("load", "warehouse", [("waiting", 15), ("running", 60)]),
        ("check", None, [("failed_try", 5), ("between_tries", 30), ("running", 5)]),
    ]
    assert path.seconds == {"running": 75, "waiting": 15, "failed_try": 5, "between_tries": 30}

    for zone, shift in (("UTC", 0), ("Asia/Kathmandu", 1), ("America/Los_Angeles", 0)):
        days = await rt.run_calendar("etl", until="2030-03-31", timezone=zone)
        assert [(each.day, each.runs) for each in days] == [
            (date(2030, 3, day + shift), {"failed" if day == 6 else "success": 1}) for day in DAYS
        ]
        [run] = await rt.runs_on_day("etl", date(2030, 3, 6 + shift), timezone=zone)
        assert run.run_id == "day6"


async def test_the_answers_follow_clears_marks_and_deletions(rt):
    async def figures():
        slowest = {t.task_id: t.successes for t in (await rt.slowest_tasks()).items}
        failures = [group.failures for group in (await rt.failure_groups()).items]
        days = {each.day.day: each.runs for each in await rt.run_calendar("etl")}
        return slowest["load"], slowest["check"], failures, days.get(6)

    clock = rt.session.clock
    assert await figures() == (10, 9, [5, 1], {"failed": 1})
    await rt.mark("etl", "day6", "check", "success")
    await clock.advance()
    assert await figures() == (10, 9, [5, 1], {"success": 1})  # Its tries stay what they were.

    await rt.clear("etl", "day6", "load")
    await clock.advance(1)
    assert await figures() == (9, 9, [4], {"running": 1})
    await clock.advance(600)
    assert (await figures())[0] == 10
    [cleared] = (await rt.task_history("etl", "load", limit=1)).runs
    assert (cleared.run_id, cleared.seconds, cleared.waited_seconds) == ("day6", 120, 0)
    [below] = (await rt.task_history("etl", "check", limit=1)).runs
    assert below.waited_seconds is None
    assert [spent(step) for step in (await rt.critical_path("etl", "day6")).steps] == [
        [("running", 120)]
    ]

    await rt.delete_run("etl", "day6")
    assert await figures() == (9, 9, [4], None)


async def test_the_calendar_follows_a_change_of_clocks_and_has_runs_with_no_date(db):
    berlin = {"timezone": "Europe/Berlin"}  # Its 31 March lasts from 23:00 to 22:00 in UTC.
    clock = VirtualClock("2030-03-31T12:00Z")
    async with Runtime(db, [DAG("empty")], clock=clock) as rt:
        for moment in ("03-30T22:59:59", "03-30T23:00:00", "03-31T21:59:59", "03-31T22:00:00"):
            await rt.trigger("empty", logical_date=f"2030-{moment}Z")
        await rt.trigger("empty", logical_date=None)
        for expected in ({"success": 2, "queued": 1}, {"success": 3}):
            await clock.advance()
            days = await rt.run_calendar("empty", days=3, until="2030-04-01", **berlin)
            assert [day.runs for day in days][:2] == [{"success": 1}, expected]
            assert [sum(day.runs.values()) for day in days] == [1, 3, 1]
            await clock.advance(86400)
        first = await rt.runs_on_day("empty", "2030-03-31", limit=2, **berlin)
        rest = await rt.runs_on_day("empty", "2030-03-31", after=first.next, **berlin)
        assert len({run.run_id for run in (*first, *rest)}) == 3


async def test_processes_that_count_at_once_count_each_run_once(db):
    await make_history(db)
    async with Client(db) as one, Client(db) as two, Client(db) as three:
        asked = (client.slowest_tasks(until=LAST_DAY) for client in (one, two, three))
        assert [found.items[0].successes for found in await asyncio.gather(*asked)] == [10] * 3

        await one.delete_dag("etl")
        left = {table.name: await one.session.db.select(table) for table in TABLES}
        assert [name for name, rows in left.items() if rows] == [TURN.name]


async def test_a_project_is_told_only_of_its_own(sqlite_db):
    await make_history(sqlite_db)
    async with Client(sqlite_db) as client:
        for project, sees in (("sales", True), ("finance", False)):
            asker = client.acting_as(Principal("ann", projects={project: "viewer"}))
            for ask in (
                *(asker.slowest_tasks, asker.most_retried_tasks),
                *(asker.newly_slower_tasks, asker.failure_groups),
            ):
                found = await ask(days=2, until=LAST_DAY, project="sales")
                assert (bool(found.items), bool(found.total)) == (sees, sees)
        for question in (
            *(asker.task_history("etl", "load"), asker.critical_path("etl", "day1")),
            *(asker.run_calendar("etl"), asker.runs_on_day("etl", LAST_DAY)),
            asker.failure_groups("etl"),
        ):
            with pytest.raises(NotFound):
                await question


async def test_bad_questions_are_refused_by_name(sqlite_db):
    async with Runtime(sqlite_db, [etl()]) as rt:
        await rt.loaded()
        assert (await rt.task_history("etl", "load")).runs == []
        for error, words, question in (
            (NotFound, "Did you mean 'load'", rt.task_history("etl", "lod")),
            (NotFound, "has no task", rt.task_history("etl", '"')),
            (NotFound, "'elt'", rt.slowest_tasks("elt")),
            (InvalidInput, "days is 0", rt.failure_groups(days=0)),
            (InvalidInput, "until", rt.most_retried_tasks(until="soon")),
            (InvalidInput, "no time zone '../x'", rt.run_calendar("etl", timezone="../x")),
            (InvalidInput, "not a page marker", rt.task_history("etl", "load", after="x")),
        ):
            with pytest.raises(error, match=words):
                await question
