"""Notes on runs and task instances, whoever holds their rows."""

from datetime import timedelta

import pytest

from runtime import Changed, Client, Conflict, InvalidInput, NotAllowed, NotFound, Principal
from runtime.sdk import DAG, EmptyOperator, TriggerDagRunOperator, task
from tests.runtime.engine.helpers import Gate, reaches


def flow(gate):
    with DAG("flow", project="sales") as made:

        @task
        async def each(x):
            await gate()

        EmptyOperator(task_id="first") >> each.expand(x=[0, 1]) >> EmptyOperator(task_id="last")
    return made


async def notes(run):
    found = {(t.task_id, t.map_index): t.user_note for t in await run.tasks()}
    found["run"] = (await run.refresh()).details.user_note
    return {name: note.text for name, note in found.items() if note}


async def test_notes_on_a_live_run_outlast_its_end_a_clear_and_a_mark(start):
    places = ("first", -1), ("each", 1), ("last", -1)  # Finished, running and not begun.
    async with start(flow(gate := Gate())) as rt:
        run = await rt.trigger("flow", run_id="r")
        await reaches(run, "each", "running", 1)
        for task_id, index in places:
            await rt.set_note("flow", "r", task_id, task_id=task_id, map_index=index)
        await rt.set_note("flow", "r", "whole")
        expected = {place: place[0] for place in places} | {"run": "whole"}
        assert await notes(run) == expected
        gate.open()
        assert (await run.wait()).state == "success" and await notes(run) == expected
        await rt.clear("flow", "r")
        await run.wait()
        await rt.mark("flow", "r", "last", "failed")
        assert await notes(await run.wait()) == expected


async def test_a_note_is_changed_and_removed_only_as_it_was_seen(start, db, clock):
    async with start(flow(Gate())) as rt:
        run = await rt.trigger("flow", run_id="r", run_after=timedelta(days=1))
        ann = rt.acting_as(Principal("ann", projects={"sales": "operator"}))
        first = await ann.set_note("flow", "r", "one", revision="")
        assert (first.author, round(first.at.timestamp())) == ("ann", clock.now())
        second = await ann.set_note("flow", "r", "two", revision=first.revision)
        for stale in "", first.revision:
            with pytest.raises(Changed):
                await rt.set_note("flow", "r", None, revision=stale)
        assert [each.user_note for each in await rt.list_runs()] == [second]
        for project, refusal in ("sales", NotAllowed), ("other", NotFound):
            roles = {project: "viewer", "third": "operator"}
            with pytest.raises(refusal):
                await rt.acting_as(Principal("bo", projects=roles)).set_note("flow", "r", "x")
        await clock.advance(timedelta(days=1))
        await reaches(run, "first", "success")
        assert await notes(run) == {"run": "two"}
    async with Client(db, clock=clock) as client:  # With no scheduler.
        await client.set_note("flow", "r", "later", task_id="last")
        assert await client.set_note("flow", "r", " ", revision=second.revision) is None
        assert await notes(await client.get_run("flow", "r")) == {("last", -1): "later"}
        entries = [(e.action, e.detail) for e in await client.list_audit() if "note" in e.action]
        assert entries[:3] == [("delete note", None), ("set note", "last"), ("set note", None)]


async def test_a_note_goes_with_a_clear_or_a_mark_and_replaces_none_unseen(start):
    (gate := Gate()).open()
    async with start(flow(gate)) as rt:
        run = await (await rt.trigger("flow", run_id="r")).wait()
        await rt.clear("flow", "r", "each", note="again")
        await run.wait()
        await rt.mark("flow", "r", None, "failed", note="wrong data")
        expected = {("each", 0): "again", ("each", 1): "again", "run": "wrong data"}
        assert await notes(await run.wait()) == expected
        shown = await rt.clear("flow", "r", "each", dry_run=True)
        assert shown.notes == 2
        await rt.set_note("flow", "r", "mine", task_id="each", map_index=0)
        with pytest.raises(Changed):
            await rt.clear("flow", "r", "each", note="over it", revision=shown.revision)


async def test_what_cannot_hold_a_note_says_why_and_a_secret_is_not_stored(start):
    async with start(flow(Gate())) as rt:
        await rt.trigger("flow", run_id="later", run_after=timedelta(days=1))
        run = await rt.trigger("flow", run_id="r", conf={"password": "in-the-conf-31"})
        await reaches(run, "each", "running", 1)
        for run_id, text, place, error, words in (
            ("later", "x", {"task_id": "first"}, Conflict, "has not begun"),
            ("r", "x", {"task_id": "each"}, NotFound, "from 0 to 1"),
            ("r", "x", {"task_id": "last", "map_index": 0}, NotFound, "not mapped"),
            ("r", "x", {"task_id": "lats"}, NotFound, "last"),
            ("r", "x", {"map_index": 0}, InvalidInput, "Name the task"),
            ("r", "x" * 1001, {}, InvalidInput, "1,000"),
            ("nope", "x", {}, NotFound, "nope"),
        ):
            with pytest.raises(error, match=words):
                await rt.set_note("flow", run_id, text, **place)
        assert (await rt.set_note("flow", "r", "use in-the-conf-31")).text == "use ***"


async def test_a_task_that_triggers_a_run_can_note_it(start):
    with DAG("parent") as parent:
        TriggerDagRunOperator(task_id="go", trigger_dag_id="flow", note="for March")
    async with start(parent, flow(Gate())) as rt:
        await (await rt.trigger("parent", run_id="p")).wait()
        [child] = await rt.list_runs("flow")
        assert (child.user_note.text, child.user_note.author) == ("for March", "parent p")
