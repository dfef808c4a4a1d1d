"""The search across logs finds exactly the lines that a reader of each log would."""

import asyncio
import itertools
import logging
import random
from datetime import UTC, datetime, timedelta

import pytest

from runtime import InvalidInput, NotFound, Principal, Runtime
from runtime.engine import log_indexer
from runtime.sdk import DAG, task
from runtime.stores.queries import log_blocks
from runtime.stores.table import Batch
from runtime.stores.tables.runs import LOG, LogRow
from runtime.testing import VirtualClock
from tests.runtime.web.support import open_site
from tests.support import eventually

START = datetime(2030, 1, 1, tzinfo=UTC)
WORDS = [
    "100%",
    "a_b",
    "axb",
    "it's",
    '"q"',
    "back\\slash",
    "STRASSE",
    "Straße",
    "ΣΊΣΥΦΟΣ",
    "σίσυφος",
    "4711",
    "47",
    "face",
    "\x00",
    "é",
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in log_blocks, log_indexer:
        monkeypatch.setattr(module, "BLOCK_PIECES", 3)


@pytest.fixture
def clock():
    return VirtualClock(START)


def logger(dag_id="d", **options):
    with DAG(dag_id, **options) as made:

        @task
        async def say(params=None):
            for line in params.get("lines", ()):
                logging.getLogger("mine").info(line)

        say()
    return made


async def logged(rt, *lines, dag_id="d", run_id=None, **conf):
    return await (await rt.trigger(dag_id, conf={"lines": lines, **conf}, run_id=run_id)).wait()


async def store(rt, run, pieces, first):
    """As a task does whose output is cut anywhere."""
    batch = Batch()
    for position, text in enumerate(pieces, first):
        batch.put(LOG, LogRow(run._row.id, "say", -1, 1, position, text.encode()))
    await rt.session.db.write(batch)


async def every(rt, text, *dag_id, **options):
    found, after = [], None
    while True:
        page = await rt.search_logs(text, *dag_id, after=after, **options)
        found += page.items
        if (after := page.next) is None:
            return found


async def words_kept(rt):
    return " ".join(w or "" for (w,) in await rt.session.db.fetch("SELECT words FROM log_block"))


async def test_it_finds_what_a_reader_would_wherever_logs_are_cut(db, clock):
    chance, logs = random.Random(3), {}
    async with Runtime(db, [logger()], clock=clock) as rt:
        runs = [await logged(rt, run_id=f"r{number}") for number in range(4)]
        for number, run in enumerate(runs):
            lines = [" ".join(chance.choices(WORDS, k=3)) for _ in range(8)]
            text = logs[run.run_id] = "\n".join(lines) + "\n" * (number % 2)
            cuts = [0, *sorted(chance.sample(range(1, len(text)), 6)), len(text)]
            pieces = [text[start:end] for start, end in itertools.pairwise(cuts)]
            await store(rt, run, pieces, int(START.timestamp() * 1e6) + 1000 * (number + 1))
        texts = ["%", "a_b", "'", '"q', "\\", "strasse", "σίσυφοσ", "47 ", "\0", "É", "absent"]
        texts += [logs["r1"].split("\n")[2][2:-1], logs["r2"].split("\n")[-1]]
        for is_indexed in False, True:
            while is_indexed and await log_indexer.index_next(rt.session.db):
                pass
            for text in texts:
                expected = [
                    (run_id, number, line)
                    for run_id, log in logs.items()
                    for number, line in enumerate(log.split("\n"), 1)
                    if text.casefold() in line.casefold()
                ]
                options = chance.choice([{}, {"limit": 2}, {"patience": 0}])
                found = await every(rt, text, **options)
                assert [(hit.run_id, hit.line, hit.text) for hit in found] == expected[::-1], text
        assert "4711" in await words_kept(rt)


async def test_a_text_without_letters_is_found_across_colour_codes(sqlite_db, clock):
    async with Runtime(sqlite_db, [logger()], clock=clock) as rt:
        pieces = ["7 8\n", "7 \x1b[31m7\n", "8 7\n", "17 ", "71\n"]
        await store(rt, await logged(rt), pieces, int(START.timestamp() * 1e6) + 1000)
        assert [hit.text for hit in await every(rt, "7 7")] == ["17 71", "7 7"]


async def test_by_dag_time_and_project(db, clock):
    async with Runtime(db, [logger("d", project="ours"), logger("e")], clock=clock) as rt:
        for day, dag_id in enumerate("dede"):
            await logged(rt, "first", f"\x1b[31mNeedle\x1b[0m {day}", dag_id=dag_id)
            await clock.advance(timedelta(hours=23))

        async def days(*dag_id, by=rt, **span):
            return [int(hit.text[-1]) for hit in await by.search_logs("needle ", *dag_id, **span)]

        assert await days() == [3]
        assert await days(since=START) == [3, 2, 1, 0]
        assert await days("e", since=START) == [3, 1]
        assert await days(until=START + timedelta(hours=46)) == [2, 1]
        theirs = rt.acting_as(Principal("ann", projects={"ours": "viewer"}))
        assert await days(by=theirs, since=START) == [2, 0]
        with pytest.raises(NotFound):
            await days("e", by=theirs)
        [hit] = await rt.search_logs("needle 3")
        log = await (await rt.get_run(hit.dag_id, hit.run_id)).log(hit.task_id, -1, hit.try_number)
        assert "Needle" in log.split("\n")[hit.line - 1]
        assert abs(hit.at - START - timedelta(hours=69)) < timedelta(seconds=1)


async def test_a_secret_cannot_be_found_even_if_it_was_logged_before_it_was_one(sqlite_db, clock):
    async with Runtime(sqlite_db, [logger()], clock=clock) as rt:
        run = await logged(rt, password="of-the-conf-8271")
        pieces = ["key sesame-", "opens-77 here\nand of-the-conf-8271\n"]
        await store(rt, run, pieces, int(START.timestamp() * 1e6) + 1000)
        assert len(await rt.search_logs("sesame")) == 1
        await rt.set_variable("api_key", "sesame-opens-77")
        for text in "sesame-opens-77", "key s", "opens", "77 here", "conf-8271":
            assert not await rt.search_logs(text)
        assert [hit.text for hit in await rt.search_logs("e")] == ["key *** here"]


async def test_the_leader_indexes_and_the_words_of_deleted_logs_go_with_them(db, clock):
    async with Runtime(db, [logger()], clock=clock) as rt:
        for number in range(6):
            await logged(rt, f"customer{number} paid", run_id=f"r{number}")

        async def is_indexed():
            return "customer4" in await words_kept(rt)

        await eventually(is_indexed)
        await rt.delete_run("d", "r1")
        assert "customer1" not in await words_kept(rt)
        assert len(await rt.search_logs("paid")) == 5
        while await log_indexer.index_next(rt.session.db):
            pass
        assert "customer0" in (kept := await words_kept(rt)) and "customer1" not in kept


async def test_it_says_which_logs_it_left_out(db, clock, tmp_path):
    settings = {"object_storage": f"file://{tmp_path}/objects", "object_threshold": 2000}
    async with Runtime(db, [logger("d"), logger("e")], clock=clock, **settings) as rt:
        await logged(rt, "long " * 500)

        async def left_out(dag_id=None):
            return (await rt.search_logs("long", dag_id)).not_searched

        await eventually(left_out)
        assert await left_out() == ["The search left out 1 log that is in object storage."]
        assert await left_out("e") == []
        await store(rt, await logged(rt, dag_id="e"), ["as adopted\n"], 1)
        assert "adopted from Airflow" in (await left_out("e"))[0]
        await clock.advance(timedelta(days=2))
        assert await left_out() == []


async def test_a_long_line_is_shown_around_the_text_and_bad_input_is_refused(sqlite_db, clock):
    async with Runtime(sqlite_db, [logger()], clock=clock) as rt:
        await logged(rt, "x" * 5000 + "needle" + "y" * 5000)
        [hit] = await rt.search_logs("needle")
        assert hit.text == f"…{'x' * 120}needle{'y' * 274}…"
        for text in "", " ", "a\nb", "\ud800", "x" * 1001:
            with pytest.raises(InvalidInput, match="text"):
                await rt.search_logs(text)
        for options in {"after": "1"}, {"patience": -1}, {"since": START, "until": "2029-01-01"}:
            with pytest.raises(InvalidInput):
                await rt.search_logs("x", **options)


async def test_a_search_stops_when_its_client_hangs_up(sqlite_db, monkeypatch):
    began, stopped = asyncio.Event(), asyncio.Event()

    async def endless(*_):
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with open_site(sqlite_db, [logger()]) as site:
        await logged(site.rt, "50% & more")
        [hit] = (await site.get("/logs", text="0% & M"))["items"]
        assert (hit["task_id"], hit["line"]) == ("say", 1)
        monkeypatch.setattr(log_blocks, "count_moved", endless)
        asking = asyncio.create_task(site.get("/logs", text="more"))
        await eventually(began.is_set)
        asking.cancel()
        await eventually(stopped.is_set)
