"""One leader at a time, and commits that land once or not at all."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from runtime.stores.errors import BatchRefused, CommitsLost, LeaseLost, StoreUnavailable
from runtime.stores.lease import Lease, leader
from runtime.stores.tables.runs import RUN
from tests.stores.rows import batch_of, run_row, xcom, xcoms
from tests.support import eventually

LONG = 600.0


async def expire(store):
    await store.transact([("UPDATE lease SET expires_at = 1", ())])


async def take_over(store):
    await expire(store)
    return await eventually(lambda: Lease.acquire(store, "successor", LONG))


async def test_one_of_many_contenders_leads(place, opened):
    stores = await asyncio.gather(*(opened(*place) for _ in range(5)))
    assert await leader(stores[0]) is None
    leases = await asyncio.gather(*(Lease.acquire(s, str(n), LONG) for n, s in enumerate(stores)))
    [winner] = [number for number, lease in enumerate(leases) if lease]
    info = await leader(stores[0])
    assert (info.holder, info.pid, info.term) == (str(winner), os.getpid(), 1)
    assert await Lease.acquire(stores[0], "late", LONG) is None


async def test_a_released_lease_is_free_at_once_and_commits_no_more(store, other):
    first = await Lease.acquire(store, "first", LONG)
    await first.release()
    await first.release()
    assert await leader(other) is None
    with pytest.raises(LeaseLost):
        await first.commit(batch_of(xcom("late")))
    assert (await Lease.acquire(other, "second", LONG)).term == first.term + 1


async def test_a_deposed_leader_changes_nothing(store, other):
    old = await Lease.acquire(store, "old", LONG)
    await old.commit(batch_of(xcom("a", b"old")))
    new = await take_over(other)
    await new.commit(batch_of(xcom("a", b"new")))
    stale = batch_of(xcom("b"))
    stale.delete(xcom("a")[0], key="a")
    with pytest.raises(LeaseLost):
        await old.commit(stale)
    with pytest.raises(LeaseLost):
        await old.renew()
    await old.release()
    assert await xcoms(other) == {"a": b"new"}
    assert (await leader(store)).holder == "successor"


async def test_a_clash_with_a_successors_rows_is_a_lost_lease(store, other):
    old = await Lease.acquire(store, "old", LONG)
    await (await take_over(other)).commit(batch_of((RUN, run_row(1, run_id="same"))))
    with pytest.raises(LeaseLost):
        await old.commit(batch_of((RUN, run_row(2, run_id="same"))))


async def test_an_expired_lease_that_nobody_took_is_regained(store, other):
    lease = await Lease.acquire(store, "first", LONG)
    for regain in (lease.renew, lambda: lease.commit(batch_of(xcom("a")))):
        await expire(other)
        await regain()
        assert await other.fetch("SELECT term FROM lease WHERE expires_at > 1") == [(lease.term,)]
        assert await Lease.acquire(other, "second", LONG) is None


async def test_a_lease_runs_out_unless_renewed(store, other):
    first = await Lease.acquire(store, "first", 1.0)
    second = await eventually(lambda: Lease.acquire(other, "second", LONG), interval=0.1)
    assert second.term == first.term + 1


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_batch_tried_again_is_written_once(store, faults, moment):
    lease = await Lease.acquire(store, "leader", LONG)
    setattr(faults, moment, faults.unavailable(times=2))
    batch = batch_of(xcom("a"))
    for _ in range(2):
        with pytest.raises(StoreUnavailable):
            await lease.commit(batch)
    await lease.commit(batch)
    assert (faults.commits, await xcoms(store)) == (1, {"a": b"v"})


async def test_another_batch_is_not_mistaken_for_one_that_landed(store, faults):
    lease = await Lease.acquire(store, "leader", LONG)
    faults.after = faults.unavailable(times=1)
    with pytest.raises(StoreUnavailable):
        await lease.commit(batch_of(xcom("a")))
    await lease.commit(batch_of(xcom("b")))
    assert set(await xcoms(store)) == {"a", "b"}


async def test_a_refused_batch_leaves_the_lease_fit_for_more(store):
    lease = await Lease.acquire(store, "leader", LONG)
    with pytest.raises(BatchRefused):
        await lease.commit(batch_of(xcom("a"), (RUN, run_row(1, state=None))))
    commits = [lease.commit(batch_of(xcom(key))) for key in "bcd"]
    await asyncio.gather(lease.renew(), *commits, lease.renew())
    assert set(await xcoms(store)) == set("bcd")


@pytest.mark.parametrize("then", ["nobody", "same term", "next term"])
async def test_a_leader_whose_commits_are_lost_writes_no_more(store, other, then):
    lease = await Lease.acquire(store, "leader", LONG)
    for key in "abc":
        await lease.commit(batch_of(xcom(key)))
    await other.transact(
        [("UPDATE lease SET tick = 1, term = term - ?", [int(then == "same term")])]
    )
    if then != "nobody":
        await (await take_over(other)).renew()
    for attempt in (lambda: lease.mark().confirm(store), lambda: lease.commit(batch_of(xcom("d")))):
        with pytest.raises(CommitsLost, match=r"lost the last [23] commits"):
            await attempt()
    assert "d" not in await xcoms(other)


HOLDER = """
import asyncio, os, sys
from runtime.stores.database import connect
from runtime.stores.lease import Lease

async def main():
    lease = await Lease.acquire(await connect(sys.argv[1]), "child", 600)
    if sys.argv[1].startswith("sqlite") and not os.fork():
        sys.stdin.read()
        os._exit(0)
    print(lease.term, flush=True)
    sys.stdin.read()

asyncio.run(main())
"""


async def test_a_killed_leader_is_replaced_long_before_its_lease_ends_but_no_frozen_one(db, opened):
    store = await opened(db)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, db], **pipes) as child:
        try:
            assert child.stdout.readline() == b"1\n"
            child.send_signal(signal.SIGSTOP)
            assert await Lease.acquire(store, "parent", LONG) is None
            assert (await leader(store)).pid == child.pid
        finally:
            child.kill()
        assert (await eventually(lambda: Lease.acquire(store, "parent", LONG))).term == 2
