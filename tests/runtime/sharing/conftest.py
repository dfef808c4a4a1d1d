"""Real processes on one database and one machine."""

import base64
import contextlib
import json

import pytest

from runtime import Client
from tests.support import eventually
from tests.support.cluster import NEVER_EXPIRES, Cluster


class Machine(Cluster):
    def __init__(self, url, folder):
        super().__init__(url, folder)
        self.folder = folder

    async def start(self, **options):
        options = {"lease_duration": NEVER_EXPIRES, "shutdown_grace": 150, **options}
        program = "tests.runtime.sharing.program"
        return await self.run(program, self.url, self.folder, json.dumps(options))

    async def pair(self, **options):
        """A leader, and a follower that has had a task from it."""
        leader, follower = await self.start(**options), await self.start(**options)
        await self.helped_by(follower)
        return leader, follower

    async def helped_by(self, node):
        async def has_helped():
            return node.pid in await self.pids()

        await eventually(has_helped, timeout=90)

    async def pids(self):
        return {pid for pid, *_ in await self.results(await self.client.trigger("where"))}

    async def results(self, run):
        assert (await run.wait(timeout=90)).state == "success", await run.tasks()
        return await run.xcom("work")

    async def hold(self, dag_id, *nodes):
        """Start a run, and wait until each of its two instances has begun on its node."""
        run = await self.client.trigger(dag_id)
        await eventually(lambda: all(self.indexes(node, run) for node in nodes))
        await eventually(lambda: sum(len(self.indexes(node, run)) for node in self.nodes) == 2)
        return run

    def indexes(self, node, run, event="start"):
        return [index for run_id, index, *_ in node.said(event) if run_id == run.run_id]

    async def tries(self, run):
        return [[each.state for each in await run.attempts("work", index)] for index in (0, 1)]

    async def led_by(self, node):
        async def leads():
            return await self.leader() is node

        await eventually(leads, timeout=60)

    def open_gate(self):
        self._gate.touch()


@pytest.fixture(autouse=True)
def secret_key(monkeypatch):
    monkeypatch.setenv("RUNTIME_SECRET_KEY", base64.urlsafe_b64encode(b"k" * 32).decode())


@pytest.fixture
async def machine(db, tmp_path, secret_key):
    machine = Machine(db, tmp_path)
    async with Client(db) as machine.client, contextlib.aclosing(machine):
        yield machine
