"""A follower on the leader's machine takes tasks, and no fault of either runs one twice at once."""

import asyncio
import contextlib
import os
import signal
import sqlite3

import pytest

from runtime import Runtime
from runtime.engine.sharing.line import PURPOSE
from runtime.errors import InvalidInput
from runtime.executors.remote import local_socket
from tests.runtime.test_failover import outside_any_commit
from tests.support import eventually

SHORT_LEASE = 8.0
ONCE = [["success"], ["success"]]

on_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


@pytest.mark.slow
@on_sqlite
async def test_a_follower_runs_tasks_with_its_own_resources_and_middleware(machine):
    leader, follower = await machine.pair()
    run = await machine.client.trigger("where")
    results = await machine.results(run)
    assert sorted(results) == sorted([node.pid, node.pid, None] for node in (leader, follower))
    await eventually(lambda: [run.run_id] in follower.said("around"))

    await machine.client.set_variable("colour", "teal")
    await machine.client.set_variable("api_key", "hunter2-hunter2")
    machine.open_gate()
    run = await machine.client.trigger("in_thread")
    assert set(await machine.results(run)) == {leader.pid, follower.pid}
    for index in (0, 1):
        assert await run.xcom("work", key="seen", map_index=index) == "teal"
        assert "The key is ***." in await run.log("work", map_index=index)


@pytest.mark.slow
@on_sqlite
async def test_light_work_stays_with_the_leader(machine):
    leader, _ = await machine.pair()
    pids = []
    for _ in range(5):
        run = await (await machine.client.trigger("light")).wait()
        pids += await (await machine.client.get_run("light", run.run_id)).xcom("each")
    assert pids.count(leader.pid) > 0.8 * len(pids)  # A pause of the collector looks like load.


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize(
    "other", [{"edition": 2}, {"first": 7}, {"middleware": False}, {"run_tasks": False}]
)
async def test_a_follower_with_other_code_or_that_opts_out_gets_nothing(machine, other):
    leader, unfit = await machine.start(), await machine.start(**other)
    await machine.helped_by(fit := await machine.start())
    for _ in range(5):
        assert await machine.pids() == {leader.pid, fit.pid}
    assert not unfit.said("around")


@pytest.mark.slow
@on_sqlite
async def test_a_process_from_before_a_module_was_edited_gets_nothing(machine):
    prices = machine.folder / "shop" / "imported_in_tasks" / "__init__.py"
    prices.parent.mkdir(parents=True)
    (machine.folder / "shop" / "__init__.py").touch()
    prices.write_text("TEA = 3")
    first, _old = await machine.pair()
    prices.write_text("TEA = 40")
    new = await machine.start()
    assert new.pid not in await machine.pids()
    first.process.terminate()
    await machine.led_by(new)
    (machine.folder / "another_link").hardlink_to(prices)
    await machine.helped_by(fit := await machine.start())
    for _ in range(5):
        assert await machine.pids() == {new.pid, fit.pid}


@pytest.mark.slow
@on_sqlite
async def test_a_followers_task_has_its_projects_secrets_and_its_span(machine):
    leader, follower = await machine.pair(spans=True)
    await machine.client.set_variable("region", "shared")
    await machine.client.set_variable("region", "own", project="sales")
    results = await machine.results(await machine.client.trigger("owned"))
    assert sorted(results) == sorted([node.pid, "own", "own"] for node in (leader, follower))
    spans = dict(await machine.results(await machine.client.trigger("traced")))
    await eventually(lambda: ["task work", spans[follower.pid]] in leader.said("span"))


@pytest.mark.slow
async def test_eight_threads_that_compute_do_not_cost_the_leader_its_lease(machine):
    leader = await machine.start(lease_duration=12)
    await machine.start(run_tasks=False)
    term = (await machine.client.leader()).term
    spinning = await machine.client.trigger("spinning")
    await eventually(lambda: len(leader.said("spinning")) == 8, timeout=90)
    assert (await (await machine.client.trigger("light")).wait(timeout=150)).state == "success"
    machine.open_gate()
    await spinning.wait(timeout=60)
    assert (await machine.client.leader()).term == term
    assert {each.try_number for each in await spinning.tasks()} == {1}


@pytest.mark.slow
@on_sqlite
async def test_a_secret_that_one_process_has_met_is_hidden_by_the_other(machine):
    _, follower = await machine.pair()
    run = await machine.client.trigger("telling", conf={"pid": follower.pid})
    await run.wait(timeout=60)
    with contextlib.closing(sqlite3.connect(machine.url.removeprefix("sqlite:///"))) as raw:
        assert f"only-in-{follower.pid}" in str(raw.execute("SELECT * FROM hidden_text").fetchall())
    await machine.client.trigger("logging_it")
    await eventually(lambda: f"Process {follower.pid} has ***." in follower.log)


def test_run_tasks_is_true_or_false():
    with pytest.raises(InvalidInput, match="run_tasks is 'no'"):
        Runtime(run_tasks="no")


@pytest.mark.slow
async def test_timeouts_and_cancels_reach_a_follower_and_wait_for_its_clean_up(machine):
    leader, follower = await machine.pair()
    timed = await machine.hold("timed", leader, follower)
    cancelled = await machine.hold("held", leader, follower)
    await cancelled.cancel()
    assert (await timed.wait(timeout=60)).state == "failed"
    assert all("Timeout" in str(t.error) for t in await timed.tasks() if t.task_id == "work")
    for run in (timed, cancelled):
        [index] = machine.indexes(follower, run)

        async def cleaned(run=run, index=index):
            return [x.value for x in await run.list_xcoms() if x.map_index == index]

        assert await eventually(cleaned) == [follower.pid]
        assert "before" in await run.log("work", map_index=index)


@pytest.mark.slow
@on_sqlite
async def test_a_wrong_request_fails_only_its_own_task(machine):
    leader, follower = await machine.pair()
    held = await machine.hold("held", leader, follower)
    assert (await (await machine.hold("wrong", follower)).wait(timeout=60)).state == "failed"
    machine.open_gate()
    await machine.results(held)
    assert await machine.tries(held) == ONCE


@pytest.mark.slow
async def test_a_killed_followers_tasks_restart_at_once_and_spend_no_retry(machine):
    leader, follower = await machine.pair()
    run = await machine.hold("held", leader, follower)
    fragile = await machine.hold("fragile", leader, follower)
    follower.process.kill()
    await eventually(lambda: len(machine.indexes(leader, run)) == 2)
    machine.open_gate()
    assert await machine.results(run) == [leader.pid] * 2
    assert sorted(await machine.tries(run)) == [["interrupted", "success"], ["success"]]
    await fragile.wait(timeout=60)
    assert sorted(await machine.tries(fragile)) == [["failed"], ["success"]]


@pytest.mark.slow
async def test_a_frozen_followers_task_takes_no_step_beside_its_copy(machine):
    leader, follower = await machine.pair(lease_duration=SHORT_LEASE)
    run = await machine.hold("held", leader, follower)
    with outside_any_commit(machine.url):
        follower.process.send_signal(signal.SIGSTOP)
    await eventually(lambda: len(machine.indexes(leader, run)) == 2)
    follower.process.send_signal(signal.SIGCONT)
    await eventually(lambda: follower.said("cancelled"))
    copy_began = leader.said("start")[-1][-1]
    # One that the freeze caught between two awaits goes on to the second.
    assert sum(at > copy_began for *_, at in follower.said("step")) <= 1
    machine.open_gate()
    assert await machine.results(run) == [leader.pid] * 2
    await machine.helped_by(follower)


@pytest.mark.slow
@on_sqlite
async def test_a_follower_whose_loop_is_blocked_keeps_its_tasks(machine):
    leader, follower = await machine.pair(lease_duration=SHORT_LEASE)
    (machine.folder / f"block-{follower.pid}").touch()
    held = await machine.hold("held", leader, follower)
    blocking = await machine.hold("blocking", leader, follower)
    await asyncio.sleep(1.5 * SHORT_LEASE)  # Time itself is the fault here.
    machine.open_gate()
    for run in (held, blocking):
        assert set(await machine.results(run)) == {leader.pid, follower.pid}
        assert await machine.tries(run) == ONCE


@pytest.mark.slow
@on_sqlite
async def test_no_copy_starts_beside_a_follower_that_holds_the_interpreter(machine):
    leader, follower = await machine.pair(lease_duration=SHORT_LEASE)
    (machine.folder / f"block-{follower.pid}").touch()
    run = await machine.hold("computing", leader, follower)
    await machine.results(run)
    [(*_, began)] = follower.said("start")[:1]
    assert all(at > began + 12 for _, _, try_number, at in leader.said("start") if try_number > 1)


@pytest.mark.slow
async def test_a_followers_tasks_outlive_a_killed_leader_with_their_logs_and_steps(machine):
    leader, follower = await machine.pair()
    run = await machine.hold("held", leader, follower)
    stepping = await machine.hold("stepping", leader, follower)
    [kept] = machine.indexes(follower, run)
    leader.process.kill()
    await eventually(lambda: len(machine.indexes(follower, run)) == 2)
    for n in (0, 1):
        await machine.client.signal(f"go-{n}", n, dag_id="stepping", run_id=stepping.run_id)
    machine.open_gate()
    assert await machine.results(run) == [follower.pid] * 2
    assert (await machine.tries(run))[kept] == ["success"]
    lines = (await run.log("work", map_index=kept)).splitlines()
    assert [line.split()[-1] for line in lines] == ["before", "after"]
    results = await machine.results(stepping)
    assert {pid for pid, _ in results} == {leader.pid, follower.pid}
    assert [answer for _, answer in results] == [0, 1]
    assert len(leader.said("charged") + follower.said("charged")) == 2


@pytest.mark.slow
@on_sqlite
async def test_a_follower_that_cannot_reach_the_leader_stops_its_tasks_first(machine):
    leader, follower = await machine.pair(lease_duration=SHORT_LEASE)
    run = await machine.hold("held", leader, follower)
    far = await machine.start(is_far=True)
    with outside_any_commit(machine.url):
        follower.process.send_signal(signal.SIGSTOP)  # Or it might take the lease itself.
    leader.process.kill()
    await machine.led_by(far)
    follower.process.send_signal(signal.SIGCONT)
    await eventually(lambda: len(machine.indexes(far, run)) == 2)
    await eventually(lambda: follower.said("cancelled"))
    assert follower.said("cancelled")[0][-1] < far.said("start")[-1][-1]
    machine.open_gate()
    assert await machine.results(run) == [far.pid] * 2


@pytest.mark.slow
@on_sqlite
async def test_a_follower_that_stops_finishes_its_tasks_or_gives_them_back(machine):
    leader, follower = await machine.start(), await machine.start(shutdown_grace=0.1)
    await machine.helped_by(follower)
    run = await machine.hold("held", leader, follower)
    follower.process.terminate()
    assert await follower.process.wait() == 0
    await eventually(lambda: len(machine.indexes(leader, run)) == 2)
    assert follower.said("cancelled")[0][-1] < leader.said("start")[-1][-1]

    await machine.helped_by(patient := await machine.start())
    other = await machine.hold("held", patient)
    patient.process.terminate()

    async def takes_no_more():
        return await machine.pids() == {leader.pid}

    await eventually(takes_no_more)
    machine.open_gate()
    assert patient.pid in await machine.results(other)
    assert await machine.tries(other) == ONCE
    assert await patient.process.wait() == 0


@on_sqlite
async def test_a_process_of_another_user_is_neither_served_nor_trusted(db, monkeypatch):
    async with Runtime(db) as rt:
        leader = await rt.leader()

        def connect():
            try:
                return local_socket.connect_to_leader(PURPOSE, rt.database_name, leader)
            except ConnectionRefusedError:
                return None

        (await eventually(connect)).close()
        with connect() as stranger:
            monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
            async with asyncio.timeout(30):
                assert await asyncio.get_running_loop().sock_recv(stranger, 1) == b""
        with pytest.raises(PermissionError):
            connect()
        monkeypatch.undo()
