"""Schedules that are stored as rows."""

import asyncio
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest

from runtime import Client, InvalidInput, NotFound
from runtime.errors import Changed
from runtime.sdk import DAG, Param, SignalSensor, dag, task
from runtime.testing import VirtualClock
from tests.support import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("patient")]

HOUR, DAY = 3600, 24 * 3600


def digest(sent, **options):
    with DAG("digest", params={"to": Param("nobody", type="string")}, **options) as built:

        @task
        async def send(params=None, logical_date=None):
            sent.append((params["to"], f"{logical_date:%d %H:%M}"))

        send()
    return built


async def test_each_schedule_makes_one_run_a_tick_in_its_own_zone(start, clock):
    sent = []
    async with start(digest(sent)) as rt:
        for name, zone in (("ann", "Europe/Berlin"), ("bob", "Europe/Berlin"), ("cy", None)):
            arguments = {"timezone": zone, "conf": {"to": name}, "key": name}
            await rt.set_schedule(f"digest:{name}", "digest", "0 8 * * *", **arguments)
        await clock.advance(DAY)
        await rt.delete_schedule("digest:bob")
        await rt.set_schedule("digest:cy", "digest", "30 9 * * *", conf={"to": "cy"})
        await clock.advance(DAY)
        [ann] = await rt.list_schedules("digest", key="ann")
        run = (await rt.list_runs(key="ann"))[0]
        first = await rt.list_schedules(limit=1)
        assert [each.schedule_id for each in await rt.list_schedules(after=first.next)] == [
            "digest:cy"
        ]
    assert sorted(sent) == [
        *(("ann", "01 07:00"), ("ann", "02 07:00"), ("bob", "01 07:00")),
        *(("cy", "01 08:00"), ("cy", "02 09:30")),
    ]
    assert ann.next_run_after.isoformat() == "2030-01-03T07:00:00+00:00"
    assert (run.run_id, run.schedule_id, ann.why) == (ann.last_run_id, "digest:ann", None)


@pytest.mark.parametrize(
    ("since", "ticks"),
    [
        ("2030-03-30", ["30 01:30", "31 01:30", "01 00:30"]),
        ("2030-10-26", ["26 00:30", "27 01:30", "28 01:30"]),
    ],
    ids=["skipped", "repeated"],
)
async def test_a_time_that_a_clock_change_skips_or_repeats_runs_once(start, clock, since, ticks):
    sent = []
    await clock.advance_to(since)
    async with start(digest(sent)) as rt:
        await rt.set_schedule("s", "digest", "30 2 * * *", timezone="Europe/Berlin")
        await clock.advance(3 * DAY)
    assert [date for _, date in sent] == ticks


async def test_after_downtime_only_the_latest_tick_runs_though_it_is_set_again(start, db, clock):
    sent = []
    async with start(digest(sent)) as rt:
        await rt.set_schedule("s", "digest", "@hourly")
        await clock.advance(HOUR)
    await clock.advance(3.5 * HOUR)
    async with Client(db, clock=clock) as client:
        await client.set_schedule("s", "digest", "@hourly", conf={"to": "ann"})
    for _ in range(2):
        async with start(digest(sent)) as rt:
            await rt.loaded()
            await clock.advance(60)
    assert sent == [("nobody", "01 01:00"), ("ann", "01 04:00")]


async def test_more_schedules_than_a_tick_takes_are_all_served(start, clock):
    sent = []
    async with start(digest(sent)) as rt:
        await asyncio.gather(*(rt.set_schedule(f"s{n}", "digest", "@daily") for n in range(520)))
        await clock.advance(DAY + HOUR)
    assert sent == [("nobody", "02 00:00")] * 520


async def test_a_tick_that_makes_no_run_says_why(start, clock):
    with DAG("digest", on_key_conflict="reject") as built:
        SignalSensor(task_id="send", name="go")
    async with start(built) as rt:
        await rt.set_schedule("s", "digest", "@hourly", key="ann")
        await rt.pause("digest")
        await clock.advance(HOUR)
        assert "while its DAG is paused" in (await rt.get_schedule("s")).why
        await rt.unpause("digest")
        await clock.advance(HOUR)
        assert (await rt.get_schedule("s")).why is None
        await clock.advance(HOUR)
        assert "rejects another run with the key 'ann'" in (await rt.get_schedule("s")).why
        [run] = await rt.list_runs("digest")
        await rt.signal("go")
        await (await rt.get_run("digest", run.run_id)).wait(60)
        await rt.delete_dag("digest")
        assert not await rt.list_schedules()


async def test_only_one_run_waits_for_a_dag_that_the_program_has_dropped(start, clock):
    sent = []
    async with start(digest(sent)) as rt:
        await rt.set_schedule("s", "digest", "@hourly")
    async with start() as rt:
        await eventually(lambda: rt.session.leader.core.schedules.has_loaded_all)
        await clock.advance(5 * HOUR)
        assert "lacks the code of DAG 'digest'" in (await rt.get_schedule("s")).why
    async with start(digest(sent)) as rt:
        await clock.advance(HOUR)
        assert (await rt.get_schedule("s")).why is None
    assert sent == [("nobody", "01 01:00"), ("nobody", "01 06:00")]


async def test_a_stored_conf_never_gives_way_to_the_default_of_a_renamed_param(start, clock):
    sent = []

    @task
    async def send(to):
        sent.append(to)

    @dag(dag_id="digest")
    def first(to: str = "nobody", style: str = "plain"):
        send(to)

    @dag(dag_id="digest")
    def without_style(to: str = "nobody"):
        send(to)

    @dag(dag_id="digest")
    def renamed(recipient: str = "everybody"):
        send(recipient)

    async with start(first()) as rt:
        conf = {"to": "ann", "style": "bold"}
        await rt.set_schedule("s", "digest", "@hourly", conf=conf)
        for moment in ("2030-01-01T00:30", "2030-01-01T01:30"):
            await rt.trigger("digest", conf=conf, run_after=moment)
    for version in (without_style, renamed):
        async with start(version()) as rt:
            await clock.advance(HOUR)
            failed = await rt.list_runs(state="failed")
    assert sent == ["ann", "ann"]
    assert ["lacks 'recipient'" in run.error for run in failed] == [True, True]


async def test_a_schedule_that_a_clock_ahead_counted_goes_on_from_the_present(start, clock):
    sent = []
    async with start(digest(sent)) as rt:
        await rt.loaded()
    async with Client(rt.settings.db, clock=VirtualClock("2031-01-01")) as client:
        await client.set_schedule("s", "digest", "@hourly")
    async with start(digest(sent)) as rt:
        await rt.loaded()
        await clock.advance(HOUR)
    assert sent == [("nobody", "01 01:00")]


async def test_what_cannot_be_a_schedule_is_refused_and_changes_nothing(start):
    async with start(digest([])) as rt:
        kept = await rt.set_schedule("s", "digest", "@daily")
        for arguments, error, words in (
            ({"cron": "0 8 * *"}, InvalidInput, "it has 4 fields"),
            ({"cron": "@once"}, InvalidInput, "run_after"),
            ({"cron": 5}, InvalidInput, "cron expression 5"),
            ({"timezone": "Europe/Berlim"}, InvalidInput, "no time zone"),
            ({"timezone": "../UTC"}, InvalidInput, "no time zone"),
            ({"conf": {"to": 1}}, InvalidInput, "refuses this conf"),
            ({"key": ""}, InvalidInput, "The key"),
            ({"schedule_id": "x" * 201}, InvalidInput, "200 bytes"),
            ({"dag_id": "digets"}, NotFound, "digest"),
            ({"revision": ""}, Changed, "already exists"),
        ):
            with pytest.raises(error, match=words):
                await rt.set_schedule(
                    **{"schedule_id": "s", "dag_id": "digest", "cron": "@hourly"} | arguments
                )
        with pytest.raises(NotFound, match="no schedule 't'"):
            await rt.delete_schedule("t")
        assert (await rt.list_schedules()).items == [kept]


@dataclass
class Batch:
    id: UUID = field(default_factory=uuid4)


async def test_each_run_has_its_own_defaults_which_its_tasks_share(start, clock):
    seen = []

    @task
    async def note(batch):
        seen.append(batch.id)

    @dag
    def export(batch: Batch):
        note(batch) >> note(batch)

    async with start(export()) as rt:
        await rt.set_schedule("hourly", "export", "@hourly", conf={"batch": {}})
        await clock.advance(2 * HOUR)
    assert seen[0] == seen[1] != seen[2] == seen[3]
