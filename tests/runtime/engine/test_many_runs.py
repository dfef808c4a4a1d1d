"""Clearing and marking many runs with one preview."""

from collections import Counter

import pytest

from runtime import Changed, Client, Conflict, InvalidInput, NotAllowed, NotFound, Principal
from runtime.engine import edited_runs, edits, pacing
from runtime.sdk import DAG, task
from runtime.stores.tables.runs import RUN
from tests.support import eventually


def fragile(calls, dag_id="d", **options):
    with DAG(dag_id, **options) as made:

        @task
        async def work(run_id=None):
            calls[dag_id, run_id] += 1
            assert run_id.startswith("good")

        work()
    return made


async def ran(rt, *run_ids, dag_id="d"):
    runs = [
        await rt.trigger(dag_id, run_id=name, logical_date=f"2029-01-{day:02}")
        for day, name in enumerate(run_ids, 1)
    ]
    for run in runs:
        await run.wait()


async def states(rt):
    return {run.run_id: run.state for run in await rt.list_runs()}


async def test_by_state_and_date_it_acts_on_what_was_shown_and_audits_each(start):
    async with start(fragile(Counter())) as rt:
        await ran(rt, "bad1", "bad2", "good", "bad4")
        chosen = {"run_state": "failed", "since": "2029-01-02", "state": "success"}
        shown = await rt.mark("d", **chosen, dry_run=True)
        assert [(run.run_id, run.tasks) for run in shown.runs] == [("bad2", 1), ("bad4", 1)]
        await (await rt.trigger("d", run_id="bad5")).wait()
        with pytest.raises(Changed):
            await rt.mark("d", **chosen, revision=shown.revision)
        shown = await rt.mark("d", **chosen, dry_run=True)
        await rt.mark("d", **chosen, note="sent by hand", revision=shown.revision)
        marked = ["bad2", "bad4", "bad5"]
        assert await states(rt) == dict.fromkeys([*marked, "good"], "success") | {"bad1": "failed"}
        assert sorted(run.run_id for run in await rt.list_runs() if run.user_note) == marked
        assert sorted(e.run_id for e in await rt.list_audit() if e.action == "mark") == marked
        assert not (await rt.clear("d", run_state="cancelled")).runs


async def test_a_list_spans_dags_and_goes_on_without_a_run_only_if_that_was_shown(start):
    calls = Counter()
    async with start(fragile(calls, project="sales"), fragile(calls, "e", project="hr")) as rt:
        await ran(rt, "good1", "good2")
        await ran(rt, "good3", dag_id="e")
        runs = [("d", "good1"), ("e", "good3"), ("d", "gone"), ("d", "good1")]
        with pytest.raises(Conflict, match=r"1 of 3 runs.*'gone'.*Nothing was changed"):
            await rt.clear(runs=runs)
        for roles, refusal in ({}, NotFound), ({"hr": "viewer"}, NotAllowed):
            ann = rt.acting_as(Principal("ann", projects={"sales": "operator"} | roles))
            for change in ann.clear(runs=runs[:2]), ann.mark(runs=runs[:2], state="failed"):
                with pytest.raises(refusal):
                    await change
        assert not [e for e in await rt.list_audit() if e.action in ("clear", "mark")]
        shown = await rt.clear(runs=runs, dry_run=True)
        done = await rt.clear(runs=runs, revision=shown.revision)
        assert [each.run_id for each in done.refused] == ["gone"] and len(done.runs) == 2
        await eventually(lambda: calls == {("d", "good1"): 2, ("d", "good2"): 1, ("e", "good3"): 2})
        for wrong in {}, {"dag_id": "d"}, {"runs": ["ab"]}, {"runs": runs, "run_state": "failed"}:
            with pytest.raises(InvalidInput):
                await rt.clear(**wrong)


async def test_they_are_cleared_in_slices_and_each_once_across_a_crash(
    start, faults, db, clock, monkeypatch
):
    monkeypatch.setattr(pacing, "SLICE", 2 * edits.EDIT_WORK)
    monkeypatch.setattr(edited_runs, "RUNS_AT_ONCE", 5)
    sizes, names = [], [f"bad{number}" for number in range(12)]

    def crash(batch):
        sizes.append(len(batch.puts.get(RUN, ())))
        if sum(sizes) > 6:
            faults.clear()
            raise ZeroDivisionError

    async with start(fragile(Counter())) as rt, Client(db, clock=clock) as client:
        await ran(rt, *names)
        shown = await client.clear("d", run_state="failed", dry_run=True)
        faults.before = crash
        await client.clear("d", run_state="failed", revision=shown.revision)
        await eventually(rt.supervisor.ended.is_set)
        assert max(sizes) <= 6
        cleared = [e.run_id for e in await client.list_audit() if e.action == "clear"]
        assert sorted(cleared) == sorted(names)
