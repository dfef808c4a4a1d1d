"""Two servers under a seeded mix of load and faults, judged by the tasks' own side effects.

SOAK_SECONDS and SOAK_SEED choose the length and the seed; `make soak` runs twenty minutes.
However short it is, each kind of fault happens once.
"""

import asyncio
import contextlib
import os
import random
import signal
import sqlite3
import sys
import time
from collections import defaultdict
from functools import partial
from itertools import count, pairwise
from pathlib import Path

import httpx
import pytest

from runtime import Client
from runtime.stores.queries.reader import patiently
from tests.support import eventually, free_port

SECONDS = float(os.environ.get("SOAK_SECONDS", 1))
SEED = int(os.environ.get("SOAK_SEED", 1))
PIPELINES = Path(__file__).with_name("pipelines.py").read_text()
LEASE = 3

pytestmark = [
    pytest.mark.timeout(SECONDS + 600),
    pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc."),
]


class Soak:
    def __init__(self, url, folder, client, postgres):
        self.url, self.folder, self.client, self.postgres = url, folder, client, postgres
        self.rng = random.Random(SEED)
        self.servers = {}  # By port.
        self.accepted = {}  # The size of each run whose trigger was acknowledged.
        self.numbers = count()
        self.faults = []

    async def serve(self, port):
        settings = {"RUNTIME_LEASE_DURATION": str(LEASE), "RUNTIME_POOLS": '{"shared": 16}'}
        with open(self.folder / "servers.log", "a") as log:
            self.servers[port] = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "runtime", "serve", "--db", self.url, "--port", str(port)),
                cwd=self.folder,
                env=os.environ | settings,
                stdout=log,
                stderr=log,
            )

    async def leader(self):
        async def find():
            info = await patiently(self.client.leader)
            return next((p for p, s in self.servers.items() if info and s.pid == info.pid), None)

        return await eventually(find, timeout=60, interval=0.05)

    async def order(self, http):
        """Trigger a run and send its signal, by HTTP if that works and else directly."""
        run_id, size = f"r{next(self.numbers)}", self.rng.randint(1, 12)
        port, body = self.rng.choice(list(self.servers)), {"run_id": run_id, "conf": {"n": size}}
        try:
            address = f"http://127.0.0.1:{port}/api/v1/dags/orders/runs"
            (await http.post(address, json=body)).raise_for_status()
        except httpx.HTTPError:
            await patiently(lambda: self.client.trigger("orders", **body))
        self.accepted[run_id] = size
        await patiently(lambda: self.client.signal("paid", dag_id="orders", run_id=run_id))
        return run_id

    async def load(self, http, until):
        while time.monotonic() < until:
            await self.order(http)
            if self.rng.random() < 0.2:
                run_id = self.rng.choice(list(self.accepted)[-20:])
                await patiently(
                    partial(self.client.clear, "orders", run_id, "double", downstream=True)
                )
            await asyncio.sleep(0.1)

    async def trouble(self, http, until):
        kinds = [self.kill, self.edit, self.freeze, self.stop]
        kinds += [self.restart_database] if self.postgres else []
        while time.monotonic() < until:
            for fault in self.rng.sample(kinds, len(kinds)):
                await asyncio.sleep(self.rng.uniform(0.1, 2))
                await fault(await self.leader())
                self.faults.append(fault.__name__)
                assert all(server.returncode is None for server in self.servers.values())
                # Let what was cut off finish: a fourth crash under one task rightly fails it.
                await self.finish([await self.order(http)])

    async def kill(self, port, how=signal.SIGKILL):
        self.servers[port].send_signal(how)
        assert await self.servers[port].wait() == (0 if how == signal.SIGTERM else -how)
        await self.serve(port)

    async def stop(self, port):
        await self.kill(port, signal.SIGTERM)

    async def freeze(self, port):
        with contextlib.ExitStack() as stack:
            if not self.postgres:  # Frozen in mid-commit, it would block every writer.
                raw = sqlite3.connect(self.url.removeprefix("sqlite:///"), timeout=60)
                stack.enter_context(contextlib.closing(raw)).execute("BEGIN IMMEDIATE")
            self.servers[port].send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, self.servers[port].pid, os.WSTOPPED | os.WNOWAIT)
        await asyncio.sleep(self.rng.uniform(0.5, 1.5) * LEASE)
        self.servers[port].send_signal(signal.SIGCONT)

    async def restart_database(self, _):
        await asyncio.to_thread(self.postgres.restart)

    async def edit(self, _=None):
        draft = self.folder / "draft"
        draft.write_text(PIPELINES.replace("EDITION = 0", f"EDITION = {next(self.numbers)}"))
        draft.replace(self.folder / "dags" / "pipelines.py")

    async def finish(self, run_ids):
        for run_id in run_ids:
            run = await patiently(self.client.get_run, "orders", run_id)
            await run.wait(timeout=120)

    async def runs(self, dag_id):
        found, after = [], None
        while True:
            page = await self.client.list_runs(dag_id, limit=1000, after=after)
            found += page.items
            if (after := page.next) is None:
                return found


async def check_promises(soak):
    lines = [tuple(line.split()) for line in (soak.folder / "journal").read_text().splitlines()]
    assert len(set(lines)) == len(lines), "An attempt ran twice."
    journal = defaultdict(dict)
    for position, (event, _, run_id, task_id, index, number, key) in enumerate(lines):
        journal[run_id, task_id, int(index)][event, int(number)] = position, key
    for run_id, size in soak.accepted.items():
        run = await soak.client.get_run("orders", run_id)
        assert await run.result() == size * (size - 1)
        ends = {}
        for task in await run.tasks():
            if seen := journal.get((run_id, task.task_id, task.map_index)):
                assert max(number for _, number in seen) == task.try_number
                ends[task.task_id, task.map_index] = seen["end", task.try_number][0]
                attempts = await run.attempts(task.task_id, task.map_index)
                keys = [seen["end", a.try_number][1] for a in attempts if a.state == "success"]
                assert len(set(keys)) == len(keys), "A finished task ran again with no clear."
        begun, _ = journal[run_id, "total", -1]["begin", (await run.task("total")).try_number]
        assert all(ends["double", index] < begun for index in range(size))
    ticks = await soak.runs("ticks")
    dates = sorted(run.logical_date.timestamp() for run in ticks)
    assert {round(later - earlier, 3) for earlier, later in pairwise(dates)} == {1}
    assert {run.state for run in ticks} == {"success"}


def footprint(pid):
    """How many files a process has open, and its memory in MB."""
    memory = Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]
    return len(os.listdir(f"/proc/{pid}/fd")), int(memory) / 1e3


def processes_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            found += [entry.name] if (entry / "cwd").readlink() == folder else []
    return found


async def check_for_leaks(soak, http):
    """With no more faults, further load must leave nothing behind in the leader."""
    port, readings = await soak.leader(), []
    for _ in range(4):
        for _ in range(max(1, int(SECONDS / 30))):
            await soak.finish([await soak.order(http) for _ in range(10)])
        readings.append(footprint(soak.servers[port].pid))
    assert readings[-1][0] <= readings[1][0] + 40 and readings[-1][1] <= readings[1][1] + 15
    await soak.client.pause("ticks")

    async def is_drained():
        live = [await soak.client.list_runs(state=state) for state in ("queued", "running")]
        return not any(live)

    await eventually(is_drained, timeout=120, interval=0.1)
    engine_view = f"http://127.0.0.1:{await soak.leader()}/metrics"
    in_use = [
        line for line in (await http.get(engine_view)).text.splitlines() if "slots_used{" in line
    ]
    assert in_use and all(float(line.split()[-1]) == 0 for line in in_use), in_use


@pytest.mark.slow
async def test_the_promises_hold_under_load_and_faults(db, tmp_path, request):
    postgres = request.getfixturevalue("postgres_server") if db.startswith("postgres") else None
    (tmp_path / "dags").mkdir()
    async with Client(db) as client, contextlib.AsyncExitStack() as stack:
        soak = Soak(db, tmp_path, client, postgres)
        headers = {"Authorization": f"Bearer {await client.create_token('soak', 'operator')}"}
        http = await stack.enter_async_context(httpx.AsyncClient(headers=headers, trust_env=False))
        try:
            await soak.edit()
            for _ in range(2):
                await soak.serve(free_port())
            await eventually(client.list_dags, timeout=60)
            until = time.monotonic() + SECONDS
            async with asyncio.TaskGroup() as group:
                troubling = group.create_task(soak.trouble(http, until))
                while not troubling.done():
                    await soak.load(http, time.monotonic() + 1)
            await check_for_leaks(soak, http)
            await check_promises(soak)
        finally:
            for server in soak.servers.values():
                with contextlib.suppress(ProcessLookupError):
                    server.kill()
                await server.wait()
    await eventually(lambda: not processes_in(tmp_path))
    assert "Traceback" not in (tmp_path / "servers.log").read_text()
    print(f"Seed {SEED}: {len(soak.accepted)} runs accepted through {len(soak.faults)} faults.")
