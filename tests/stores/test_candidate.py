"""A process that waits to lead goes by its own clock as well as by the database's."""

import asyncio

from runtime.stores.candidate import Candidate
from runtime.stores.lease import Lease
from tests.support import eventually

YEAR = 365 * 24 * 3600


async def set_the_clock(store, by):
    """To a reader of the lease, this is the same as a step of the database's clock."""
    await store.transact([(f"UPDATE lease SET expires_at = expires_at - ({by})", ())])


async def test_a_step_forward_deposes_no_leader(store, other):
    lease = await Lease.acquire(store, "leader", 600)
    watching = Candidate(other, "standby", 600)
    assert await watching.acquire() is None
    await set_the_clock(store, YEAR)
    for candidate in (watching, Candidate(other, "newcomer", 600)):
        assert await candidate.acquire() is None
    await lease.renew()


async def test_a_step_back_keeps_no_frozen_leader(store, other):
    await Lease.acquire(store, "frozen", 0.3)
    await set_the_clock(store, -YEAR)
    began = asyncio.get_running_loop().time()
    await eventually(Candidate(other, "standby", 600).acquire, interval=0.05)
    assert asyncio.get_running_loop().time() - began > 0.3


async def test_a_standby_says_so_when_the_database_loses_commits(store, other, caplog):
    await Lease.acquire(store, "leader", 600)
    standby = Candidate(other, "standby", 600)
    for tick in (7, 4):
        await store.transact([("UPDATE lease SET tick = ?", [tick])])
        await standby.acquire()
    assert "has lost commits: it is back at commit 4 of term 1, from commit 7" in caplog.text
